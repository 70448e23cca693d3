// libFuzzer's entry points. RDMADEV_FUZZ names the target.
#include <rte_eal.h>
#include <sched.h>

#include <map>
#include <string>

#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

const std::map<std::string, void (*)(Editor&)> targets = {
    {"roce", roce_packets},
    {"infiniband", infiniband_packets},
    {"bundles", bundles},
    {"fabric", fabric_memory},
    {"fabric-mads", fabric_mads},
    {"memif", memif},
    {"neighbours", neighbours},
    {"mad", mads},
    {"cm", connections},
    {"nvme", capsules},
    {"firmware", firmware_file},
    {"keys", device_keys},
    {"model", model_file},
    {"nvme-config", target_configuration},
    {"mlx5", [](Editor& editor) { running_card(editor, "emu_mlx5"); }},
    {"mlx4", [](Editor& editor) { running_card(editor, "emu_mlx4"); }},
    {"qedr", [](Editor& editor) { running_card(editor, "emu_qedr"); }},
    {"mlx5-start", [](Editor& editor) { starting_card(editor, "emu_mlx5"); }},
    {"mlx4-start", [](Editor& editor) { starting_card(editor, "emu_mlx4"); }},
    {"qedr-start", [](Editor& editor) { starting_card(editor, "emu_qedr"); }},
};

void (*target)(Editor&) = nullptr;

}  // namespace

// With no target, it lists them.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* const name = std::getenv("RDMADEV_FUZZ");
  if (name == nullptr || !targets.contains(name)) {
    for (const auto& known : targets) {
      std::puts(known.first.c_str());
    }
    std::exit(name != nullptr ? 2 : 0);
  }
  target = targets.at(name);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  std::vector<std::string> words = {"fuzz", "-l",       "0",           "--no-huge",     "-m",
                                    "512",  "--no-pci", "--no-shconf", "--no-telemetry"};
  words.emplace_back("--log-level=lib.*:critical");
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) {
    arguments.push_back(word.data());
  }
  insist(rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) >= 0, "no EAL");
  sched_setaffinity(0, sizeof cpus, &cpus);  // the EAL has pinned this thread
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Editor editor{std::as_bytes(std::span{data, size})};
  target(editor);
  return 0;
}

}  // namespace fuzz
