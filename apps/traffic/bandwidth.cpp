#include "apps/traffic/bandwidth.hpp"

#include "apps/traffic/addition.hpp"
#include "apps/traffic/passive.hpp"
#include "apps/traffic/stream.hpp"

namespace traffic {
namespace {

// A buffer may be reused only once it was checked. UD and UC drop a message that finds no receive.
bool needs_credits(const Workload& workload, bool of_writes) {
  const bool takes_receives = !of_writes || workload.immediate;
  return workload.verify || ((workload.ud || workload.uc) && takes_receives);
}

bool is_write(rdmadev_wr_opcode opcode) {
  return opcode == RDMADEV_WR_RDMA_WRITE || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
}

// Sends or writes messages. A verified WRITE burst ends with a notice of how far the lane has got.
class Producer : public Stream {
 public:
  Producer(const Setting& setting, rdmadev_wr_opcode opcode, bool registers = false)
      : Stream(setting, shape(setting.workload, opcode, registers)), opcode_(opcode) {}

 protected:
  void add_notice(uint32_t lane, uint64_t end) {
    if (workload_.verify && opcode_ == RDMADEV_WR_RDMA_WRITE) {
      add(endpoint_.empty_request(RDMADEV_WR_SEND_WITH_IMM, lane)).imm_data = end;
    }
  }

 private:
  static Shape shape(const Workload& workload, rdmadev_wr_opcode opcode, bool registers) {
    const Flow flow(workload);
    const uint32_t requests =
        (registers ? max_requests_per_message : 1) + (workload.verify ? 1 : 0);
    return {.send_depth = requests * flow.window,
            .slots = flow.slots,
            .local_slots = true,
            .credits = needs_credits(workload, is_write(opcode)),
            .memory_ops = registers};
  }

  void build(uint32_t lane, uint64_t first, uint64_t end) override {
    fill_slots(lane, first, end);
    for (uint64_t message = first; message < end; ++message) {
      add(opcode_, lane, message).imm_data = immediate_of(message);
    }
    add_notice(lane, end);
  }

  uint64_t consumed(uint32_t lane) const final {
    return endpoint_.has_credits() ? endpoint_.credit(lane) : UINT64_MAX;
  }

  const rdmadev_wr_opcode opcode_;
};

// As storage initiators do, it invalidates a region in the chain that next registers it. A
// burst's registrations go first: on mlx4 and qedr each waits for the WRITEs before it.
class Registrar final : public Producer {
 public:
  explicit Registrar(const Setting& setting) : Producer(setting, RDMADEV_WR_RDMA_WRITE, true) {
    const app::Device& device = endpoint_.device();
    device.require(RDMADEV_CAP_FAST_REG, "fast registration");
    const uint32_t largest = (device.info().max_fast_reg_pages - 1) * page_size;
    if (workload_.size > largest) {
      fail("{} registers at most {} bytes at a time", device.info().name, largest);
    }
    regions_.resize(workload_.qps * flow_.window);
    for (FastRegion& region : regions_) {
      region.mr = rdmadev::alloc_mr(device.pd(), (workload_.size - 1) / page_size + 2);
      region.key = rdmadev_mr_lkey(region.mr.get());
    }
  }

 private:
  static constexpr uint32_t page_size = 4096;

  struct FastRegion {
    rdmadev::Mr mr;
    uint32_t key = 0;
  };

  void build(uint32_t lane, uint64_t first, uint64_t end) override {
    fill_slots(lane, first, end);
    for (uint64_t message = first; message < end; ++message) {
      FastRegion& region = region_of(lane, message);
      if (message >= flow_.window) {
        add({.opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = region.key});
      }
      map(region.mr.get(), endpoint_.local(lane, message));
      region.key = rdmadev_inc_rkey(region.key);
      add({.opcode = RDMADEV_WR_REG_MR,
           .new_rkey = region.key,
           .wr = {.reg = {region.mr.get(), 0}}});
    }
    for (uint64_t message = first; message < end; ++message) {
      add(RDMADEV_WR_RDMA_WRITE, lane, message).send_flags = 0;  // inline would bypass the key
      sge_of(message).lkey = region_of(lane, message).key;
    }
    add_notice(lane, end);
  }

  FastRegion& region_of(uint32_t lane, uint64_t message) {
    return regions_[lane * flow_.window + message % flow_.window];
  }

  void map(rdmadev_mr* mr, std::span<std::byte> bytes) {
    const iovec element = {bytes.data(), bytes.size()};
    rdmadev_sg_position position{};
    uint64_t length = 0;
    check(rdmadev_map_mr_sg(mr, endpoint_.local_region().mr(), &element, 1, &position, &length));
  }

  std::vector<FastRegion> regions_;
};

// The server of a Producer.
class Consumer final : public Side {
 public:
  Consumer(const Setting& setting, bool of_writes)
      : Side(setting),
        endpoint_(setting, shape(setting.workload, of_writes)),
        of_writes_(of_writes),
        consumed_(workload_.qps) {}

  void step() override {
    for (const rdmadev_wc& completion : endpoint_.poll()) {
      if (is_receive(completion)) {
        consume(completion);
        endpoint_.repost(completion.wr_id);
      } else {
        credits_in_flight_ = false;
      }
    }
    endpoint_.flush_receives();
    if (endpoint_.has_credits() && !credits_in_flight_ && credited_ != finished_) {
      endpoint_.send_credits(consumed_);
      credits_in_flight_ = true;
      credited_ = finished_;
    }
  }

 private:
  static Shape shape(const Workload& workload, bool of_writes) {
    const Flow flow(workload);
    // Without credits, spare receives keep the sender from meeting an empty queue.
    return {.receive_depth = needs_credits(workload, of_writes) ? flow.window : 2 * flow.window,
            .slots = flow.slots,
            .exposed_slots = true,
            .empty_receives = of_writes,
            .credits = needs_credits(workload, of_writes)};
  }

  Link& link() override { return endpoint_; }

  void consume(const rdmadev_wc& completion) {
    const auto [lane, payload] = endpoint_.received(completion);
    uint64_t& message = consumed_[lane];
    endpoint_.check_immediate(completion, message);
    const uint32_t count = of_writes_ ? completion.imm_data - static_cast<uint32_t>(message) : 1;
    for (const uint64_t end = message + count; message < end; ++message) {
      if (workload_.verify) {
        verify(of_writes_ ? endpoint_.exposed(lane, message) : payload, lane, message);
      }
    }
    finished_ += count;
  }

  Endpoint endpoint_;
  const bool of_writes_;
  std::vector<uint64_t> consumed_;
  uint64_t credited_ = 0;
  bool credits_in_flight_ = false;
};

Shape fetching_shape(const Workload& workload) {
  const Flow flow(workload);
  return {.send_depth = flow.window, .slots = flow.slots, .local_slots = true};
}

class Fetcher final : public Stream {
 public:
  explicit Fetcher(const Setting& setting) : Stream(setting, fetching_shape(setting.workload)) {}

 private:
  void build(uint32_t lane, uint64_t first, uint64_t end) override {
    fill_slots(lane, first, end);
    for (uint64_t message = first; message < end; ++message) {
      add(RDMADEV_WR_RDMA_READ, lane, message);
    }
  }

  void on_completed(uint32_t lane, uint64_t first, uint64_t end) override {
    for (uint64_t message = first; workload_.verify && message < end; ++message) {
      verify(endpoint_.local(lane, message), lane, message % flow_.slots);
    }
  }
};

// When verified, each slot is a counter of its own, and otherwise all messages add to one.
class Accumulator final : public Stream {
 public:
  explicit Accumulator(const Setting& setting) : Stream(setting, fetching_shape(setting.workload)) {
    endpoint_.device().require(RDMADEV_CAP_ATOMIC, "atomic operations");
  }

 private:
  void build(uint32_t lane, uint64_t first, uint64_t end) override {
    fill_slots(lane, first, end);
    for (uint64_t message = first; message < end; ++message) {
      give_addend(add(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, lane, message));
    }
  }

  void on_completed(uint32_t lane, uint64_t first, uint64_t end) override {
    for (uint64_t message = first; workload_.verify && message < end; ++message) {
      verify_sum(endpoint_.local(lane, message), message / flow_.slots);
      ++checked_;
    }
  }
};

std::unique_ptr<Side> write_target(const Setting& setting) {
  if (setting.workload.verify || setting.workload.immediate) {
    return std::make_unique<Consumer>(setting, true);
  }
  return std::make_unique<Passive>(setting, 0);
}

}  // namespace

std::unique_ptr<Side> send_bandwidth(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Producer>(
        setting, setting.workload.immediate ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_SEND);
  }
  return std::make_unique<Consumer>(setting, false);
}

std::unique_ptr<Side> write_bandwidth(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Producer>(setting, setting.workload.immediate
                                                   ? RDMADEV_WR_RDMA_WRITE_WITH_IMM
                                                   : RDMADEV_WR_RDMA_WRITE);
  }
  return write_target(setting);
}

std::unique_ptr<Side> registration_bandwidth(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Registrar>(setting);
  }
  return write_target(setting);
}

std::unique_ptr<Side> read_bandwidth(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Fetcher>(setting);
  }
  const uint32_t slots = Flow(setting.workload).slots;
  auto server = std::make_unique<Passive>(setting, slots);
  for (uint32_t lane = 0; lane < setting.workload.qps; ++lane) {
    for (uint32_t slot = 0; slot < slots; ++slot) {
      server->fill_slot(lane, slot);
    }
  }
  return server;
}

std::unique_ptr<Side> atomic_bandwidth(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Accumulator>(setting);
  }
  return std::make_unique<Passive>(setting, Flow(setting.workload).slots);
}

}  // namespace traffic
