// The NVMe target's configuration file.
#include <bit>
#include <stdexcept>

#include "lib/nvmf/config.hpp"
#include "test/fuzz/text_file.hpp"

namespace fuzz {

void target_configuration(Editor& editor) {
  constexpr std::string_view lines[] = {"[subsystem]\nnqn = nqn.2026-01.com.example:other",
                                        "[namespace]\nram = 1.5 GiB",
                                        "[Namespace]\r\nfile = \"a # b\"  ; why",
                                        "allow_host = nqn.2026-01.com.example:host",
                                        "allow-any-host = yes",
                                        "controller_ids = 1-999",
                                        "nsid = 7",
                                        "block_size = 4k",
                                        "read_only = off",
                                        "uuid = 0b0e5d3c-7a53-4a0e-9d0a-5f6c1f0e8a11"};
  std::string text = "[subsystem]\nnqn = nqn.2026-01.com.example:disk\n";
  for (unsigned count = editor.take() % 16; count != 0; --count) {
    text += editor.garbled(std::string{editor.pick(lines)}) + "\n";
  }
  const TextFile file{editor.garbled(text)};
  try {
    for (const nvmf::SubsystemConfig& subsystem : nvmf::read_config(file.path())) {
      insist(nvmf::is_nqn(subsystem.nqn), "a subsystem has no NQN");
      for (const nvmf::NamespaceConfig& space : subsystem.namespaces) {
        insist(space.file.empty() != (space.ram_bytes == 0), "a namespace has no single store");
        insist(space.block_size == 0 || std::has_single_bit(space.block_size), "an odd block size");
      }
    }
  } catch (const std::runtime_error& error) {
    insist(std::string_view{error.what()}.starts_with(file.path()), "a refusal names no file");
  }
}

}  // namespace fuzz
