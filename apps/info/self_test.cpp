#include "apps/info/self_test.hpp"

#include "apps/common/failure.hpp"
#include "apps/traffic/local_pair.hpp"

namespace info {
namespace {

// Several packets, and a short last one.
constexpr uint32_t message_bytes = 20'000;
// Longer than the retries take to report a silent peer.
constexpr std::chrono::seconds patience{15};

// Between two RC QPs of the device.
void move_one_message(const app::Device& device, const char* mode) {
  traffic::LocalPair stream(device, device, {.mode = mode, .size = message_bytes, .depth = 1});
  stream.drain();
  for (const auto deadline = std::chrono::steady_clock::now() + patience; !stream.has_drained();) {
    stream.step_requester();
    stream.step_responder();
    if (std::chrono::steady_clock::now() > deadline) {
      app::fail("no completion came in {} s", patience.count());
    }
  }
  if (stream.has_failed()) {
    app::fail("{}", stream.failure());
  }
  if (!stream.data_is_right()) {
    app::fail("the data arrived wrong");
  }
  stream.close();
}

}  // namespace

bool run_self_test(const app::Device& device, std::FILE* out) {
  for (const char* const name : {"write", "read", "send", "atomic"}) {
    if (std::string_view{name} == "atomic" &&
        (device.info().capabilities & RDMADEV_CAP_ATOMIC) == 0) {
      fmt::print(out, "self-test {}: skipped, as the device has none\n", name);
      continue;
    }
    try {
      move_one_message(device, name);
      fmt::print(out, "self-test {}: passed\n", name);
    } catch (const std::runtime_error& failure) {
      fmt::print(out, "self-test {}: FAILED: {}\n", name, failure.what());
      return false;
    }
  }
  return true;
}

}  // namespace info
