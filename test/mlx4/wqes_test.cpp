// The rules for WQEs that silicon has, each broken once.
#include <numeric>

#include "test/mlx4/rig.hpp"

namespace rdmadev::mlx4 {
namespace {

using hw::WqeOpcode;

// A WQE that is put together by hand.
class WqeDraft {
 public:
  hw::ControlSegment& control() { return control_; }
  void add(const auto& segment) {
    std::ranges::copy(std::as_bytes(std::span{&segment, 1}), std::back_inserter(segments_));
  }

  // With no doorbell. The card runs only while the test polls, so any order of stores does.
  void add_to(SendQueue& queue) {
    control_.fence_size = 1 + segments_.size() / hw::wqe_unit_size;
    queue.open(queue.cursor, control_, 0);
    std::ranges::copy(segments_, queue.cursor.wqe + sizeof control_);
    queue.close(queue.cursor, control_);
  }

 private:
  hw::ControlSegment control_{};
  std::vector<std::byte> segments_;
};

class Wqes : public Rig {
 protected:
  static WqeDraft begin(WqeOpcode opcode, uint32_t flags = hw::control::cq_update) {
    WqeDraft draft{};
    draft.control() = {.owner_opcode = to_underlying(opcode), .srcrb_flags = flags};
    return draft;
  }

  WqeDraft write(unsigned elements, uint32_t flags = hw::control::cq_update) {
    WqeDraft draft = begin(WqeOpcode::rdma_write, flags);
    draft.add(hw::RemoteAddressSegment{loop->source.addr + 64, loop->source.lkey});
    for (unsigned index = 0; index < elements; ++index) {
      draft.add(hw::DataSegment{8, loop->source.lkey, loop->source.addr});
    }
    return draft;
  }

  std::optional<uint32_t> run(WqeDraft draft) {
    draft.add_to(qp().send);
    qp().send.ring_doorbell();
    return next_status();
  }

  void expect_refused(const WqeDraft& draft, uint32_t status, const std::string& reason) {
    EXPECT_EQ(run(draft), status) << reason;
    EXPECT_THAT(last_logged(), HasSubstr(reason));
  }

  // Of one page, at that offset in a page of the driver's.
  hw::FastRegisterSegment registration(uint64_t list_offset = 0, uint32_t max_pages = 4) {
    rdmadev_mr* region = nullptr;
    check(rdmadev_alloc_mr(loop->pd, max_pages, &region));
    const auto list = to_underlying(static_cast<MemoryRegion*>(region)->list_address());
    for (uint64_t index = 0; index < 512; ++index) {
      region->set_page(index, Iova{list});
    }
    return {.flags = hw::permission::local_read,
            .mem_key = region->key.value,
            .buf_list = list + list_offset,
            .reg_len = 4096,
            .page_size = 12};
  }

  template <class Segment>
  static WqeDraft key_change(WqeOpcode opcode, const Segment& segment,
                             uint32_t order = hw::control::strong_order) {
    WqeDraft draft = begin(opcode, hw::control::cq_update | order);
    draft.add(segment);
    return draft;
  }

  hw::BindSegment binding(rdmadev_mw_type type, uint32_t access = RDMADEV_ACCESS_MW_BIND) {
    rdmadev_mw* window = nullptr;
    rdmadev_mr* region = nullptr;
    check(rdmadev_alloc_mw(loop->pd, type, &window));
    check(rdmadev_reg_mr(loop->pd, loop->buffer.data(), 64, access, &region));
    return {hw::permission::remote_read, type == RDMADEV_MW_TYPE_2 ? hw::bind_type_2 : 0,
            window->key.value,           region->key.value,
            loop->source.addr,           64};
  }
};

TEST_F(Wqes, TheHeadroomIsNotForRequests) {
  for (uint32_t posted = 0; posted < qp().send.capacity; ++posted) {
    ASSERT_EQ(run(write(1, 0)), std::nullopt);
  }
  expect_refused(write(1), RDMADEV_WC_LOC_QP_OP_ERR, "headroom");
}

TEST_F(Wqes, ABlockWithoutItsStampIsReadTooEarly) {
  ASSERT_EQ(run(write(3)), RDMADEV_WC_SUCCESS);
  store(qp().send.wqe_at(2) + hw::wqe_block_size,
        hw::DataSegment{4, loop->source.lkey, loop->source.addr});
  ASSERT_EQ(run(write(3)), RDMADEV_WC_SUCCESS);
  expect_refused(write(3), RDMADEV_WC_LOC_QP_OP_ERR, "not stamped");
}

TEST_F(Wqes, TheEarlyCardCatchesASegmentWrittenFromItsStart) {
  open(",prefetch=early");
  store(qp().send.wqe_at(0) + hw::wqe_block_size, Be32{8});
  ASSERT_EQ(next_status(), std::nullopt);
  expect_refused(write(3), RDMADEV_WC_LOC_QP_OP_ERR, "not written from its end");
}

TEST_F(Wqes, OnlyTheEarlyCardNeedsNoDoorbell) {
  for (const bool early : {false, true}) {
    open(early ? ",prefetch=early" : "");
    ASSERT_EQ(next_status(), std::nullopt);
    WqeDraft draft = write(1);
    draft.add_to(qp().send);
    EXPECT_EQ(next_status().has_value(), early);
  }
}

TEST_F(Wqes, TheDriverStampsWhatItHasUsedLapAfterLap) {
  open(",prefetch=early");
  std::array<rdmadev_sge, 5> elements;
  elements.fill({loop->source.addr, 4, loop->source.lkey});
  for (uint32_t round = 0; round < 5 * qp().send.size; ++round) {
    rdmadev_send_wr request = loop->write(round);
    elements[2].length = 1 + round % 7;
    request.sg_list = elements.data();
    request.num_sge = 1 + round % elements.size();
    ASSERT_EQ(rdmadev_post_send(loop->qp, &request, 1), 1);
    ASSERT_EQ(next_status(), RDMADEV_WC_SUCCESS) << last_logged();
  }
}

TEST_F(Wqes, ARequestThatIsRefusedHalfWayLeavesTheStamps) {
  open(",prefetch=early");
  std::array<rdmadev_sge, 4> elements;
  elements.fill({loop->source.addr, 4, loop->source.lkey});
  elements[3].length = 1U << 31;
  rdmadev_send_wr request = loop->write(0);
  request.sg_list = elements.data();
  request.num_sge = elements.size();
  ASSERT_EQ(rdmadev_post_send(loop->qp, &request, 1), 0);
  EXPECT_EQ(load<uint32_t>(qp().send.wqe_at(0) + hw::wqe_block_size), hw::wqe_stamp);
  ASSERT_EQ(next_status(), std::nullopt);
  elements[2].length = elements[3].length = 8;
  ASSERT_EQ(rdmadev_post_send(loop->qp, &request, 1), 1);
  EXPECT_EQ(next_status(), RDMADEV_WC_SUCCESS) << last_logged();
}

TEST_F(Wqes, InlineDataMayBeCutAnywhere) {
  open(",prefetch=early");
  constexpr uint32_t most = 160;
  loop->init.cap.max_inline_data = most;
  loop->init.cap.max_send_sge = 2;
  check(rdmadev_create_qp(loop->pd, &loop->init, &loop->qp));
  test::connect_to(loop->qp, device, loop->qp);
  std::array<uint8_t, most> sent;
  std::array<uint8_t, most> arrived;
  rdmadev_mr* target = nullptr;
  check(rdmadev_reg_mr(loop->pd, arrived.data(), most,
                       RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE, &target));
  const auto from = reinterpret_cast<uintptr_t>(sent.data());
  for (uint32_t length = 0; length <= most; ++length) {
    for (uint32_t cut = length % 4; cut <= length; cut += 4) {
      std::iota(sent.begin(), sent.end(), cut + 1);
      std::fill(sent.begin() + length, sent.end(), 0);
      arrived.fill(0);
      const std::array<rdmadev_sge, 2> pieces{{{from, cut}, {from + cut, length - cut}}};
      rdmadev_send_wr request = loop->write(0);
      request.sg_list = pieces.data();
      request.num_sge = pieces.size();
      request.send_flags |= RDMADEV_SEND_INLINE;
      request.wr.rdma = {reinterpret_cast<uintptr_t>(arrived.data()), rdmadev_mr_rkey(target)};
      ASSERT_EQ(rdmadev_post_send(loop->qp, &request, 1), 1);
      ASSERT_EQ(next_status(), RDMADEV_WC_SUCCESS) << last_logged();
      ASSERT_EQ(arrived, sent) << length << " bytes, cut at " << cut;
    }
  }
  check(rdmadev_dereg_mr(target));
}

TEST_F(Wqes, AnInlineSegmentEndsWithItsBlock) {
  WqeDraft draft = write(0);
  draft.add(std::array<Be32, 12>{hw::inline_segment_flag | 40});
  expect_refused(draft, RDMADEV_WC_LOC_QP_OP_ERR, "crosses 64 bytes");
}

TEST_F(Wqes, AnEmptyElementIsAnEmptyInlineSegment) {
  for (const auto& [count, status] :
       {std::pair{hw::inline_segment_flag, RDMADEV_WC_SUCCESS}, {0, RDMADEV_WC_LOC_LEN_ERR}}) {
    WqeDraft draft = write(1);
    draft.add(hw::DataSegment{count, loop->source.lkey, loop->source.addr});
    EXPECT_EQ(run(draft), status);
  }
}

TEST_F(Wqes, AShortScatterListNeedsItsTerminator) {
  for (const bool terminated : {true, false}) {
    open("");
    loop->init.cap.max_recv_sge = 2;
    check(rdmadev_create_qp(loop->pd, &loop->init, &loop->qp));
    test::connect_to(loop->qp, device, loop->qp);
    const rdmadev_sge room{loop->source.addr + 64, 8, loop->source.lkey};
    const rdmadev_recv_wr receive{1, &room, 1};
    ASSERT_EQ(rdmadev_post_recv(loop->qp, &receive, 1), 1);
    if (!terminated) {
      store(qp().receive.ring + sizeof(hw::DataSegment), hw::DataSegment{64, 0, 0});
    }
    const rdmadev_send_wr send{.sg_list = &loop->source, .num_sge = 1, .opcode = RDMADEV_WR_SEND};
    ASSERT_EQ(rdmadev_post_send(loop->qp, &send, 1), 1);
    EXPECT_EQ(next_status(), terminated ? RDMADEV_WC_LOC_LEN_ERR : RDMADEV_WC_LOC_PROT_ERR);
  }
}

TEST_F(Wqes, AReadTakesThirtySegments) {
  WqeDraft draft = write(31);
  draft.control().owner_opcode = to_underlying(WqeOpcode::rdma_read);
  expect_refused(draft, RDMADEV_WC_LOC_QP_OP_ERR, "30 segments");
}

TEST_F(Wqes, AKeyChangesInStrongOrder) {
  ASSERT_EQ(run(key_change(WqeOpcode::fmr, registration())), RDMADEV_WC_SUCCESS);
  expect_refused(key_change(WqeOpcode::fmr, registration(), 0), RDMADEV_WC_LOC_QP_OP_ERR,
                 "strong order");
  open("");
  expect_refused(key_change(WqeOpcode::bind_mw, binding(RDMADEV_MW_TYPE_1), 0),
                 RDMADEV_WC_LOC_QP_OP_ERR, "strong order");
  open("");
  expect_refused(key_change(WqeOpcode::local_inval,
                            hw::LocalInvalidateSegment{.mem_key = registration().mem_key}, 0),
                 RDMADEV_WC_LOC_QP_OP_ERR, "strong order");
}

TEST_F(Wqes, APageListIsAlignedShortAndInsideItsPage) {
  const auto of_pages = [&](uint64_t pages, uint64_t list_offset) {
    open("");
    auto segment = registration(list_offset, 511);
    segment.reg_len = pages * 4096;
    return key_change(WqeOpcode::fmr, segment);
  };
  EXPECT_EQ(run(of_pages(511, 0)), RDMADEV_WC_SUCCESS);
  expect_refused(of_pages(512, 0), RDMADEV_WC_LOC_PROT_ERR, "511");
  expect_refused(of_pages(1, 8), RDMADEV_WC_LOC_PROT_ERR, "not aligned to 64");
  expect_refused(of_pages(8, 4096 - 64), RDMADEV_WC_LOC_PROT_ERR, "last 8 bytes");
}

TEST_F(Wqes, AListedPageHasThePresentBit) {
  const DmaBuffer zeros = must(adapter().device.memory().allocate(4096, "a list"));
  auto segment = registration();
  segment.buf_list = to_underlying(zeros.iova());
  expect_refused(key_change(WqeOpcode::fmr, segment), RDMADEV_WC_LOC_PROT_ERR, "present bit");
}

TEST_F(Wqes, OnlyAQpThatEnablesItRegisters) {
  const test::Loopback first = *std::move(loop);
  loop.emplace(device);
  expect_refused(key_change(WqeOpcode::fmr, registration()), RDMADEV_WC_LOC_QP_OP_ERR,
                 "does not enable");
}

TEST_F(Wqes, TheCardJudgesABind) {
  using Change = void (*)(hw::BindSegment&);
  const std::pair<Change, const char*> cases[] = {
      {[](auto& bind) { bind.length = 65; }, "beyond its region"},
      {[](auto& bind) { bind.flags1 = hw::permission::local_read; }, "remote permissions only"},
      {[](auto& bind) { bind.flags1 = hw::permission::remote_write; }, "no local write"},
      {[](auto& bind) { bind.flags2 = hw::bind_type_2; }, "differ in type"},
      {[](auto& bind) { bind.flags2 = hw::bind_zero_based; }, "only type 2"},
      {[](auto& bind) { bind.new_rkey = hw::to_stored_key(bind.new_rkey | 0xff); },
       "no such window"},
  };
  for (const auto& [change, reason] : cases) {
    open("");
    auto bind = binding(RDMADEV_MW_TYPE_1);
    change(bind);
    expect_refused(key_change(WqeOpcode::bind_mw, bind), RDMADEV_WC_MW_BIND_ERR, reason);
  }
  open("");
  expect_refused(key_change(WqeOpcode::bind_mw, binding(RDMADEV_MW_TYPE_2, 0)),
                 RDMADEV_WC_MW_BIND_ERR, "does not allow binding");
}

}  // namespace
}  // namespace rdmadev::mlx4
