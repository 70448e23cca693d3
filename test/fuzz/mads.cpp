// The MAD dispatcher and RMPP, as sender and as receiver.
#include "test/fuzz/editor.hpp"
#include "test/mad/bench.hpp"

namespace fuzz {

void mads(Editor& editor) {
  using namespace rdmadev::test;
  constexpr uint8_t classes[] = {vendor_class, sa_class, device_class};
  const uint8_t mgmt_class = classes[editor.take() % std::size(classes)];
  Bench ends[2];
  std::vector<Bytes> towards[2];
  unsigned sends = 0;
  for (const int end : {0, 1}) {
    const auto agent = ends[end].add({.flags = RDMADEV_MAD_AGENT_RMPP,
                                      .method_mask = {1 << get | 1 << send_only},
                                      .oui = mgmt_class == vendor_class ? test_oui : 0,
                                      .mgmt_class = mgmt_class,
                                      .class_version = 1});
    const bool awaits_response = editor.chooses();
    towards[1 - end] = ends[end].send(
        message(mgmt_class, awaits_response ? get : send_only, 5, editor.take() * 8),
        {.agent = agent, .wr_id = ++sends, .timeout = awaits_response ? 1s : 0s, .retries = 1},
        true);
  }
  for (int round = 0; round < 12; ++round) {
    const int end = round % 2;
    std::vector<Bytes>& answers = towards[1 - end];
    for (const Bytes& genuine : std::exchange(towards[end], {})) {
      for (const Bytes& mad : editor.deliveries(genuine)) {
        std::ranges::move(ends[end].take(mad), std::back_inserter(answers));
      }
    }
    std::ranges::move(ends[end].pass(editor.take() * 20ms), std::back_inserter(answers));
  }
  for (const int end : {0, 1}) {
    for (int turn = 0; turn < 6; ++turn) {
      ends[end].pass(60s);
    }
    insist(std::ranges::count(ends[end].heard, end + 1, &Bench::Heard::wr_id) == 1,
           "a send did not end exactly once");
  }
}

}  // namespace fuzz
