#include "pmd/mlx5/emu/refusal.hpp"

#include <isa-l/crc.h>

namespace rdmadev::mlx5::emu {

uint32_t syndrome_of(fmt::string_view wording) {
  const auto* bytes = reinterpret_cast<const unsigned char*>(wording.data());
  return crc32_gzip_refl(0, bytes, wording.size()) & 0xffffff;
}

}  // namespace rdmadev::mlx5::emu
