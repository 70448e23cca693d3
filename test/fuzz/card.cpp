// An emulated card's registers, commands and WQEs. The driver uses each kind of object, or starts
// and stops the card, while the fuzzer changes what the card is about to read.
#include <rdmadev_mad.h>

#include "test/fuzz/snapshot.hpp"
#include "test/fuzz/vandal.hpp"
#include "test/support/loopback.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;

void post_and_poll(const test::Loopback& loopback, const rdmadev_send_wr& request) {
  const rdmadev_recv_wr receive{1, &loopback.source, 1};
  rdmadev_post_recv(loopback.qp, &receive, 1);
  rdmadev_post_send(loopback.qp, &request, 1);
  rdmadev_wc done;
  for (int polls = 0; polls < 4; ++polls) {
    rdmadev_poll(loopback.cq, &done, 1);
  }
}

void use_atomics_and_windows(rdmadev_device* /*device*/, const test::Loopback& loopback) {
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
    rdmadev_dealloc_mw(window);
  }
  // The QP refuses this one, so it comes last.
  post_and_poll(loopback, {.sg_list = &word,
                           .num_sge = 1,
                           .opcode = RDMADEV_WR_ATOMIC_CMP_AND_SWP,
                           .wr = {.atomic = {word.addr, word.lkey, 1, 2}}});
}

// A message into a shared queue, which for tag matching has a tag for it.
template <uint32_t type>
void use_shared_queue(rdmadev_device* device, const test::Loopback& loopback) {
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
  rdmadev_destroy_qp(qp);
  rdmadev_destroy_srq(init.srq);
}

// The raw Ethernet queues, QP1 and a datagram.
void use_management(rdmadev_device* device, const test::Loopback& /*loopback*/) {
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

void use_transfers(rdmadev_device* /*device*/, const test::Loopback& loopback) {
  for (const uint8_t opcode :
       {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_SEND_WITH_IMM, RDMADEV_WR_RDMA_WRITE_WITH_IMM}) {
    rdmadev_send_wr request = loopback.write(opcode);
    request.opcode = opcode;
    request.send_flags |= opcode == RDMADEV_WR_RDMA_WRITE ? RDMADEV_SEND_INLINE : 0;
    post_and_poll(loopback, request);
  }
  rdmadev_send_wr read = loopback.write(0);
  read.opcode = RDMADEV_WR_RDMA_READ;
  post_and_poll(loopback, read);
}

void use_fast_region(rdmadev_device* /*device*/, const test::Loopback& loopback) {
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
    rdmadev_dereg_mr(fast);
  }
}

void change_and_destroy(rdmadev_device* device, const test::Loopback& loopback) {
  rdmadev_qp_attr attr{.size = sizeof attr};
  rdmadev_query_qp(loopback.qp, &attr);
  rdmadev_resize_cq(loopback.cq, 300);
  rdmadev_xrcd* xrcd = nullptr;
  rdmadev_alloc_xrcd(device, &xrcd);
  post_and_poll(loopback, loopback.write(0));
  rdmadev_destroy_qp(loopback.qp);
  rdmadev_destroy_cq(loopback.cq);
  rdmadev_dereg_mr(loopback.mr);
  rdmadev_dealloc_pd(loopback.pd);
}

void create_and_use(rdmadev_device* device, const test::Loopback& /*loopback*/) {
  const test::Loopback another{device};
  post_and_poll(another, another.write(0));
}

// An input runs one of these. Each call in them may fail.
constexpr std::array uses{use_transfers,
                          use_fast_region,
                          use_atomics_and_windows,
                          use_shared_queue<RDMADEV_SRQT_BASIC>,
                          use_shared_queue<RDMADEV_SRQT_TM>,
                          use_management,
                          change_and_destroy,
                          create_and_use};

Result<rdmadev_device*> open_card(const char* emulator, Vandal& vandal) {
  sim::begin_world(1);
  return test::MeddledCard::open(fmt::format("{},mac=02:00:00:00:00:01,timeout_ms=100", emulator),
                                 vandal);
}

// It lives in the snapshot, and is never closed.
class RunningCard {
 public:
  explicit RunningCard(const char* emulator) : device_(open_card(emulator, vandal_).value()) {}

  // Gives the digest of what the card has done.
  uint64_t use(size_t choice, Editor& editor) {
    uint64_t digest = 0;
    snapshot::run_and_roll_back([&] {
      sim::begin_world(2);
      sim::pass_time(started_at_ - Clock::now());
      vandal_.arm(editor, 256);
      try {
        uses.at(choice)(device_, loopback_);
      } catch (const test::CallFailed&) {  // NOLINT(bugprone-empty-catch): the card may refuse
      }
      digest = vandal_.digest();
    });
    return digest;
  }

 private:
  Vandal vandal_;
  rdmadev_device* device_;
  test::Loopback loopback_{device_, RDMADEV_QP_CREATE_MEMORY_OPS};
  Time started_at_ = Clock::now();
};

// Now and then: an untouched card must do exactly what it did before any input.
void check_roll_back(RunningCard& card) {
  static const auto use_untouched = [&card](size_t choice) {
    Editor no_input{{}};
    return card.use(choice, no_input);
  };
  static const auto first_digests = [] {
    std::array<uint64_t, uses.size()> digests;
    for (size_t choice = 0; choice < uses.size(); ++choice) {
      digests[choice] = use_untouched(choice);
    }
    return digests;
  }();
  static size_t inputs = 0;
  if (constexpr size_t interval = 64; ++inputs % interval == 0) {
    const size_t choice = inputs / interval % uses.size();
    insist(use_untouched(choice) == first_digests[choice], "an input has outlasted its roll-back");
  }
}

}  // namespace

void running_card(Editor& editor, const char* emulator) {
  static RunningCard* const card = [emulator] {
    RunningCard* made = nullptr;
    snapshot::take([&] { made = new RunningCard{emulator}; });
    // The driver times its health check by the CPU's counter. After this it is always due.
    usleep(200'000);
    return made;
  }();
  check_roll_back(*card);
  card->use(editor.take() % uses.size(), editor);
}

void starting_card(Editor& editor, const char* emulator) {
  Vandal vandal;
  const bool strikes_at_start = editor.take() % 4 != 0;
  if (strikes_at_start) {
    vandal.arm(editor, 1024);
  }
  const auto device = open_card(emulator, vandal);
  insist(device || strikes_at_start, "an untouched card does not start");
  if (device) {
    if (!strikes_at_start) {
      vandal.arm(editor, 256);
    }
    rdmadev_close(*device);
  }
}

}  // namespace fuzz
