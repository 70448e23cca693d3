// RMPP, packet by packet.
#include <random>

#include "test/mad/bench.hpp"

namespace rdmadev::test {
namespace {

enum Status : uint8_t {
  no_resources = 1,
  too_long = 118,
  bad_length,
  bad_first,
  bad_type,
  small_window,
  big_segment,
  bad_status,
  bad_version,
  too_many_retries,
  unspecified,
};

class Rmpp : public testing::Test, public Bench {
 protected:
  // Of that many full segments.
  static Bytes transfer(size_t segments, uint8_t method = send_only, uint64_t transaction = 1) {
    return message(sa_class, method, transaction, 200 * segments);
  }

  static std::vector<uint64_t> numbers(const std::vector<Bytes>& mads) {
    std::vector<uint64_t> found(mads.size());
    std::ranges::transform(mads, found.begin(), [](auto& mad) { return field(mad, at::segment); });
    return found;
  }

  static void expect_refusal(const std::vector<Bytes>& sent, Status status) {
    EXPECT_EQ(field(only(sent), at::rmpp_type), status == no_resources ? rmpp_stop : rmpp_abort);
    EXPECT_EQ(field(only(sent), at::rmpp_status), status);
  }

  // Once, however long one waits.
  void expect_ending(int code, unsigned status = 0) {
    pass(1h);
    ASSERT_EQ(heard.size(), 1);
    EXPECT_EQ(heard[0].code, code);
    EXPECT_EQ(heard[0].rmpp_status, status);
    heard.clear();
  }

  // Returns the first segment.
  Bytes start(size_t segments, Duration timeout = {}, uint32_t retries = 0) {
    return only(send(transfer(segments, set), {agent, 1, timeout, retries}, true));
  }

  // Returns the head of a response.
  Bytes ask(size_t segments) {
    const Bytes request = only(send(message(sa_class, get, 1), {agent, 1, 1s}));
    return transfer(segments, get_response, field(request, at::transaction));
  }

  using Numbers = std::vector<uint64_t>;
  const mad::AgentId agent = add(serving(sa_class, {set, send_only}, RDMADEV_MAD_AGENT_RMPP));
};

TEST_F(Rmpp, EachClassHasItsHeader) {
  for (const auto [mgmt_class, size] : std::initializer_list<std::array<uint8_t, 2>>{{0x03, 56},
                                                                                     {0x30, 40},
                                                                                     {0x4f, 40},
                                                                                     {0x06, 64},
                                                                                     {0x10, 64},
                                                                                     {0x12, 64},
                                                                                     {0x2f, 24},
                                                                                     {0x50, 24},
                                                                                     {0x07, 24}}) {
    EXPECT_EQ(rdmadev_mad_header_size(mgmt_class), size);
  }
}

TEST_F(Rmpp, ASenderKeepsToTheWindowAndIgnoresOldAcks) {
  const Bytes first = start(9);
  EXPECT_EQ(numbers(take(ack(first, 1, 4))), (Numbers{2, 3, 4}));
  EXPECT_EQ(numbers(take(ack(first, 3, 6))), (Numbers{5, 6}));
  EXPECT_TRUE(take(ack(first, 1, 4)).empty());
  EXPECT_EQ(numbers(take(ack(first, 6, 100))), (Numbers{7, 8, 9}));
  EXPECT_TRUE(heard.empty());
  take(ack(first, 9, 100));
  expect_ending(0);
}

TEST_F(Rmpp, ASenderResendsFromTheFirstSegmentThatIsNotAcknowledged) {
  const Bytes first = start(9, {}, 3);
  take(ack(first, 1, 6));
  take(ack(first, 3, 6));
  EXPECT_EQ(numbers(take(ack(first, 3, 6))), Numbers{4});
  EXPECT_TRUE(take(ack(first, 3, 6)).empty());
  EXPECT_EQ(numbers(pass(2s)), (Numbers{4, 5, 6}));
}

TEST_F(Rmpp, ASenderGivesUpWhenItsRetriesAreSpent) {
  const Bytes first = start(3, 100ms, 2);
  EXPECT_EQ(only(pass(299ms)), first);
  const std::vector<Bytes> last = pass(1ms);
  expect_refusal(last, too_many_retries);
  EXPECT_EQ(field(only(last), at::method), set);
  expect_ending(ETIMEDOUT, too_many_retries);
}

TEST_F(Rmpp, ASenderAbortsOnAWrongAck) {
  const Bytes model = start(3);
  dispatcher.cancel(agent, 1, now);
  expect_refusal(pass(0s), unspecified);
  expect_ending(ECANCELED, unspecified);
  const std::pair<Bytes, Status> cases[] = {
      {ack(model, 4, 9), big_segment},
      {ack(model, 2, 9), big_segment},
      {ack(model, 1, 0), small_window},
      {with(ack(model, 1, 9), at::rmpp_status, 1), bad_status},
      {with(ack(model, 1, 9), at::rmpp_version, 2), bad_version},
      {control(model, 5), bad_type},
      {control(model, rmpp_stop, unspecified), bad_status},
      {control(model, rmpp_abort, no_resources), bad_status}};
  for (const auto& [wrong, status] : cases) {
    start(3);
    expect_refusal(take(wrong), status);
    expect_ending(ECONNABORTED, status);
  }
}

TEST_F(Rmpp, AStopOrAnAbortEndsASendAndIsNotAnswered) {
  EXPECT_TRUE(take(control(start(3), rmpp_stop, no_resources)).empty());
  expect_ending(ENOBUFS, no_resources);
  EXPECT_TRUE(take(control(start(3), rmpp_abort, too_long)).empty());
  expect_ending(ECONNABORTED, too_long);
}

TEST_F(Rmpp, AReceiverOrdersSegmentsAndDeliversOnce) {
  const Bytes whole = message(sa_class, send_only, 1, 801);
  const Bytes opening = only(take(segment(whole, 1)));
  EXPECT_EQ(field(opening, at::method), send_only | 0x80);
  EXPECT_GT(field(opening, at::window), 5);
  for (const size_t number : {5, 3, 3}) {
    EXPECT_EQ(numbers(take(segment(whole, number))), Numbers{1});
  }
  EXPECT_TRUE(take(segment(whole, 1)).empty());
  pass(10ms);
  EXPECT_EQ(numbers(take(segment(whole, 4))), Numbers{1});
  EXPECT_EQ(numbers(take(segment(whole, 2))), Numbers{5});
  // The last ACK may have been lost.
  EXPECT_EQ(numbers(take(segment(whole, 1))), Numbers{5});
  ASSERT_EQ(heard.size(), 1);
  EXPECT_TRUE(same_data(heard[0].bytes, whole));
}

TEST_F(Rmpp, AReceiverDropsSegmentsPastItsWindow) {
  const Bytes whole = transfer(100);
  const uint64_t window_last = field(only(take(segment(whole, 1))), at::window);
  take(segment(whole, window_last + 1));
  take(with(segment(whole, 2), at::segment, UINT32_MAX));
  for (size_t number = 2; number <= window_last; ++number) {
    take(segment(whole, number));
  }
  EXPECT_EQ(numbers(take(segment(whole, 2))), Numbers{window_last});
}

TEST_F(Rmpp, ASenderThatIsSlowToResendMayRunOnPastAGap) {
  const Bytes whole = transfer(100);
  const uint64_t window = field(only(take(segment(whole, 1))), at::window) - 1;
  EXPECT_EQ(field(only(take(segment(whole, 10))), at::window), 1 + window);
  pass(2s);
  const Bytes answer = take(segment(whole, 2)).at(0);
  EXPECT_EQ(field(answer, at::segment), 2);
  EXPECT_EQ(field(answer, at::window), 10 + window);
}

TEST_F(Rmpp, AReceiverAbortsOnAWrongSegment) {
  const Bytes whole = transfer(3);
  const Bytes second = segment(whole, 2);
  const Bytes last = segment(whole, 3);
  const std::pair<Bytes, Status> cases[] = {{with(second, at::segment, 0), bad_first},
                                            {with(second, at::segment, 1), bad_first},
                                            {with(second, at::rmpp_flags, 3), bad_first},
                                            {with(second, at::rmpp_status, 1), bad_status},
                                            {with(second, at::rmpp_version, 0), bad_version},
                                            {with(second, at::segment, 4), bad_length},
                                            {with(last, at::segment, 2), bad_length},
                                            {with(last, at::rmpp_flags, 1), bad_length},
                                            {with(last, at::length, 219), bad_length}};
  for (const auto& [wrong, status] : cases) {
    take(segment(whole, 1));
    expect_refusal(take(wrong), status);
    EXPECT_EQ(dispatcher.counters().reassembly_bytes, 0);
  }
  // Less than the class's header, and more than a segment.
  for (const uint64_t length : {19, 221}) {
    expect_refusal(take(with(segment(transfer(1), 1), at::length, length)), bad_length);
  }
  EXPECT_TRUE(heard.empty());
}

TEST_F(Rmpp, AResponseThatNobodyAwaitsStartsNothing) {
  const Bytes first = segment(ask(3), 1);
  EXPECT_TRUE(take(first, peer_lid + 1).empty());
  EXPECT_TRUE(take(with(first, at::low_transaction, 2)).empty());
  EXPECT_TRUE(take(with(first, at::mgmt_class, device_class)).empty());
  EXPECT_TRUE(take(with(first, at::transaction, 1)).empty());
  EXPECT_EQ(dispatcher.counters().reassembly_bytes, 0);
  EXPECT_EQ(numbers(take(first)), Numbers{1});
}

TEST_F(Rmpp, ATransferThatTakesTooLongIsAborted) {
  take(segment(transfer(3), 1));
  EXPECT_TRUE(pass(40s).empty());
  expect_refusal(pass(1ms), too_long);
  EXPECT_EQ(dispatcher.counters().reassembly_bytes, 0);
  EXPECT_TRUE(heard.empty());
}

TEST_F(Rmpp, TheLastSegmentAndTheTimeoutEndARequestOnceInEitherOrder) {
  const Bytes response = ask(2);
  take(segment(response, 1));
  wire.in.emplace_back(segment(response, 2), peer_lid);
  pass(1s);
  expect_ending(0);

  take(segment(ask(2), 1));
  expect_refusal(pass(1s), too_long);
  take(segment(response, 2));
  expect_ending(ETIMEDOUT, too_long);
}

TEST_F(Rmpp, ATwoSidedTransferTurnsRoundWithAnAckOfSegmentZero) {
  const Bytes turn = only(take(ack(start(1, 1s), 1, 1)));
  EXPECT_EQ(field(turn, at::rmpp_type), rmpp_ack);
  EXPECT_EQ(field(turn, at::method), set);
  EXPECT_EQ(field(turn, at::segment), 0);
  expect_ending(ETIMEDOUT);

  const Bytes response = transfer(9, get_response, 77);
  take(segment(transfer(1, set, 77), 1));
  take(with(ack(response, 0, 3), at::method, set));
  EXPECT_EQ(numbers(send(response, {agent}, true)), (Numbers{1, 2, 3}));
}

TEST_F(Rmpp, PastALimitOneSenderIsStoppedAndTheOthersGoOn) {
  dispatcher.limits().max_transfer = 1000;
  dispatcher.limits().max_reassembly = 2 * (1024 + 5 * 256);
  expect_refusal(take(segment(message(sa_class, send_only, 1, 1001), 1)), no_resources);
  const std::array wholes{transfer(5, send_only, 2), transfer(5, send_only, 3)};
  for (size_t number = 1; number <= 5; ++number) {
    take(segment(wholes[0], number));
    take(segment(wholes[1], number));
    if (number == 1) {
      expect_refusal(take(segment(transfer(0, send_only, 4), 1)), no_resources);
    }
  }
  EXPECT_TRUE(std::ranges::equal(heard, wholes, same_data, &Heard::bytes));
}

TEST_F(Rmpp, ASenderThatGivesNoLengthIsStoppedWhenItPassesTheLimit) {
  dispatcher.limits().max_transfer = 400;
  const auto open = [&](const Bytes& whole) { take(with(segment(whole, 1), at::length, 0)); };
  open(transfer(2));
  take(segment(transfer(2), 2));
  EXPECT_TRUE(same_data(heard.at(0).bytes, transfer(2)));

  const Bytes whole = transfer(9, send_only, 2);
  open(whole);
  take(segment(whole, 2));
  expect_refusal(take(segment(whole, 3)), no_resources);
}

TEST_F(Rmpp, AReceiverGoesOnOnceMemoryCanBeMappedAgain) {
  const Bytes whole = transfer(10'000);
  wire.maps_memory = false;
  for (size_t number = 1; number <= 10'000; ++number) {
    take(segment(whole, number));
  }
  ASSERT_FALSE(wire.in.empty());
  wire.maps_memory = true;
  // What waited comes in bursts that overrun the window, so it is sent again.
  for (wire.in.clear(), pass(1s); heard.empty();) {
    pass(10ms);
    take(segment(whole, numbers(take(segment(whole, 1))).at(0) + 1));
  }
  EXPECT_TRUE(same_data(heard[0].bytes, whole));
}

TEST_F(Rmpp, ATransferTakesOverTheBuffersOfTheOneBefore) {
  const auto peak_of_a_send = [&] {
    mad::Segments segments{dispatcher.pool()};
    for (MadBuffer buffer; segments.buffers.size() < 30'000;) {
      must(dispatcher.pool().take({&buffer, 1}));
      segments.buffers.push_back(buffer.data);
    }
    return dispatcher.counters().buffer_bytes;
  };
  const uint64_t first = peak_of_a_send();
  EXPECT_EQ(peak_of_a_send(), first);
}

TEST_F(Rmpp, TransfersCrossAHostileWireIntactForAnySeed) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random{seed};
    Bench near;
    Bench far;
    const mad::AgentId sender = near.add(serving(0, {}, RDMADEV_MAD_AGENT_RMPP));
    far.add(serving(sa_class, {send_only}, RDMADEV_MAD_AGENT_RMPP));
    const auto carry = [&](const std::vector<Bytes>& mads, Bench& to) {
      for (const Bytes& mad : mads) {
        // One in five is lost, and one in five comes twice.
        for (unsigned copies = (random() % 5 + 2) / 3; copies > 0; --copies) {
          const auto ahead = static_cast<long>(std::min<size_t>(random() % 4, to.wire.in.size()));
          to.wire.in.emplace(to.wire.in.end() - ahead, mad, peer_lid);
        }
      }
    };
    std::vector<Bytes> wholes;
    for (uint64_t id = 0; id < 3; ++id) {
      wholes.push_back(message(sa_class, send_only, id, random() % 30'000));
      carry(near.send(wholes.back(), {sender, id, {}, 10}, true), far);
    }
    while (near.heard.size() < wholes.size()) {
      carry(far.pass(5ms), near);
      carry(near.pass(5ms), far);
    }
    ASSERT_EQ(far.heard.size(), wholes.size());
    for (size_t index = 0; index < wholes.size(); ++index) {
      const Bytes& got = far.heard[index].bytes;
      EXPECT_EQ(near.heard[index].code, 0);
      EXPECT_TRUE(same_data(got, wholes.at(field(got, at::low_transaction))));
    }
  }
}

TEST_F(Rmpp, RandomHeadersEndEverySendOnceAndLeaveNothingBehind) {
  std::mt19937 random{1};
  const auto any_of = [&](std::initializer_list<uint64_t> values) {
    return values.begin()[random() % values.size()];
  };
  std::vector<uint64_t> ended;
  constexpr uint64_t rounds = 1500;
  for (uint64_t id = 0; id < rounds; ++id) {
    const Duration timeout = id % 2 * 1s;
    const Bytes first = only(send(transfer(id % 4, set, id), {agent, id, timeout}, true));
    for (int count = 0; count < 12; ++count) {
      Bytes mad = control(first, any_of({1, 1, 1, 1, 2, 2, 2, 3, 4, 5}), random() % 16 == 0);
      const uint64_t number = any_of({0, 1, 1, 1, 2, 2, 3, UINT32_MAX});
      put(mad, at::method, any_of({set, get_response}));
      put(mad, at::segment, number);
      put(mad, at::rmpp_flags, any_of({1, 1, 5}) | (number == 1 ? 2 : 0));
      put(mad, at::length, any_of({0, 3, 20, 220, 440, 660, UINT32_MAX}));
      take(mad);
    }
    pass(1min);
  }
  for (const Heard& event : heard) {
    if (event.bytes.empty() || field(event.bytes, at::method) == get_response) {
      ended.push_back(event.wr_id);
    }
  }
  EXPECT_EQ(ended.size(), rounds);
  EXPECT_EQ(std::ranges::adjacent_find(ended), ended.end());
  EXPECT_GT(dispatcher.counters().rmpp_received, 100);
  EXPECT_EQ(dispatcher.counters().reassembly_bytes, 0);
}

}  // namespace
}  // namespace rdmadev::test
