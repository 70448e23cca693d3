// Runs UMR WQEs: fast registration, window binding and local invalidation.
#pragma once

#include "lib/emu/work.hpp"
#include "pmd/mlx5/emu/verbs/mkeys.hpp"
#include "pmd/mlx5/hw/wqe.hpp"

namespace rdmadev::mlx5::emu {

// The control segment, the UMR control segment and the Mkc.
inline constexpr size_t umr_header_size =
    sizeof(hw::ControlSegment) + sizeof(hw::UmrControlSegment) + hw::Mkc::size_bytes;

// The QP that posted a UMR.
struct UmrPoster {
  uint32_t qpn;
  uint32_t pd;             // generic::any_pd for the driver's own UMR QP, which may change any key
  bool fast_registration;  // Qpc::fre: it may give physical addresses
  bool reserved_key;       // Qpc::rlky
};

class UmrExecutor {
 public:
  UmrExecutor(Hca& hca, Mkeys& keys);

  // Takes the whole WQE, of at least umr_header_size bytes. On failure the key is as it was.
  generic::Status execute(const UmrPoster& poster, std::span<const std::byte> wqe);

 private:
  // Returns the fault, or null.
  const char* check_key(const UmrPoster& poster, const Mkey& key, uint32_t named,
                        const hw::UmrControlSegment& control) const;
  generic::Status fetch_list(const UmrPoster& poster, const hw::UmrControlSegment& control,
                             std::span<const std::byte> rest);

  Hca& hca_;
  Mkeys& keys_;
  uint64_t allowed_mask_;
  reserve::Vector<Octword> list_;
};

}  // namespace rdmadev::mlx5::emu
