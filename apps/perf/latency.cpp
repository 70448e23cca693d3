// The latency tests on verbs.
#include <rte_byteorder.h>

#include <cstring>

#include "apps/perf/catalog.hpp"
#include "apps/perf/ping_pong.hpp"
#include "apps/traffic/addition.hpp"
#include "apps/traffic/passive.hpp"

namespace perf {
namespace {

constexpr uint32_t signal_interval = 16;
constexpr Shape echo_shape = {
    .send_depth = 4 * signal_interval, .local_slots = true, .exposed_slots = true};

// Takes the QPs in turn. One message is in flight, so one buffer each way serves them all.
class VerbsPingPong : public PingPong {
 protected:
  VerbsPingPong(const Setting& setting, const Shape& shape)
      : PingPong(setting), endpoint_(setting, shape) {}

  Link& link() final { return endpoint_; }

  void fill_outgoing(uint64_t message) {
    if (workload_.verify) {
      fill(endpoint_.local(0, 0), own_pattern(0, message));
    }
  }

  rdmadev_send_wr request(rdmadev_wr_opcode opcode) {
    return endpoint_.request(opcode, lane_, 0, sge_);
  }

  bool post(rdmadev_send_wr& request) {
    if (round_ % signal_interval == signal_interval - 1) {
      request.send_flags |= RDMADEV_SEND_SIGNALED;
    }
    if (!endpoint_.try_post(lane_, request)) {
      return false;
    }
    if (++lane_ == workload_.qps) {
      lane_ = 0;
      ++round_;
    }
    return true;
  }

  Endpoint endpoint_;
  rdmadev_sge sge_{};

 private:
  uint32_t lane_ = 0;
  uint32_t round_ = 0;
};

// A message that consumes a receive.
class Sender final : public VerbsPingPong {
 public:
  Sender(const Setting& setting, rdmadev_wr_opcode opcode)
      : VerbsPingPong(setting, shape()), opcode_(opcode) {}

 private:
  static Shape shape() {
    Shape shape = echo_shape;
    shape.receive_depth = 4;
    return shape;
  }

  bool send(uint64_t message) override {
    fill_outgoing(message);
    rdmadev_send_wr outgoing = request(opcode_);
    outgoing.imm_data = immediate_of(message);
    return post(outgoing);
  }

  bool arrived(uint64_t message) override {
    for (const rdmadev_wc& completion : endpoint_.poll()) {
      if (is_receive(completion)) {
        endpoint_.check_immediate(completion, message);
        if (workload_.verify) {
          verify(endpoint_.received(completion).payload, 0, message);
        }
        endpoint_.repost(completion.wr_id);
        return true;
      }
    }
    return false;
  }

  void rearm() override { endpoint_.flush_receives(); }

  const rdmadev_wr_opcode opcode_;
};

// Watches the message's last byte, which differs from one message to the next.
class Writer final : public VerbsPingPong {
 public:
  explicit Writer(const Setting& setting) : VerbsPingPong(setting, echo_shape) {}

 private:
  static constexpr unsigned settling_seconds = 2;

  static uint8_t mark(uint64_t message) { return message % 255 + 1; }

  bool send(uint64_t message) override {
    fill_outgoing(message);
    endpoint_.local(0, 0).back() = std::byte{mark(message)};
    rdmadev_send_wr outgoing = request(RDMADEV_WR_RDMA_WRITE);
    return post(outgoing);
  }

  bool arrived(uint64_t message) override {
    endpoint_.poll();
    const std::span incoming = endpoint_.exposed(0, 0);
    const auto* last = reinterpret_cast<const uint8_t*>(&incoming.back());
    if (__atomic_load_n(last, __ATOMIC_ACQUIRE) != mark(message)) {
      return false;
    }
    return !workload_.verify || has_settled(incoming.first(incoming.size() - 1), message);
  }

  // Verbs do not promise that a WRITE's last byte lands last.
  bool has_settled(std::span<const std::byte> body, uint64_t message) {
    if (!first_mismatch(body, peer_pattern(0, message))) {
      ++checked_;
    } else if (deadline_ == 0 || rte_rdtsc() < deadline_) {
      deadline_ = deadline_ != 0 ? deadline_ : rte_rdtsc() + settling_seconds * rte_get_tsc_hz();
      return false;
    } else {
      verify(body, 0, message);
    }
    deadline_ = 0;
    return true;
  }

  uint64_t deadline_ = 0;
};

class Reader final : public VerbsPingPong {
 public:
  explicit Reader(const Setting& setting)
      : VerbsPingPong(setting, {.send_depth = 1, .local_slots = true}) {}

 private:
  bool send(uint64_t message) override {
    fill_outgoing(message);  // so that a READ that brings nothing is caught
    rdmadev_send_wr read = request(RDMADEV_WR_RDMA_READ);
    read.send_flags |= RDMADEV_SEND_SIGNALED;
    return post(read);
  }

  bool arrived(uint64_t) override {
    const bool completed = !endpoint_.poll().empty();
    if (completed && workload_.verify) {
      verify(endpoint_.local(0, 0), 0, 0);
    }
    return completed;
  }
};

class Adder final : public VerbsPingPong {
 public:
  explicit Adder(const Setting& setting)
      : VerbsPingPong(setting, {.send_depth = 1, .local_slots = true}) {
    endpoint_.device().require(RDMADEV_CAP_ATOMIC, "atomic operations");
  }

 private:
  bool send(uint64_t message) override {
    fill_outgoing(message);
    rdmadev_send_wr add = request(RDMADEV_WR_ATOMIC_FETCH_AND_ADD);
    give_addend(add);
    add.send_flags |= RDMADEV_SEND_SIGNALED;
    return post(add);
  }

  bool arrived(uint64_t message) override {
    const bool completed = !endpoint_.poll().empty();
    if (completed && workload_.verify) {
      verify_sum(endpoint_.local(0, 0), message);
      ++checked_;
    }
    return completed;
  }
};

// Each message carries its number as its tag, and the receiver keeps the next few tags listed.
class Tagger final : public VerbsPingPong {
 public:
  explicit Tagger(const Setting& setting) : VerbsPingPong(setting, shape()) { rearm(); }

 private:
  static constexpr uint32_t tags_ahead = 8;

  static Shape shape() {
    Shape shape = echo_shape;
    shape.tags = 4 * tags_ahead;
    return shape;
  }

  bool send(uint64_t message) override {
    fill_outgoing(message);
    const rdmadev_tmh header{.opcode = RDMADEV_TMH_EAGER, .tag = rte_cpu_to_be_64(message)};
    std::memcpy(endpoint_.local(0, 0).data() - sizeof header, &header, sizeof header);
    rdmadev_send_wr tagged = request(RDMADEV_WR_SEND);
    tagged.num_sge = 1;
    sge_.addr -= sizeof header;
    sge_.length += sizeof header;
    return post(tagged);
  }

  bool arrived(uint64_t message) override {
    for (const rdmadev_wc& completion : endpoint_.poll()) {
      if (completion.opcode == RDMADEV_WC_TM_RECV &&
          (completion.wc_flags & RDMADEV_WC_TM_DATA_VALID) != 0) {
        if (completion.wr_id != message) {
          fail("verification failed: message {} matched tag {}", message, completion.wr_id);
        }
        if (workload_.verify) {
          verify(endpoint_.exposed(0, 0), 0, message);
        }
        return true;
      }
    }
    return false;
  }

  void rearm() override {
    const auto buffer = reinterpret_cast<uint64_t>(endpoint_.exposed(0, 0).data());
    for (; listed_ < finished_ + tags_ahead; ++listed_) {
      const uint16_t flags = listed_ % tags_ahead == 0 ? RDMADEV_TAG_SIGNALED : 0;
      rdmadev_tag_op add{.opcode = RDMADEV_TAG_ADD,
                         .flags = flags,
                         .recv_wr_id = listed_,
                         .sge = {buffer, workload_.size, endpoint_.exposed_region().lkey},
                         .tag = listed_,
                         .mask = UINT64_MAX};
      if (rdmadev_post_tag_ops(endpoint_.srq(), &add, 1) != 1) {
        fail("cannot list a tag: {}", std::strerror(-rdmadev_errno()));
      }
    }
  }

  uint64_t listed_ = 0;
};

}  // namespace

std::unique_ptr<Side> send_latency(const Setting& setting) {
  return std::make_unique<Sender>(
      setting, setting.workload.immediate ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_SEND);
}

std::unique_ptr<Side> write_latency(const Setting& setting) {
  // An empty message leaves nothing to watch.
  if (setting.workload.immediate || setting.workload.size == 0) {
    return std::make_unique<Sender>(setting, RDMADEV_WR_RDMA_WRITE_WITH_IMM);
  }
  return std::make_unique<Writer>(setting);
}

std::unique_ptr<Side> read_latency(const Setting& setting) {
  if (setting.role == Role::client) {
    return std::make_unique<Reader>(setting);
  }
  auto server = std::make_unique<Passive>(setting, 0);
  server->fill_slot(0, 0);
  return server;
}

std::unique_ptr<Side> atomic_latency(const Setting& setting) {
  return side_for_role<Adder, Passive>(setting);
}

std::unique_ptr<Side> tag_latency(const Setting& setting) {
  return std::make_unique<Tagger>(setting);
}

}  // namespace perf
