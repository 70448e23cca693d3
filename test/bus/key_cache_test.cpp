// mlx5's cache of keys, and the ordering that a key asks of the bus.
#include <set>

#include "test/bus/logged_card.hpp"

namespace rdmadev::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

constexpr uint32_t writable = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE;
constexpr uint32_t relaxed = RDMADEV_ACCESS_RELAXED_ORDERING;
constexpr size_t page = 4096;

class KeyCache : public LoggedCard {
 protected:
  void open(const std::string& keys = "") {
    check(rdmadev_open(fmt::format("emu_mlx5,log={}{}", log_path, keys).c_str(), &device));
    loopback = std::make_unique<Loopback>(device);
  }

  rdmadev_mr* region(size_t bytes = page, uint32_t access = writable, rdmadev_pd* pd = nullptr) {
    rdmadev_mr* mr = nullptr;
    check(rdmadev_reg_mr(pd != nullptr ? pd : loopback->pd, memory.data(), bytes, access, &mr));
    return mr;
  }

  // Whether a peer that holds the key can write there. It uses a connection of its own, since a
  // refusal ends that.
  bool peer_can_write(uint32_t key, size_t offset = 0) {
    rdmadev_qp* qp = nullptr;
    rdmadev_qp* responder = nullptr;
    check(rdmadev_create_qp(loopback->pd, &loopback->init, &qp));
    check(rdmadev_create_qp(loopback->pd, &loopback->init, &responder));
    connect_to(qp, device, responder);
    connect_to(responder, device, qp);
    rdmadev_send_wr request = loopback->write(0);
    request.wr.rdma = {reinterpret_cast<uintptr_t>(&memory[offset]), key};
    loopback->buffer[0] = memory[offset] + 1;
    const rdmadev_wc_status status = run(qp, loopback->cq, request);
    check(rdmadev_destroy_qp(qp));
    check(rdmadev_destroy_qp(responder));
    EXPECT_THAT(status, testing::AnyOf(RDMADEV_WC_SUCCESS, RDMADEV_WC_REM_ACCESS_ERR));
    EXPECT_EQ(memory[offset] == loopback->buffer[0], status == RDMADEV_WC_SUCCESS);
    return status == RDMADEV_WC_SUCCESS;
  }

  std::vector<std::string> new_commands() {
    std::vector<std::string> lines = new_lines();
    std::erase_if(lines, [](const std::string& line) { return line.find("->") == line.npos; });
    return lines;
  }

  std::vector<uint8_t> memory = std::vector<uint8_t>(1100 * page);
  std::unique_ptr<Loopback> loopback;
};

TEST_F(KeyCache, AWarmRegistrationNeedsNoCommand) {
  open(",iova=scattered");
  for (const size_t bytes : {size_t{100}, 7 * page, 9 * page, 1000 * page}) {
    for (int round = 0; round < 2; ++round) {
      check(rdmadev_dereg_mr(region(bytes)));
    }
    new_lines();
    rdmadev_mr* const mr = region(bytes);
    EXPECT_THAT(new_commands(), IsEmpty()) << bytes;
    const uint32_t key = rdmadev_mr_rkey(mr);
    EXPECT_TRUE(peer_can_write(key, bytes - Loopback::message_size));
    EXPECT_FALSE(peer_can_write(key, bytes - Loopback::message_size + 1));
    new_lines();
    check(rdmadev_dereg_mr(mr));
    EXPECT_THAT(new_commands(), IsEmpty()) << bytes;
  }
}

TEST_F(KeyCache, AKeyThatWasGivenUpStaysDead) {
  open();
  std::set<uint32_t> dead;
  for (int round = 0; round < 800; ++round) {
    rdmadev_mr* const mr = region();
    ASSERT_TRUE(dead.insert(rdmadev_mr_rkey(mr)).second) << "round " << round;
    check(rdmadev_dereg_mr(mr));
  }
  // Each index has 256 values, and is not given back to the firmware when they are used up.
  const auto commands = new_commands();
  EXPECT_THAT(commands, testing::Contains(StartsWith("create_mkey")).Times(1 + 4));
  EXPECT_THAT(commands, Not(testing::Contains(StartsWith("destroy_mkey"))));

  EXPECT_TRUE(peer_can_write(rdmadev_mr_rkey(region())));
  for (const uint32_t key : dead) {
    ASSERT_FALSE(peer_can_write(key)) << std::hex << key;
  }
}

// The pages are unmapped too, so a peer's failure alone would not show that the key was revoked.
TEST_F(KeyCache, DeregisteringWaitsForTheCardToRevokeTheKey) {
  open();
  rdmadev_mr* const mr = region();
  const uint32_t key = rdmadev_mr_rkey(mr);
  const uint64_t completions = total("dma_writes", loopback->qp);
  check(rdmadev_dereg_mr(mr));
  EXPECT_THAT(new_lines("wqe "), ElementsAre(AllOf(HasSubstr(fmt::format("imm={:#x} ", key)),
                                                   HasSubstr("mkc.free=0x1"))));
  EXPECT_EQ(total("dma_writes", loopback->qp), completions + 1);
  EXPECT_FALSE(peer_can_write(key));
}

TEST_F(KeyCache, AKeyKeepsNothingOfItsLastRegion) {
  open();
  rdmadev_pd* other = nullptr;
  check(rdmadev_alloc_pd(device, &other));
  check(rdmadev_dereg_mr(region()));
  for (const auto& [access, pd] :
       {std::pair{uint32_t{RDMADEV_ACCESS_LOCAL_WRITE}, loopback->pd}, {writable, other}}) {
    rdmadev_mr* const mr = region(page, access, pd);
    EXPECT_FALSE(peer_can_write(rdmadev_mr_rkey(mr)));
    check(rdmadev_dereg_mr(mr));
  }
  EXPECT_EQ(rdmadev_dealloc_pd(other), 0) << rdmadev_error();
  EXPECT_TRUE(peer_can_write(rdmadev_mr_rkey(region())));
}

TEST_F(KeyCache, AListTooLongForItGoesByCommand) {
  open(",iova=scattered,host_page=4096");
  new_lines();
  check(rdmadev_dereg_mr(region(memory.size())));
  EXPECT_THAT(new_commands(), ElementsAre(StartsWith("create_mkey"), StartsWith("destroy_mkey")));
}

TEST_F(KeyCache, SoDoesEveryKeyWhereUmrCannotSetThePageSize) {
  open(",umr=same-page-size");
  new_lines();
  check(rdmadev_dereg_mr(region()));
  EXPECT_THAT(new_commands(), ElementsAre(StartsWith("create_mkey"), StartsWith("destroy_mkey")));
}

TEST_F(KeyCache, WithoutItsQpAKeyIsDestroyedAndTheNextIsKept) {
  open(",fail=rtr2rts_qp:2");
  rdmadev_mr* const mr = region();
  const uint32_t key = rdmadev_mr_rkey(mr);
  check(rdmadev_dereg_mr(mr));
  EXPECT_THAT(new_commands().back(), StartsWith("destroy_mkey"));
  EXPECT_FALSE(peer_can_write(key));
  check(rdmadev_dereg_mr(region()));
  EXPECT_THAT(new_commands().back(), StartsWith("rtr2rts_qp"));
}

TEST_F(KeyCache, AfterACrashRegisteringFailsAndDeregisteringDoesNot) {
  open(",crash=query_qp");
  check(rdmadev_dereg_mr(region()));
  rdmadev_qp_attr attr{.size = sizeof attr};
  EXPECT_EQ(rdmadev_query_qp(loopback->qp, &attr), -EIO);
  EXPECT_THROW(region(), CallFailed);
  check(rdmadev_destroy_qp(loopback->qp));
  EXPECT_EQ(rdmadev_dereg_mr(loopback->mr), 0);
}

using Ordering = KeyCache;

const auto is_relaxed =
    AllOf(HasSubstr("relaxed_ordering_write=0x1"), HasSubstr("relaxed_ordering_read=0x1"));

TEST_F(Ordering, AKeyIsRelaxedOnlyWhenAsked) {
  open();
  EXPECT_THAT(new_lines("create_mkey"), ElementsAre(Not(HasSubstr("relaxed"))));
  rdmadev_mr* mr = region(page, writable | relaxed);
  EXPECT_THAT(new_lines("create_mkey"), ElementsAre(is_relaxed));
  check(rdmadev_dereg_mr(mr));
  new_lines();

  // The mask names both bits, so that they are cleared.
  mr = region();
  EXPECT_THAT(new_lines("wqe umr"),
              ElementsAre(AllOf(HasSubstr("mkey_mask=0x8000223e20c3"), Not(HasSubstr("relaxed")))));
  const uint32_t key = rdmadev_mr_rkey(mr);
  check(rdmadev_rereg_mr(mr, loopback->pd, nullptr, 0, writable | relaxed));
  EXPECT_THAT(new_lines("wqe umr"), ElementsAre(is_relaxed));
  EXPECT_TRUE(peer_can_write(key));
}

TEST_F(Ordering, WhereUmrCannotChangeItTheRegionGetsANewKey) {
  open(",umr=limited");
  rdmadev_mr* const mr = region();
  new_lines();
  check(rdmadev_rereg_mr(mr, loopback->pd, nullptr, 0, writable | relaxed));
  EXPECT_THAT(new_lines("create_mkey"), ElementsAre(is_relaxed));
  EXPECT_TRUE(peer_can_write(rdmadev_mr_rkey(mr)));
}

}  // namespace
}  // namespace rdmadev::test
