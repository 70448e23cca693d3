// Counts a driver's MMIO path. Usage: cost-rdmadev FAMILY
//
// An emulator has no BAR to map, so doorbells are stored to plain memory and passed on from there.
#include <algorithm>

#include "apps/common/connection.hpp"
#include "apps/common/eal.hpp"
#include "apps/common/failure.hpp"
#include "lib/rdmadev/device.hpp"
#include "test/perf/cost/scenario.hpp"
#include "test/support/forwarding_function.hpp"

namespace cost {
namespace {

using namespace rdmadev;
using app::check;

class MappedFunction final : public test::ForwardingFunction {
 public:
  using ForwardingFunction::ForwardingFunction;

  void deliver_doorbells() {
    if (page_.empty()) {
      const size_t word = std::ranges::find_if(bar_, std::identity{}) - bar_.begin();
      require(word < bar_.size(), "find the doorbell");
      page_ = std::span{bar_}.subspan(align_down(word, words_in_page), words_in_page);
    }
    for (uint64_t& word : page_) {
      const uint64_t offset = (&word - bar_.data()) * sizeof word;
      const uint64_t value = std::exchange(word, 0);
      const auto [low, high] = std::bit_cast<std::array<uint32_t, 2>>(value);
      if (low != 0 && high != 0) {
        card->write64(doorbell_bar_, offset, value);
      } else if (value != 0) {
        card->write32(doorbell_bar_, offset + (low != 0 ? 0 : sizeof low), low | high);
      }
    }
    while (card->step()) {
    }
  }

  // Doorbells that carry commands must arrive at once, and those are set up first.
  volatile std::byte* bar_mapping(unsigned bar) const override {
    return started || bar == 0 ? reinterpret_cast<std::byte*>(bar_.data()) : nullptr;
  }

  // Polling reads the card's health now and then. The answer is the card's work, not the driver's.
  uint32_t read32(unsigned bar, uint64_t offset) override {
    CALLGRIND_TOGGLE_COLLECT;
    const uint32_t value = card->read32(bar, offset);
    CALLGRIND_TOGGLE_COLLECT;
    return value;
  }

  bool started = false;

 private:
  static constexpr size_t words_in_page = dma_page_size / sizeof(uint64_t);

  unsigned doorbell_bar_ = card->bar_size(2) != 0 ? 2 : 0;
  mutable std::vector<uint64_t> bar_ = std::vector<uint64_t>(1024 * words_in_page);
  std::span<uint64_t> page_;
};

class Rig {
 public:
  Rig(rdmadev_device& device, MappedFunction& function) : function_(function) {
    rdmadev_pd* pd = nullptr;
    rdmadev_mr* mr = nullptr;
    check(rdmadev_alloc_pd(&device, &pd));
    check(rdmadev_reg_mr(pd, buffer_.data(), buffer_.size(),
                         RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE, &mr));
    const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = depth};
    check(rdmadev_create_cq(&device, &cq_attr, &send_cq_));
    check(rdmadev_create_cq(&device, &cq_attr, &receive_cq_));
    const rdmadev_srq_attr srq_attr{.size = sizeof srq_attr, .max_wr = depth, .max_sge = 1};
    check(rdmadev_create_srq(pd, &srq_attr, &srq_));
    rdmadev_qp_init_attr init{.size = sizeof init, .qp_type = RDMADEV_QPT_RC};
    init.send_cq = send_cq_;
    init.recv_cq = receive_cq_;
    init.srq = srq_;
    init.cap = {.max_send_wr = depth, .max_send_sge = 1};
    check(rdmadev_create_qp(pd, &init, &qp_));

    rdmadev_qp_attr attr{.size = sizeof attr,
                         .qp_access_flags = RDMADEV_ACCESS_REMOTE_WRITE,
                         .path_mtu = 1024,
                         .dest_qp_num = rdmadev_qp_num(qp_),
                         .timeout = 20,
                         .retry_cnt = 7};
    check(rdmadev_query_gid(&device, 0, &attr.path.dgid));
    std::ranges::copy(device.port().mac, attr.path.dmac);
    app::connect_qp(qp_, RDMADEV_QPT_RC, attr);

    source_ = {reinterpret_cast<uintptr_t>(buffer_.data()), message_size, rdmadev_mr_lkey(mr)};
    target_ = {source_.addr + message_size, message_size, source_.lkey};
    rkey_ = rdmadev_mr_rkey(mr);
  }

  [[gnu::noinline]] bool counted_post(Work work, uint16_t burst) {
    const uint8_t opcode = work == Work::write ? RDMADEV_WR_RDMA_WRITE : RDMADEV_WR_SEND;
    for (uint16_t index = 0; index < burst; ++index) {
      receives_[index] = {index, &target_, 1};
      requests_[index] = {.wr_id = index,
                          .sg_list = &source_,
                          .num_sge = 1,
                          .opcode = opcode,
                          .send_flags = RDMADEV_SEND_SIGNALED,
                          .wr = {.rdma = {target_.addr, rkey_}}};
    }
    return (work == Work::write || rdmadev_post_srq_recv(srq_, receives_.data(), burst) == burst) &&
           rdmadev_post_send(qp_, requests_.data(), burst) == burst;
  }

  void let_device_finish() { function_.deliver_doorbells(); }

  [[gnu::noinline]] bool counted_poll(Work work, uint16_t burst) {
    return take(send_cq_, burst) && (work == Work::write || take(receive_cq_, burst));
  }

 private:
  [[gnu::always_inline]] bool take(rdmadev_cq* cq, uint16_t burst) {
    return rdmadev_poll(cq, completions_.data(), burst) == burst &&
           completions_[burst - 1].status == RDMADEV_WC_SUCCESS &&
           completions_[burst - 1].wr_id == burst - 1U;
  }

  MappedFunction& function_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(size_t{2} * message_size);
  rdmadev_cq* send_cq_ = nullptr;
  rdmadev_cq* receive_cq_ = nullptr;
  rdmadev_srq* srq_ = nullptr;
  rdmadev_qp* qp_ = nullptr;
  rdmadev_sge source_{}, target_{};
  uint32_t rkey_ = 0;
  std::array<rdmadev_send_wr, largest_burst> requests_{};
  std::array<rdmadev_recv_wr, largest_burst> receives_{};
  std::array<rdmadev_wc, largest_burst> completions_{};
};

template <class T>
T must(Result<T> result) {
  require(result.has_value(), result ? "" : result.error().message);
  if constexpr (!std::is_void_v<T>) {
    return *std::move(result);
  }
}

void run(std::string_view family) {
  const app::Eal eal({.program = "cost-rdmadev"});
  const auto pmd = std::ranges::find(pmd_table(), family, &Pmd::name);
  require(pmd != pmd_table().end(), "find that family");
  DeviceArgs args = must(DeviceArgs::parse(fmt::format("emu_{}", family)));
  auto owned = std::make_unique<MappedFunction>(must(pmd->emulate(args)));
  MappedFunction& function = *owned;
  rdmadev_device device{std::move(owned)};
  must(device.start(*pmd, {.ethernet_mtu = 1500, .timeout = std::chrono::minutes{1}}));
  function.started = true;
  Rig rig(device, function);
  count(rig, "burst", 128);
  must(device.close());
}

}  // namespace
}  // namespace cost

int main(int argc, char** argv) try {
  cost::run(argc == 2 ? argv[1] : "");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "cost-rdmadev: %s\n", error.what());
  return 1;
}
