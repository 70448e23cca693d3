// The modes that run on a pair of RC QPs.
#include <rdmadev_counters.h>
#include <rte_random.h>

#include <algorithm>
#include <cstring>
#include <rdmadev.hpp>
#include <vector>

#include "apps/common/failure.hpp"
#include "apps/common/pattern.hpp"
#include "apps/common/stream.hpp"

namespace app {
namespace {

constexpr uint32_t completions_per_poll = 16;
// An invalidation, a registration and a write.
constexpr uint32_t requests_to_register = 3;

rdmadev_wr_opcode opcode_of(const std::string& mode) {
  return mode == "send"     ? RDMADEV_WR_SEND
         : mode == "read"   ? RDMADEV_WR_RDMA_READ
         : mode == "atomic" ? RDMADEV_WR_ATOMIC_FETCH_AND_ADD
                            : RDMADEV_WR_RDMA_WRITE;
}

uint32_t rights_for(rdmadev_wr_opcode opcode) {
  return opcode == RDMADEV_WR_RDMA_READ    ? RDMADEV_ACCESS_REMOTE_READ
         : opcode == RDMADEV_WR_RDMA_WRITE ? RDMADEV_ACCESS_REMOTE_WRITE
         : opcode == RDMADEV_WR_SEND       ? 0
                                           : RDMADEV_ACCESS_REMOTE_ATOMIC;
}

// Registered memory.
class Buffer : public Memory {
 public:
  Buffer(rdmadev_pd* pd, size_t size, uint32_t access)
      : Memory(size), mr_(rdmadev::reg_mr(pd, bytes().data(), size, access)) {}

  rdmadev_mr* mr() const { return mr_.get(); }
  uint32_t rkey() const { return rdmadev_mr_rkey(mr()); }
  rdmadev_sge first(uint32_t length) const { return {address(), length, rdmadev_mr_lkey(mr())}; }

 private:
  rdmadev::Mr mr_;
};

// One end's QP, and the one buffer that all its messages use.
struct StreamEnd {
  StreamEnd(const Device& device, uint32_t size, uint32_t rights, rdmadev_qp_cap cap,
            uint32_t flags)
      : buffer(device.pd(), std::max(size, 1U), RDMADEV_ACCESS_LOCAL_WRITE | rights),
        cq(rdmadev::create_cq(device.handle(), {.cqe = cap.max_send_wr + cap.max_recv_wr})),
        qp(rdmadev::create_qp(device.pd(), {.qp_type = RDMADEV_QPT_RC,
                                            .send_cq = cq.get(),
                                            .recv_cq = cq.get(),
                                            .cap = cap,
                                            .flags = flags})) {
    rdmadev_enable_qp_counters(qp.get());  // with none of its own, it counts in the port's
  }

  std::span<const rdmadev_wc> poll() {
    const auto taken = std::span{completions}.first(
        rdmadev_poll(cq.get(), completions.data(), completions.size()));
    for (const rdmadev_wc& wc : taken) {
      if (wc.status != RDMADEV_WC_SUCCESS) {
        fail("{}", rdmadev_wc_explain(&wc));
      }
    }
    return taken;
  }

  Buffer buffer;
  std::vector<rdmadev::Mr> fast_regions;
  rdmadev::Cq cq;
  rdmadev::Qp qp;
  std::array<rdmadev_wc, completions_per_poll> completions;
};

class VerbsStream final : public Stream {
 public:
  VerbsStream(const Device& from, const Device& to, const Traffic& traffic)
      : Stream(traffic.depth),
        opcode_(opcode_of(traffic.mode)),
        size_(traffic.message_size()),
        registers_(traffic.mode == "reg"),
        requester_(from, size_, 0,
                   {.max_send_wr = traffic.depth * (registers_ ? requests_to_register : 1),
                    .max_send_sge = 1},
                   registers_ ? RDMADEV_QP_CREATE_MEMORY_OPS : 0),
        requests_(size_t{traffic.burst} * requests_to_register),
        elements_(traffic.burst),
        responder_(to, size_, rights_for(opcode_),
                   {.max_send_wr = 1,
                    .max_recv_wr = 2 * traffic.depth,
                    .max_send_sge = 1,
                    .max_recv_sge = 1},
                   0) {
    if (opcode_ != RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
      Pattern(rte_rand(), 0, 0)
          .fill((opcode_ == RDMADEV_WR_RDMA_READ ? responder_ : requester_).buffer.bytes());
    }
    for (uint32_t slot = 0; registers_ && slot < traffic.depth; ++slot) {
      requester_.fast_regions.push_back(rdmadev::alloc_mr(from.pd(), size_ / 4096 + 1));
    }
    connect_ends({from, requester_.qp.get(), RDMADEV_QPT_RC},
                 {to, responder_.qp.get(), RDMADEV_QPT_RC}, traffic.tuning);
    for (uint32_t slot = 0; opcode_ == RDMADEV_WR_SEND && slot < 2 * traffic.depth; ++slot) {
      post_receives(1);
    }
  }

  bool data_is_right() const override {
    const std::byte* const theirs = responder_.buffer.bytes().data();
    const uint64_t additions = messages();
    return opcode_ == RDMADEV_WR_ATOMIC_FETCH_AND_ADD
               ? std::memcmp(theirs, &additions, sizeof additions) == 0
               : std::memcmp(theirs, requester_.buffer.bytes().data(), size_) == 0;
  }

 private:
  // A request's ID is its message's number. Only a burst's last one is signalled.
  uint32_t start_messages(uint64_t first, uint32_t count) override {
    count = std::min<size_t>(count, elements_.size());
    rdmadev_send_wr* next = requests_.data();
    for (uint32_t index = 0; index < count; ++index) {
      const uint64_t message = first + index;
      rdmadev_sge& sge = elements_[index] = requester_.buffer.first(size_);
      if (registers_) {
        sge.lkey = register_again(message, next);
      }
      *next = {.wr_id = message,
               .sg_list = &sge,
               .num_sge = size_ != 0,
               .opcode = static_cast<uint8_t>(opcode_)};
      if (opcode_ == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
        next->wr.atomic = {responder_.buffer.address(), responder_.buffer.rkey(), 1};
      } else {
        next->wr.rdma = {responder_.buffer.address(), responder_.buffer.rkey()};
      }
      ++next;
    }
    next[-1].send_flags = RDMADEV_SEND_SIGNALED;
    const auto length = static_cast<uint16_t>(next - requests_.data());
    if (rdmadev_post_send(requester_.qp.get(), requests_.data(), length) != length) {
      fail("{}", rdmadev_error());
    }
    return count;
  }

  // The region's last message has completed, so its key can go. Returns the new one.
  uint32_t register_again(uint64_t message, rdmadev_send_wr*& next) const {
    const auto& regions = requester_.fast_regions;
    rdmadev_mr* const region = regions[message % regions.size()].get();
    const uint32_t key = rdmadev_mr_lkey(region);
    if (message >= regions.size()) {
      *next++ = {.wr_id = message, .opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = key};
    }
    const iovec whole{requester_.buffer.bytes().data(), size_};
    rdmadev_sg_position position{};
    uint64_t length = 0;
    check(rdmadev_map_mr_sg(region, requester_.buffer.mr(), &whole, 1, &position, &length));
    *next++ = {.wr_id = message,
               .opcode = RDMADEV_WR_REG_MR,
               .new_rkey = rdmadev_inc_rkey(key),
               .wr = {.reg = {region, RDMADEV_ACCESS_LOCAL_WRITE}}};
    return rdmadev_inc_rkey(key);
  }

  uint32_t reap() override {
    const auto ended = requester_.poll();
    return ended.empty() ? 0 : ended.back().wr_id + 1 - messages();
  }

  // For the one-sided modes, polling only drives an emulated device.
  bool respond() override {
    const size_t count = responder_.poll().size();
    if (count != 0) {
      received_.store(received_ + count, std::memory_order_relaxed);
      post_receives(count);
    }
    return count != 0;
  }

  void post_receives(uint16_t count) const {
    const rdmadev_sge sge = responder_.buffer.first(size_);
    std::array<rdmadev_recv_wr, completions_per_poll> receives;
    receives.fill({.sg_list = &sge, .num_sge = size_ != 0});
    if (rdmadev_post_recv(responder_.qp.get(), receives.data(), count) != count) {
      fail("{}", rdmadev_error());
    }
  }

  uint64_t received() const override {
    return opcode_ == RDMADEV_WR_SEND ? received_.load() : messages();
  }

  const rdmadev_wr_opcode opcode_;
  const uint32_t size_;
  const bool registers_;
  StreamEnd requester_;
  std::vector<rdmadev_send_wr> requests_;
  std::vector<rdmadev_sge> elements_;
  StreamEnd responder_;
  std::atomic<uint64_t> received_ = 0;
};

}  // namespace

std::unique_ptr<Stream> make_verbs_stream(const Device& from, const Device& to,
                                          const Traffic& traffic) {
  if (traffic.mode == "atomic") {
    to.require(RDMADEV_CAP_ATOMIC, "atomics");
  } else if (traffic.mode == "reg") {
    from.require(RDMADEV_CAP_FAST_REG, "fast registration");
    if (traffic.size == 0) {
      fail("reg needs a size of 1 or more");
    }
  }
  return std::make_unique<VerbsStream>(from, to, traffic);
}

}  // namespace app
