// An emulated card's registers, commands and WQEs. The driver brings it up and uses each kind of
// object, while the fuzzer changes what the card is about to read.
#include <rdmadev_mad.h>

#include "test/fuzz/editor.hpp"
#include "test/support/loopback.hpp"
#include "test/support/meddled_card.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;

class Vandal final : public test::Meddler {
 public:
  explicit Vandal(Editor& editor) : editor_(editor), patience_(editor.take<uint16_t>() % 1024) {}

  // The bytes lie a little behind where the card begins to read.
  void before_dma(Iova iova, const emu::DmaWindow& window) override {
    const uint64_t start = to_underlying(iova) - to_underlying(window.start);
    for (bool again = strikes(); again && window.length != 0; again = editor_.chooses()) {
      const auto place = editor_.take<uint16_t>();
      std::byte& byte =
          window.memory[(start + place % (place >= 0xc000 ? 576 : 96)) % window.length];
      changes_.push_back({&byte, byte, editor_.take<std::byte>()});
      byte = changes_.back().after;
    }
  }

  void before_write(unsigned /*bar*/, uint64_t& offset, uint64_t& value) override {
    if (strikes()) {
      const uint8_t bit = editor_.take();
      (bit >= 192 ? offset : value) ^= uint64_t{1} << (bit >= 192 ? 3 + bit % 9 : bit % 64);
    }
  }

  // The driver is not the target, so it gets its memory back.
  void after_call() override {
    for (; !changes_.empty(); changes_.pop_back()) {
      if (const Change& change = changes_.back(); *change.byte == change.after) {
        *change.byte = change.before;
      }
    }
  }

  bool is_armed = false;

 private:
  struct Change {
    std::byte* byte;
    std::byte before;
    std::byte after;
  };

  bool strikes() {
    if (!is_armed || editor_.is_spent() || patience_-- != 0) {
      return false;
    }
    patience_ = editor_.take() % 64;
    return true;
  }

  Editor& editor_;
  unsigned patience_;
  std::vector<Change> changes_;
};

void post_and_poll(const test::Loopback& loopback, const rdmadev_send_wr& request) {
  const rdmadev_recv_wr receive{1, &loopback.source, 1};
  rdmadev_post_recv(loopback.qp, &receive, 1);
  rdmadev_post_send(loopback.qp, &request, 1);
  rdmadev_wc done;
  for (int polls = 0; polls < 4; ++polls) {
    rdmadev_poll(loopback.cq, &done, 1);
  }
}

void use_atomics_and_windows(const test::Loopback& loopback) {
  const rdmadev_sge word{loopback.source.addr, sizeof(uint64_t), loopback.source.lkey};
  rdmadev_mw* window = nullptr;
  if (rdmadev_alloc_mw(loopback.pd, RDMADEV_MW_TYPE_2, &window) == 0) {
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mw_rkey(window));
    rdmadev_mr* region = nullptr;
    rdmadev_reg_mr(loopback.pd, loopback.buffer.data(), word.length, RDMADEV_ACCESS_MW_BIND,
                   &region);
    post_and_poll(
        loopback,
        {.opcode = RDMADEV_WR_BIND_MW,
         .new_rkey = key,
         .wr = {.bind = {window, region, word.addr, word.length, RDMADEV_ACCESS_REMOTE_READ}}});
    post_and_poll(loopback, {.opcode = RDMADEV_WR_SEND_WITH_INV, .invalidate_rkey = key});
  }
  // The QP refuses this one, so it comes last.
  post_and_poll(loopback, {.sg_list = &word,
                           .num_sge = 1,
                           .opcode = RDMADEV_WR_ATOMIC_CMP_AND_SWP,
                           .wr = {.atomic = {word.addr, word.lkey, 1, 2}}});
}

// A message into a shared queue, which for tag matching has a tag for it.
void use_shared_queue(rdmadev_device* device, const test::Loopback& loopback, uint32_t type) {
  const rdmadev_srq_attr attr{.size = sizeof attr,
                              .srq_type = type,
                              .max_wr = 4,
                              .max_sge = 1,
                              .cq = loopback.cq,
                              .max_tags = 4,
                              .max_ops = 4};
  rdmadev_qp_init_attr init = loopback.init;
  if (rdmadev_create_srq(loopback.pd, &attr, &init.srq) != 0) {
    return;
  }
  const rdmadev_recv_wr receive{1, &loopback.source, 1};
  rdmadev_tag_op tag{.opcode = RDMADEV_TAG_ADD, .sge = loopback.source};
  rdmadev_post_srq_recv(init.srq, &receive, 1);
  rdmadev_post_tag_ops(init.srq, &tag, 1);
  rdmadev_modify_srq(init.srq, 2);
  rdmadev_qp* qp = nullptr;
  test::check(rdmadev_create_qp(loopback.pd, &init, &qp));
  test::connect_to(qp, device, qp);
  const rdmadev_tmh header{.opcode = RDMADEV_TMH_EAGER};
  std::memcpy(loopback.buffer.data(), &header, sizeof header);
  const rdmadev_send_wr send{.sg_list = &loopback.source, .num_sge = 1, .opcode = RDMADEV_WR_SEND};
  rdmadev_post_send(qp, &send, 1);
  post_and_poll(loopback, loopback.write(0));
}

// The raw Ethernet queues, QP1 and a datagram.
void use_management(rdmadev_device* device) {
  rdmadev_mad_agent* agent = nullptr;
  const rdmadev_mad_agent_attr attr{.size = sizeof attr, .mgmt_class = 9, .class_version = 1};
  std::array<uint8_t, RDMADEV_MAD_SIZE> mad{1, attr.mgmt_class, attr.class_version, 1};
  const iovec piece{mad.data(), mad.size()};
  rdmadev_mad_send_attr send{.size = sizeof send, .iov = &piece, .iov_count = 1};
  test::check(rdmadev_mad_register(device, &attr, &agent));
  test::check(rdmadev_query_gid(device, 0, &send.to.path.dgid));
  rdmadev_mad_send(agent, &send);
  ++send.to.path.dgid.raw[15];  // a neighbour to ask for
  rdmadev_mad_send(agent, &send);
  for (int step = 0; step < 4; ++step) {
    rdmadev_progress(device);
  }
}

// Each call may fail.
void use(rdmadev_device* device, const test::Loopback& loopback) {
  for (const uint8_t opcode :
       {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_SEND_WITH_IMM, RDMADEV_WR_RDMA_WRITE_WITH_IMM}) {
    rdmadev_send_wr request = loopback.write(opcode);
    request.opcode = opcode;
    request.send_flags |= opcode == RDMADEV_WR_RDMA_WRITE ? RDMADEV_SEND_INLINE : 0;
    post_and_poll(loopback, request);
  }
  rdmadev_mr* fast = nullptr;
  const iovec piece{loopback.buffer.data(), loopback.buffer.size()};
  rdmadev_sg_position position{};
  if (uint64_t length = 0;
      rdmadev_alloc_mr(loopback.pd, 4, &fast) == 0 &&
      rdmadev_map_mr_sg(fast, loopback.mr, &piece, 1, &position, &length) == 0) {
    const uint32_t key = rdmadev_inc_rkey(rdmadev_mr_rkey(fast));
    post_and_poll(loopback, {.opcode = RDMADEV_WR_REG_MR,
                             .new_rkey = key,
                             .wr = {.reg = {fast, RDMADEV_ACCESS_LOCAL_WRITE}}});
    post_and_poll(loopback, {.opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = key});
  }
  rdmadev_send_wr read = loopback.write(0);
  read.opcode = RDMADEV_WR_RDMA_READ;
  post_and_poll(loopback, read);
  rdmadev_qp_attr attr{.size = sizeof attr};
  rdmadev_query_qp(loopback.qp, &attr);
  rdmadev_resize_cq(loopback.cq, 300);
  rdmadev_xrcd* xrcd = nullptr;
  rdmadev_alloc_xrcd(device, &xrcd);
  use_atomics_and_windows(loopback);
}

}  // namespace

void card(Editor& editor, const char* emulator) {
  Vandal vandal{editor};
  vandal.is_armed = editor.chooses();
  const uint8_t part = editor.take() % 4;
  const auto device = test::MeddledCard::open(fmt::format("{},timeout_ms=100", emulator), vandal);
  insist(device || vandal.is_armed, "an untouched card does not start");
  if (!device) {
    return;
  }
  vandal.is_armed = true;
  std::optional<test::Loopback> kept;  // its buffer must outlast the device
  try {
    const test::Loopback& loopback = kept.emplace(*device, RDMADEV_QP_CREATE_MEMORY_OPS);
    if (part == 0) {
      use(*device, loopback);
    } else if (part == 1) {
      use_management(*device);
    } else {
      use_shared_queue(*device, loopback, part == 2 ? RDMADEV_SRQT_BASIC : RDMADEV_SRQT_TM);
    }
    rdmadev_close(*device);
  } catch (const test::CallFailed&) {
    rdmadev_close(*device);
  }
}

}  // namespace fuzz
