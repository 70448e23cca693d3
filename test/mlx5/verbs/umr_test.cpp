// Fast registration, memory windows and invalidation.
#include "lib/base/bits.hpp"
#include "test/mlx5/verbs/verbs_host.hpp"

namespace rdmadev::mlx5::test {
namespace {

using enum hw::WqeOpcode;
using hw::Mkc;
using hw::MkeyAccessMode;
using hw::Qpc;
using hw::ServiceType;
namespace flag = hw::umr_flag;
namespace mask = hw::mkey_mask;

constexpr uint64_t range_mask = mask::free | mask::key | mask::len | mask::start_addr;

struct UmrWqe {
  uint32_t key;
  hw::UmrControlSegment control;
  Record<Mkc> context;
  Bytes list;
};

class Umr : public VerbsTest {
 protected:
  using VerbsTest::VerbsTest;

  void SetUp() override {
    std::tie(a, b) = make_pair();
    source.write(0, pattern(size));
  }

  // Gives `fast` a free key, and returns the WQE that registers it.
  UmrWqe registration(const Edit<Mkc>& edit = {}) {
    fast.key = make_free_key(MkeyAccessMode::mtt, edit) | 0x55;
    UmrWqe wqe{fast.key,
               {.flags = flag::inline_list | flag::check_free,
                .xlt_octowords = 4,
                .mkey_mask = range_mask | mask::page_size | mask::rw | mask::en_rinval}};
    wqe.context.view()
        .set(Mkc::mkey_7_0, fast.key)
        .set(Mkc::start_addr, fast.address)
        .set(Mkc::len, size)
        .set(Mkc::log_page_size, 12)
        .set(Mkc::rw, 1)
        .set(Mkc::en_rinval, 1);
    for (const uint64_t page : fast.pages()) {
      wqe.list = join(wqe.list, Be64{page | hw::mtt_read | hw::mtt_write});
    }
    wqe.list.resize(hw::umr_list_padding);
    return wqe;
  }

  // A zero-based window over these KLMs, for one QP or for any.
  UmrWqe binding(const std::vector<hw::Klm>& klms, uint32_t qpn = hw::mkey_any_qp) {
    window.key = make_free_key(MkeyAccessMode::klms) | 0x66;
    UmrWqe wqe{window.key,
               {.flags = flag::inline_list | flag::check_free,
                .xlt_octowords = 4,
                .mkey_mask = range_mask | mask::qpn | mask::rw | mask::lw}};
    uint64_t length = 0;
    for (const hw::Klm& klm : klms) {
      wqe.list = join(wqe.list, klm);
      length += klm.byte_count;
    }
    wqe.list.resize(hw::umr_list_padding);
    wqe.context.view()
        .set(Mkc::mkey_7_0, window.key)
        .set(Mkc::qpn, qpn)
        .set(Mkc::len, length)
        .set(Mkc::lw, 1)
        .set(Mkc::rw, 1);
    return wqe;
  }

  static UmrWqe invalidation(uint32_t key) {
    UmrWqe wqe{key, {.flags = flag::inline_list | flag::check_qpn, .mkey_mask = mask::free}};
    wqe.context.view().set(Mkc::free, 1);
    return wqe;
  }

  static void write_umr(TestQp& qp, const UmrWqe& wqe, uint8_t flags = hw::control::cq_update) {
    write_wqe(qp, {umr, flags, wqe.key}, join(wqe.control, wqe.context, wqe.list));
  }

  std::string run(TestQp& qp, const UmrWqe& wqe) {
    write_umr(qp, wqe);
    ring(qp);
    return outcome();
  }

  // These two use QPs of their own, since a failure ends them.
  std::string run(const UmrWqe& wqe, const Edit<Qpc>& edit = {}) {
    TestQp qp = make_pair(ServiceType::rc, edit).first;
    return run(qp, wqe);
  }

  std::string write_to(const Region& region, uint32_t length = 8) {
    TestQp qp = make_pair().first;
    post(qp, {rdma_write}, join(region.remote(), source.data(0, length)));
    return outcome();
  }

  static constexpr uint32_t size = 10000;
  TestQp a, b;
  Region source = make_region(size);
  Region target = make_region(size, with(Mkc::rw, 0));
  Region fast{scatter(size, 0xf00), 0, 0x5000f00};
  Region window;
};

TEST_F(Umr, RegistersAFreeKeyOnceUntilItIsInvalidated) {
  const UmrWqe wqe = registration();
  EXPECT_EQ(write_to(fast), "remote_access_err");
  EXPECT_EQ(run(wqe), "ok");
  EXPECT_EQ(write_to(fast, size), "ok");
  EXPECT_EQ(fast.read(0, size), pattern(size));
  EXPECT_EQ(run(wqe), "mw_bind_err");

  EXPECT_EQ(run(invalidation(fast.key ^ 1)), "mw_bind_err");
  EXPECT_EQ(write_to(fast), "ok");
  EXPECT_EQ(run(invalidation(fast.key)), "ok");
  EXPECT_EQ(write_to(fast), "remote_access_err");
  EXPECT_EQ(run(wqe), "ok");
}

TEST_F(Umr, ChangesOnlyTheMaskedFields) {
  UmrWqe wqe = registration();
  wqe.control.mkey_mask = wqe.control.mkey_mask & ~mask::rw;
  EXPECT_EQ(run(wqe), "ok");
  EXPECT_EQ(write_to(fast), "remote_access_err");
  const auto reply =
      host.must<hw::QueryMkeyOut>(Command<hw::QueryMkeyIn>{hw::Opcode::query_mkey}.set(
          hw::QueryMkeyIn::mkey_index, hw::mkey_index(fast.key)));
  EXPECT_EQ(reply.at(hw::QueryMkeyOut::memory_key_mkey_entry).get(Mkc::len), size);
}

TEST_F(Umr, RefusesWhatACardRefuses) {
  const std::vector<std::pair<std::string, std::function<void(UmrWqe&)>>> mistakes{
      {"no key", [](UmrWqe& wqe) { wqe.key += 0x1000; }},
      {"no umr_en", [&](UmrWqe& wqe) { wqe = invalidation(source.key); }},
      {"other PD", [&](UmrWqe& wqe) { wqe = registration(with(Mkc::pd, host.alloc_pd())); }},
      {"new PD", [](UmrWqe& wqe) { wqe.control.mkey_mask = mask::pd; }},
      {"signatures", [](UmrWqe& wqe) { wqe.control.mkey_mask = mask::bsf_en; }},
      {"free", [](UmrWqe& wqe) { wqe.control.flags = flag::inline_list | flag::check_not_free; }},
      {"no padding", [](UmrWqe& wqe) { wqe.control.xlt_octowords = 2; }},
      {"long list", [](UmrWqe& wqe) { wqe.control.xlt_octowords = 12; }},
      {"small page", [](UmrWqe& wqe) { wqe.context.view().set(Mkc::log_page_size, 0); }}};
  for (const auto& [name, mistake] : mistakes) {
    UmrWqe wqe = registration();
    mistake(wqe);
    EXPECT_EQ(run(wqe), "mw_bind_err") << name;
    EXPECT_EQ(write_to(fast), "remote_access_err") << name;
  }
}

TEST_F(Umr, WithoutFreAQpMayOnlyInvalidatePhysicalPages) {
  UmrWqe wqe = registration();
  EXPECT_EQ(run(wqe, with(Qpc::fre, 0)), "mw_bind_err");
  EXPECT_EQ(run(wqe), "ok");
  wqe.control = {.flags = flag::inline_list, .mkey_mask = mask::rr};
  EXPECT_EQ(run(wqe, with(Qpc::fre, 0)), "mw_bind_err");
  EXPECT_EQ(run(invalidation(fast.key), with(Qpc::fre, 0)), "ok");
}

TEST_F(Umr, AListOutsideTheWqeIsAlignedAndReadThroughAKey) {
  const uint32_t physical = make_key(with(Mkc::length64, 1));
  const Buffer memory = host.allocate(4096);
  const auto pointing = [&](size_t offset, uint32_t key) {
    UmrWqe wqe = registration();
    std::ranges::copy(wqe.list, &memory.bytes[offset]);
    wqe.control.flags = flag::check_free;
    wqe.list = join(hw::DataSegment{64, key, memory.address() + offset});
    return wqe;
  };
  EXPECT_EQ(run(pointing(1024, physical)), "local_qp_op_err");
  EXPECT_EQ(run(pointing(2048, source.key)), "local_prot_err");
  EXPECT_EQ(run(pointing(2048, physical)), "ok");
  EXPECT_EQ(write_to(fast, size), "ok");
  EXPECT_EQ(fast.read(0, size), pattern(size));
}

TEST_F(Umr, TheUmrQpWritesAListInPartsAndMovesAKeyBetweenPds) {
  TestQp qp = make_qp(ServiceType::reg_umr, with(Qpc::pd, 0));
  connect(qp);
  fast = {scatter(12 * 4096), 0, 0};
  UmrWqe first = registration(with(Mkc::pd, host.alloc_pd()));
  UmrWqe second = first;
  first.control.mkey_mask = 0;
  second.control.flags |= flag::translation_offset;
  second.control.xlt_offset = 4;
  second.control.mkey_mask = second.control.mkey_mask | mask::pd;
  second.context.view().set(Mkc::pd, pd).set(Mkc::len, 12 * 4096);
  second.list = join(Be64{fast.pages()[8]}, Bytes(56));
  EXPECT_EQ(run(qp, first), "ok");
  EXPECT_EQ(run(qp, second), "ok");
  post(a, {rdma_write}, join(fast.remote(8 * 4096 - 50), source.data(0, 100)));
  EXPECT_EQ(outcome(), "ok");
  EXPECT_EQ(fast.read(8 * 4096 - 50, 100), pattern(100));
}

TEST_F(Umr, TheNextWqeNeedsASmallFenceToUseTheKey) {
  const std::vector<std::pair<uint8_t, std::string>> cases{{0, "local_prot_err"},
                                                           {hw::control::fence, "local_prot_err"},
                                                           {hw::control::small_fence, "ok"},
                                                           {hw::control::small_and_fence, "ok"}};
  for (const auto& [fence, expected] : cases) {
    TestQp qp = make_pair().first;
    write_umr(qp, registration(), 0);
    post(qp, {rdma_write, static_cast<uint8_t>(hw::control::cq_update | fence)},
         join(source.remote(), fast.data(0, 8)));
    EXPECT_EQ(outcome(), expected);
  }
  EXPECT_EQ(run(a, registration()), "ok");
  post(a, {rdma_write}, join(source.remote(), fast.data(0, 8)));
  EXPECT_EQ(outcome(), "ok") << "a completed UMR needs no fence";
}

TEST_F(Umr, ASendInvalidatesOnlyAKeyWithEnRinval) {
  EXPECT_EQ(run(registration()), "ok");
  post_receive(b, {});
  post(a, {send_inval, 0, fast.key});
  const hw::Cqe cqe = next();
  EXPECT_EQ(cqe.opcode(), hw::CqeOpcode::resp_send_inv);
  EXPECT_EQ(cqe.imm_inval_pkey, fast.key);
  EXPECT_EQ(write_to(fast), "remote_access_err");

  post_receive(b, {});
  post(a, {send_inval, 0, source.key});
  EXPECT_NE(outcome(), "ok");
  EXPECT_NE(outcome(), "ok");
  EXPECT_EQ(write_to(source), "ok");
}

TEST_F(Umr, AWindowJoinsRangesOfOtherKeys) {
  const UmrWqe wqe =
      binding({{3000, target.key, target.address + 6000}, {5000, target.key, target.address + 10}});
  EXPECT_EQ(run(wqe, with(Qpc::fre, 0)), "ok");
  EXPECT_EQ(write_to(window, 8001), "remote_access_err");
  EXPECT_EQ(write_to(window, 8000), "ok");
  EXPECT_EQ(join(target.read(6000, 3000), target.read(10, 5000)), pattern(8000));

  host.must(Command<hw::DestroyMkeyIn>{hw::Opcode::destroy_mkey}.set(hw::DestroyMkeyIn::mkey_index,
                                                                     hw::mkey_index(target.key)));
  EXPECT_EQ(write_to(window), "remote_access_err");
}

TEST_F(Umr, AWindowBindsUncheckedButGrantsNoMoreThanItsRegion) {
  const Region read_only = make_region(100, with(Mkc::lw, 0));
  const Region foreign = make_region(100, with(Mkc::pd, host.alloc_pd()));
  for (const hw::Klm& klm :
       {hw::Klm{8, read_only.key, read_only.address}, hw::Klm{8, foreign.key, foreign.address},
        hw::Klm{8, target.key, target.address + size - 7}}) {
    EXPECT_EQ(run(binding({klm})), "ok");
    EXPECT_EQ(write_to(window), "remote_access_err");
  }
}

TEST_F(Umr, ARangeOfAWindowHoldsAtMostTwoGibibytes) {
  const Buffer memory = host.allocate(4096);
  const uint32_t everything =
      make_key([](View<Mkc> context) { context.set(Mkc::length64, 1).set(Mkc::lw, 1); });
  for (const uint32_t length : {0x80000000U, 0x80000001U}) {
    EXPECT_EQ(run(binding({{length, everything, memory.address()}})), "ok");
    post(a, {rdma_write}, join(window.remote(), source.data(0, 8)));
    EXPECT_EQ(outcome() == "remote_access_err", length > hw::klm_max_bytes) << length;
  }
}

TEST_F(Umr, IndirectionEndsAtFourLevels) {
  hw::Klm inner{8, target.key, target.address};
  for (int level = 1; level <= 5; ++level) {
    EXPECT_EQ(run(binding({inner})), "ok");
    EXPECT_EQ(write_to(window), level <= 4 ? "ok" : "remote_access_err");
    inner = {8, window.key, 0};
  }
  UmrWqe loop = binding({inner});
  store(loop.list.data(), hw::Klm{8, window.key, 0});
  EXPECT_EQ(run(loop), "ok");
  EXPECT_EQ(write_to(window), "remote_access_err");
}

TEST_F(Umr, AType2WindowBelongsToItsQp) {
  EXPECT_EQ(run(b, binding({{8, target.key, target.address}}, b.number)), "ok");
  EXPECT_EQ(write_to(window), "remote_access_err");
  EXPECT_EQ(run(invalidation(window.key)), "mw_bind_err");
  post(a, {rdma_write}, join(window.remote(), source.data(0, 8)));
  EXPECT_EQ(outcome(), "ok");
  EXPECT_EQ(run(b, invalidation(window.key)), "ok");
  post(a, {rdma_write}, join(window.remote(), source.data(0, 8)));
  EXPECT_EQ(outcome(), "remote_access_err");
}

class LimitedUmr : public Umr {
 protected:
  LimitedUmr() : Umr("link=ib,umr=limited") {}
};

TEST_F(LimitedUmr, CannotChangeThePageSizeOrTheAtomicRight) {
  UmrWqe wqe = registration(with(Mkc::log_page_size, 12));
  EXPECT_EQ(run(wqe), "mw_bind_err");
  wqe.control.mkey_mask = range_mask | mask::a;
  EXPECT_EQ(run(wqe), "mw_bind_err");
  wqe.control.mkey_mask = range_mask;
  EXPECT_EQ(run(wqe), "ok");
}

}  // namespace
}  // namespace rdmadev::mlx5::test
