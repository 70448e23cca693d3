// What the two drivers say to each other. Each scenario runs with either as the requester, over
// IPv4 and IPv6, and ends by comparing every byte of both memories with what they should hold.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>

#include "test/interop/peer.hpp"

namespace interop {
namespace {

using namespace std::chrono_literals;

constexpr size_t memory_size = 256 << 10;
constexpr std::array<uint32_t, 5> every_mtu{256, 512, 1024, 2048, 4096};
constexpr size_t network_header_size = 40;

// The same place in both memories.
struct Slot {
  size_t offset;
  size_t length;
};

struct End {
  End(Device& device, rdmadev_qp_type type, const std::string& address)
      : peer(device.make_peer(type, memory)) {
    static std::mt19937_64 random;
    for (size_t at = 0; at < memory.size(); at += sizeof(uint64_t)) {
      const uint64_t word = random();
      std::memcpy(&memory[at], &word, sizeof word);
    }
    expected = memory;
    const bool ipv6 = address.find(':') != std::string::npos;
    inet_pton(AF_INET6, (ipv6 ? address : "::ffff:" + address).c_str(), &gid);
  }

  std::span<uint8_t> at(Slot slot) { return std::span{memory}.subspan(slot.offset, slot.length); }
  uint64_t address_of(Slot slot) { return reinterpret_cast<uintptr_t>(at(slot).data()); }

  void expect_bytes(size_t offset, std::span<const uint8_t> bytes) {
    std::ranges::copy(bytes, &expected[offset]);
  }
  void expect_copy(Slot slot, const End& source) {
    expect_bytes(slot.offset, std::span{source.expected}.subspan(slot.offset, slot.length));
  }

  // Sleeping lets the guest's other processor run.
  rdmadev_wc complete(rdmadev_wc_status status = RDMADEV_WC_SUCCESS) {
    using Clock = std::chrono::steady_clock;
    for (const auto deadline = Clock::now() + 30s; Clock::now() < deadline;
         std::this_thread::sleep_for(200us)) {
      if (const auto wc = peer->poll()) {
        if (wc->status != status) {
          throw std::runtime_error(std::string{"completed: "} + rdmadev_wc_status_str(wc->status));
        }
        return *wc;
      }
    }
    throw std::runtime_error("no completion came");
  }

  void verify() {
    EXPECT_FALSE(peer->poll()) << "one completion too many";
    EXPECT_TRUE(memory == expected)
        << "wrong byte at " << std::ranges::mismatch(memory, expected).in1 - memory.begin();
  }

  std::vector<uint8_t> memory = std::vector<uint8_t>(memory_size);
  std::vector<uint8_t> expected;
  rdmadev_gid gid{};
  std::unique_ptr<Peer> peer;
};

// Each side of each boundary between packets, each amount of padding, and one long message. The
// slots lie an odd distance apart, so they start at every alignment and cross pages.
std::vector<Slot> slots_around_boundaries(size_t mtu) {
  std::vector<size_t> lengths{0, 1, 2, 3, 4, 5, 33 * mtu + 7};
  for (size_t packets = 1; packets <= 3; ++packets) {
    lengths.insert(lengths.end(), {packets * mtu - 1, packets * mtu, packets * mtu + 1});
  }
  std::vector<Slot> slots;
  size_t offset = 0;
  for (const size_t length : lengths) {
    slots.push_back({offset + 13, length});
    offset += 13 + length;
  }
  return slots;
}

struct Roles {
  bool we_request;
  bool ipv6;
};

class Scenario : public testing::TestWithParam<Roles> {
 protected:
  void TearDown() override { finish(); }

  // Verifies the last pair of QPs, and makes a new one.
  void connect(rdmadev_qp_type type = RDMADEV_QPT_RC, uint32_t mtu = 1024) {
    finish();
    const auto [we_request, ipv6] = GetParam();
    (we_request ? requester : responder).emplace(*testbed().ours, type, ipv6 ? our_ipv6 : our_ipv4);
    (we_request ? responder : requester)
        .emplace(*testbed().linux_device, type, ipv6 ? linux_ipv6 : linux_ipv4);
    const uint8_t timeout = testbed().lossy ? 15 : 21;
    constexpr uint32_t near_wrap = 0xff'fff0;
    for (auto [one, other] : {std::pair{&*requester, &*responder}, {&*responder, &*requester}}) {
      one->peer->connect(
          {one->gid, other->gid, other->peer->qp_number(), mtu, near_wrap, timeout, retries});
    }
  }

  void finish() {
    for (std::optional<End>* end : {&requester, &responder}) {
      if (*end && !HasFailure()) {
        (*end)->verify();
      }
    }
    requester.reset();
    responder.reset();
  }

  Request request(rdmadev_wr_opcode opcode, Slot slot, std::optional<uint32_t> key = {}) {
    return {opcode, requester->at(slot), responder->address_of(slot),
            key.value_or(responder->peer->rkey()),
            static_cast<uint32_t>(0xa1b2'0000 + slot.length)};
  }

  // Posts one request for each size, all at once, at every MTU.
  void transfer(rdmadev_qp_type type, rdmadev_wr_opcode opcode) {
    const bool immediate =
        opcode == RDMADEV_WR_SEND_WITH_IMM || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    const bool is_send = opcode == RDMADEV_WR_SEND || opcode == RDMADEV_WR_SEND_WITH_IMM;
    for (const uint32_t mtu : every_mtu) {
      SCOPED_TRACE("MTU " + std::to_string(mtu));
      connect(type, mtu);
      std::vector<Slot> slots = slots_around_boundaries(mtu);
      // rxe may fail a repeated empty READ: on Linux 6.1 if its key is 0, and on 6.12 if not.
      if (opcode == RDMADEV_WR_RDMA_READ && rxe_responds() && testbed().lossy) {
        std::erase_if(slots, [](Slot slot) { return slot.length == 0; });
      }
      for (const Slot slot : slots) {
        if (is_send || immediate) {
          responder->peer->post_receive(responder->at(is_send ? slot : Slot{}));
        }
        requester->peer->post(request(opcode, slot));
      }
      for (const Slot slot : slots) {
        requester->complete();
        if (opcode == RDMADEV_WR_RDMA_READ) {
          requester->expect_copy(slot, *responder);
        } else {
          responder->expect_copy(slot, *requester);
        }
        if (is_send || immediate) {
          const rdmadev_wc wc = responder->complete();
          EXPECT_EQ(wc.opcode, is_send ? RDMADEV_WC_RECV : RDMADEV_WC_RECV_RDMA_WITH_IMM);
          EXPECT_EQ(wc.byte_len, slot.length);
          EXPECT_EQ((wc.wc_flags & RDMADEV_WC_WITH_IMM) != 0, immediate);
          EXPECT_TRUE(!immediate || wc.imm_data == request(opcode, slot).immediate);
        }
      }
      finish();
    }
  }

  // The ways in which the responder can lend memory.
  static std::vector<Loan> loans(bool invalidatable) {
    if (!GetParam().we_request && !testbed().ours->has_windows()) {
      return {Loan::fast_region};
    }
    std::vector<Loan> kinds{Loan::window_type_2};
    if (!invalidatable) {
      kinds.push_back(Loan::window_type_1);
    }
    if (!GetParam().we_request) {
      kinds.push_back(Loan::fast_region);
    }
    return kinds;
  }

  uint32_t connect_and_lend(Loan kind, uint32_t rights) {
    connect();
    const uint32_t key = responder->peer->lend(kind, responder->at(lent), rights);
    responder->complete();
    return key;
  }

  void write(Slot slot, uint32_t key) {
    requester->peer->post(request(RDMADEV_WR_RDMA_WRITE, slot, key));
    requester->complete();
    responder->expect_copy(slot, *requester);
  }

  void expect_refusal(const Request& refused,
                      rdmadev_wc_status status = RDMADEV_WC_REM_ACCESS_ERR) {
    requester->peer->post(refused);
    requester->complete(status);
  }

  static bool rxe_responds() { return testbed().linux_is_rxe && GetParam().we_request; }

  static constexpr Slot lent{5000, 9000};
  // On a clean cable a packet that is sent again was refused, which retries would hide.
  uint8_t retries = testbed().lossy ? 7 : 0;
  std::optional<End> requester;
  std::optional<End> responder;
};

// These hold on a cable that loses packets too. A lost NAK turns a refusal into a time-out, and
// nothing resends on UC and UD, so the rest need a clean one.
using Reliable = Scenario;
using CleanCable = Scenario;

TEST_P(Reliable, Send) { transfer(RDMADEV_QPT_RC, RDMADEV_WR_SEND); }
TEST_P(Reliable, SendWithImmediate) { transfer(RDMADEV_QPT_RC, RDMADEV_WR_SEND_WITH_IMM); }
TEST_P(Reliable, Write) { transfer(RDMADEV_QPT_RC, RDMADEV_WR_RDMA_WRITE); }
TEST_P(Reliable, WriteWithImmediate) { transfer(RDMADEV_QPT_RC, RDMADEV_WR_RDMA_WRITE_WITH_IMM); }
TEST_P(Reliable, Read) { transfer(RDMADEV_QPT_RC, RDMADEV_WR_RDMA_READ); }

TEST_P(Reliable, EachAtomicHappensOnce) {
  connect();
  constexpr Slot counter{64, sizeof(uint64_t)};
  uint64_t value = 0;
  std::memcpy(&value, responder->at(counter).data(), sizeof value);
  const auto bytes_of_value = std::span{reinterpret_cast<const uint8_t*>(&value), sizeof value};
  for (size_t i = 0; i < queue_depth; ++i) {
    const bool add = i % 3 == 0;
    const bool matches = i % 3 == 1;
    Request atomic =
        request(add ? RDMADEV_WR_ATOMIC_FETCH_AND_ADD : RDMADEV_WR_ATOMIC_CMP_AND_SWP, counter);
    atomic.bytes = requester->at({i * sizeof value, sizeof value});
    atomic.compare_add = add ? 0x0102'0304'f5f6'f7f8 : value + (matches ? 0 : 1);
    atomic.swap = add ? 0 : value * 3 + i;
    requester->peer->post(atomic);
    requester->expect_bytes(i * sizeof value, bytes_of_value);
    if (add || matches) {
      value = add ? value + atomic.compare_add : atomic.swap;
    }
  }
  for (size_t i = 0; i < queue_depth; ++i) {
    requester->complete();
  }
  responder->expect_bytes(counter.offset, bytes_of_value);
}

TEST_P(CleanCable, SendWaitsForAReceive) {
  // rxe follows its RNR NAK with a sequence NAK for the next packet, and that costs a retry.
  retries = rxe_responds() ? 7 : 0;
  connect();
  requester->peer->post(request(RDMADEV_WR_SEND, lent));
  std::this_thread::sleep_for(50ms);
  ASSERT_FALSE(requester->peer->poll());
  responder->peer->post_receive(responder->at(lent));
  requester->complete();
  EXPECT_EQ(responder->complete().byte_len, lent.length);
  responder->expect_copy(lent, *requester);
}

// test_interop.py checks in a capture that no packet of these streams is sent twice.
using UnsignalledStream = Scenario;

TEST_P(UnsignalledStream, MayPauseAfterAnyMessage) {
  connect();
  constexpr size_t signal_interval = 50;
  constexpr size_t messages = 25 * signal_interval;
  for (size_t message = 1; message <= messages; ++message) {
    const Slot slot{12 * message, 12};  // a length that no other scenario writes
    Request write = request(RDMADEV_WR_RDMA_WRITE, slot);
    write.is_signalled = message % signal_interval == 0;
    requester->peer->post(write);
    responder->expect_copy(slot, *requester);
    if (write.is_signalled) {
      requester->complete();
    } else if (message > messages - 4) {
      std::this_thread::sleep_for(100ms);
    }
  }
}

TEST_P(CleanCable, BadRequestsAreRefused) {
  for (const auto opcode :
       {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ, RDMADEV_WR_ATOMIC_FETCH_AND_ADD}) {
    connect();
    expect_refusal(request(opcode, {64, 8}, responder->peer->rkey() ^ 1));
  }
  // rxe's library will not post a misaligned atomic.
  if (GetParam().we_request || !testbed().linux_is_rxe) {
    connect();
    expect_refusal(request(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, {68, 8}), RDMADEV_WC_REM_INV_REQ_ERR);
  }
}

TEST_P(CleanCable, LentMemoryKeepsItsBoundsAndRights) {
  for (const Loan kind : loans(false)) {
    SCOPED_TRACE("loan " + std::to_string(static_cast<int>(kind)));
    uint32_t key = connect_and_lend(kind, RDMADEV_ACCESS_REMOTE_WRITE);
    write(lent, key);
    // Linux 6.1's rxe checks a window's requests only against the bounds of its region.
    if (!rxe_responds()) {
      expect_refusal(request(RDMADEV_WR_RDMA_WRITE, {lent.offset + lent.length - 1, 2}, key));
    }

    key = connect_and_lend(kind, RDMADEV_ACCESS_REMOTE_READ);
    requester->peer->post(request(RDMADEV_WR_RDMA_READ, lent, key));
    requester->complete();
    requester->expect_copy(lent, *responder);
    expect_refusal(request(RDMADEV_WR_RDMA_WRITE, {lent.offset, 8}, key));
  }
}

TEST_P(CleanCable, SendInvalidatesAKey) {
  for (const Loan kind : loans(true)) {
    for (const Slot message : {Slot{20'000, 100}, Slot{20'000, 2049}}) {
      const uint32_t key = connect_and_lend(kind, RDMADEV_ACCESS_REMOTE_WRITE);
      write({lent.offset, 8}, key);
      Request send = request(RDMADEV_WR_SEND_WITH_INV, message);
      send.immediate = key;
      responder->peer->post_receive(responder->at(message));
      requester->peer->post(send);
      requester->complete();
      const rdmadev_wc wc = responder->complete();
      // Linux 6.1's rxe passes on the kernel's own number for this flag.
      EXPECT_NE(wc.wc_flags & (rxe_responds() ? 1 << 2 : RDMADEV_WC_WITH_INV), 0);
      EXPECT_EQ(wc.invalidated_rkey, key);
      responder->expect_copy(message, *requester);
      expect_refusal(request(RDMADEV_WR_RDMA_WRITE, {lent.offset + 8, 8}, key));
    }
  }
}

TEST_P(CleanCable, OwnerInvalidatesAKey) {
  for (const Loan kind : loans(true)) {
    const uint32_t key = connect_and_lend(kind, RDMADEV_ACCESS_REMOTE_WRITE);
    write({lent.offset, 8}, key);
    responder->peer->post({.opcode = RDMADEV_WR_LOCAL_INV, .immediate = key});
    responder->complete();
    expect_refusal(request(RDMADEV_WR_RDMA_WRITE, {lent.offset + 8, 8}, key));
  }
}

TEST_P(CleanCable, UnreliableConnection) {
  transfer(RDMADEV_QPT_UC, RDMADEV_WR_SEND);
  transfer(RDMADEV_QPT_UC, RDMADEV_WR_RDMA_WRITE_WITH_IMM);
}

TEST_P(CleanCable, Datagrams) {
  connect(RDMADEV_QPT_UD);
  size_t offset = 0;
  for (const size_t length : {0, 1, 2, 3, 4, 1023, 1024, 4095, 4096}) {
    const Slot header{offset += 5000, network_header_size};
    const Slot payload{offset + header.length, length};
    const bool immediate = length % 2 != 0;
    const Request send = request(immediate ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_SEND, payload);
    responder->peer->post_receive(responder->at({offset, header.length + length}));
    requester->peer->post(send);
    requester->complete();

    const rdmadev_wc wc = responder->complete();
    EXPECT_EQ(wc.byte_len, header.length + length);
    EXPECT_EQ(wc.ud.src_qp, requester->peer->qp_number());
    EXPECT_NE(wc.wc_flags & RDMADEV_WC_GRH, 0);
    EXPECT_EQ((wc.wc_flags & RDMADEV_WC_WITH_IMM) != 0, immediate);
    EXPECT_TRUE(!immediate || wc.imm_data == send.immediate);
    // An IPv4 header takes the last 20 bytes, so both kinds end with the two addresses.
    const size_t size = GetParam().ipv6 ? 16 : 4;
    responder->expect_bytes(offset, responder->at(header));
    responder->expect_bytes(payload.offset - 2 * size, std::span{requester->gid.raw}.last(size));
    responder->expect_bytes(payload.offset - size, std::span{responder->gid.raw}.last(size));
    responder->expect_copy(payload, *requester);
  }
}

std::string name_of(const testing::TestParamInfo<Roles>& info) {
  return std::string{info.param.we_request ? "WeRequest" : "LinuxRequests"} +
         (info.param.ipv6 ? "Ipv6" : "Ipv4");
}

const auto every_role =
    testing::Values(Roles{true, false}, Roles{true, true}, Roles{false, false}, Roles{false, true});
INSTANTIATE_TEST_SUITE_P(, Reliable, every_role, name_of);
INSTANTIATE_TEST_SUITE_P(, CleanCable, every_role, name_of);
INSTANTIATE_TEST_SUITE_P(, UnsignalledStream, testing::Values(Roles{true, false}), name_of);

}  // namespace
}  // namespace interop
