// Hosts and a target on a cable, all on one thread.
#include "test/nvmf/wire.hpp"

#include <sys/resource.h>

#include <csignal>

#include "test/support/loopback.hpp"
#include "test/support/memory_use.hpp"

namespace nvmf::test {
namespace {

using rdmadev::test::dma_bytes_in_use;
using rdmadev::test::heap_bytes_in_use;

struct Data : Wire {};
struct Connections : Wire {};
struct OnFile : Wire {};
struct Crash : Wire {};
INSTANTIATE_TEST_SUITE_P(Mlx5, OnFile, testing::Values(Rig{"emu_mlx5", Backing::file}));
INSTANTIATE_TEST_SUITE_P(, Crash,
                         testing::Values(Rig{"emu_mlx5,crash=query_qp", Backing::ram},
                                         Rig{"emu_mlx4,crash=query_qp", Backing::ram},
                                         Rig{"emu_qedr,crash=query_qp", Backing::ram}));
INSTANTIATE_TEST_SUITE_P(Mlx5, Data,
                         testing::Values(Rig{"emu_mlx5", Backing::ram},
                                         Rig{"emu_mlx5", Backing::file}));
INSTANTIATE_TEST_SUITE_P(Mlx4, Data, testing::Values(Rig{"emu_mlx4", Backing::ram}));
INSTANTIATE_TEST_SUITE_P(Qedr, Data, testing::Values(Rig{"emu_qedr", Backing::ram}));
INSTANTIATE_TEST_SUITE_P(Mlx5, Connections, testing::Values(Rig{"emu_mlx5", Backing::ram}));

TEST_P(Data, KeyedAndInCapsule) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(8);
  Bytes expected(disk_bytes);
  uint64_t first = 1;
  for (const uint32_t count : {1, 8, 9, 256, 257, 2048}) {
    const auto data = host->data().subspan(3, count * sector);
    randomize(data);
    std::ranges::copy(data, &expected[first * sector]);
    ASSERT_EQ(queue.run(write_command(first, count), data).status(), success);
    randomize(data);
    ASSERT_EQ(queue.run(read_command(first, count), data).status(), success);
    EXPECT_TRUE(same(data, std::span(expected).subspan(first * sector, data.size())));
    first += count + 1;
  }
  EXPECT_EQ(queue.remote_invalidations(), 1 + 12);

  for (const auto& [offset, count] : {std::pair(0U, 8U), std::pair(20U, 1U)}) {
    Command command = write_command(first, count);
    command.sgl = {offset, count * sector, 0, SglType::in_capsule};
    const auto capsule = capsule_of(*host, command, sizeof command + offset + count * sector);
    randomize(capsule.last(count * sector));
    std::ranges::copy(capsule.last(count * sector), &expected[first * sector]);
    queue.submit_capsule(capsule, 0);
    EXPECT_EQ(queue.wait().status(), success);
    first += count;
  }
  EXPECT_TRUE(same(contents(), expected));

  // A host that does not ask for invalidation gets none.
  queue.submit(read_command(0, 1), host->data().first(sector), 0).sgl.type = SglType::keyed;
  EXPECT_EQ(queue.wait().status(), success);
  EXPECT_EQ(queue.remote_invalidations(), 1 + 12);
  EXPECT_EQ(counter("write_commands"), 8);
}

TEST_P(Data, ABadCommandFailsAlone) {
  const auto host = connect();
  const auto other = connect(other_host_nqn);
  HostQueue& queue = host->add_queue(8);
  HostQueue& others_queue = other->add_queue(8);
  randomize(host->data());
  const auto keyed = [&](const std::function<void(Command&)>& spoil) {
    spoil(queue.submit(write_command(0, 16), host->data().first(16 * sector), 0));
    return queue.wait().status();
  };
  const auto in_capsule = [&](uint64_t offset, uint32_t length, size_t capsule_size) {
    Command command = write_command(0, 1);
    command.sgl = {offset, length, 0, SglType::in_capsule};
    queue.submit_capsule(capsule_of(*host, command, capsule_size), 0);
    return queue.wait().status();
  };
  EXPECT_EQ(keyed([](Command& c) { c.opcode = 0x55; }), 0x4001);
  EXPECT_EQ(keyed([](Command& c) { c.flags = 0; }), 0x4002);
  EXPECT_EQ(keyed([](Command& c) { c.flags |= 1; }), 0x4002);
  EXPECT_EQ(keyed([](Command& c) { c.cdw12 = 2048; }), 0x4002);
  EXPECT_EQ(keyed([](Command& c) { c.nsid = 2; }), 0x400b);
  EXPECT_EQ(keyed([](Command& c) { c.sgl.length = 15 * sector; }), 0x400f);
  EXPECT_EQ(keyed([](Command& c) { c.sgl.length = 17 * sector; }), 0x400f);
  EXPECT_EQ(keyed([](Command& c) { c.sgl.type = SglType{0x20}; }), 0x4011);
  EXPECT_EQ(keyed([](Command& c) { c.cdw10 = disk_sectors - 15; }), 0x4080);
  EXPECT_EQ(keyed([](Command& c) { c.cdw10 = c.cdw11 = UINT32_MAX; }), 0x4080);
  EXPECT_EQ(in_capsule(0, sector, 64 + sector - 1), 0x400f);
  EXPECT_EQ(in_capsule(1, sector, 64 + sector), 0x400f);
  EXPECT_EQ(in_capsule(-64ULL, sector, 64 + sector), 0x4016);
  EXPECT_EQ(in_capsule(0, sector, 63), 0x4002);
  EXPECT_TRUE(is_zero(contents()));
  EXPECT_EQ(counter("failed_commands"), 14);
  expect_service(*host, queue);
  expect_service(*other, others_queue);
}

TEST_P(OnFile, AFullDiskFailsOnlyTheWriteThatNeedsRoom) {
  const auto host = connect();
  const auto other = connect(other_host_nqn);
  HostQueue& queue = host->add_queue(8);
  HostQueue& others_queue = other->add_queue(8);
  rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit limit{1 << 20, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &limit);
  const Status beyond =
      queue.run(write_command(disk_sectors - 8, 8), host->data().first(8 * sector)).status();
  const Status within =
      others_queue.run(write_command(0, 8), other->data().first(8 * sector)).status();
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_EQ(std::pair(beyond, within), std::pair(Status{0x4081}, success));
  expect_service(*host, queue);
}

TEST_P(Data, ABrokenConnectionEndsAlone) {
  const auto other = connect(other_host_nqn);
  HostQueue& others_queue = other->add_queue(8);
  const std::function<void(Host&, HostQueue&)> faults[] = {
      [](Host& host, HostQueue& queue) { queue.submit_capsule(host.data().first(3), 0); },
      [](Host& host, HostQueue& queue) { queue.submit_capsule(host.data().first(8192), 0); },
      [](Host& host, HostQueue& queue) {
        queue.submit(write_command(0, 64), host.data().first(64 * sector), 0).sgl.key ^= 1;
      },
  };
  for (const auto& fault : faults) {
    const auto host = connect();
    HostQueue& queue = host->add_queue(8);
    randomize(host->data());
    fault(*host, queue);
    EXPECT_NE(failure_of([&] { queue.wait(); }).find("connection"), std::string::npos);
  }
  await([&] { return counter("connections") == 2 && counter("commands_in_flight") == 0; });
  EXPECT_TRUE(is_zero(contents()));
  expect_service(*other, others_queue);
}

// The commands are caught in every state: waiting, in transfer, on the disk and answered.
TEST_P(Data, DeadConnectionsGiveEverythingBack) {
  const auto other = connect(other_host_nqn);
  HostQueue& others_queue = other->add_queue(8);
  for (unsigned steps = 0; steps < 300; steps += 1 + steps / 2) {
    const auto host = connect();
    HostQueue& queue = host->add_queue(max_queue_depth);
    for (uint32_t index = 0; !queue.is_full(); ++index) {
      const uint32_t count = index % 8 == 7 ? 300 : 16;
      queue.submit(index % 2 == 0 ? read_command(index, count) : write_command(index, count),
                   host->data().first(count * sector), 0);
    }
    queue.poll();
    for (unsigned count = 0; count < steps; ++count) {
      step();
    }
  }
  expect_service(*other, others_queue);
  await([&] { return counter("connections") == 2 && counter("commands_in_flight") == 0; });
  EXPECT_EQ(counter("buffer_bytes_in_use"), 0);

  // With the target's threads stopped, every shared receive is there to take a command.
  std::vector<HostQueue*> queues = {&others_queue};
  while (queues.size() <= 16) {
    queues.push_back(&other->add_queue(max_queue_depth));
  }
  target->poll(0, now);
  for (HostQueue* queue : std::span(queues).subspan(1)) {
    while (!queue->is_full()) {
      queue->submit(read_command(0, 1), other->data().first(sector), 0);
    }
  }
  for (HostQueue* queue : std::span(queues).subspan(1)) {
    queue->poll();
  }
  await([&] { return counter("commands_in_flight") != 0; });
  for (HostQueue* queue : std::span(queues).subspan(1)) {
    drain(*queue, max_queue_depth);
  }
}

TEST_P(Data, CommandsWaitForBuffersOnALossyCable) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(24);
  rdmadev::check(rdmadev_emu_set(host_device.get(), "drop=0.002"));
  const auto data = host->data().first(258 * sector);
  randomize(data);
  for (uint32_t index = 0; index < 24; ++index) {
    queue.submit(write_command(index * 258, 258), data, 0);
  }
  drain(queue, 24);
  const Bytes disk = contents();
  for (uint32_t index = 0; index < 24; ++index) {
    EXPECT_TRUE(same(std::span(disk).subspan(index * data.size(), data.size()), data)) << index;
  }
}

TEST_P(Data, AHostThatDiesInAWriteLeavesItWholeOrUndone) {
  Bytes before = contents();
  unsigned undone = 0;
  for (unsigned steps = 1; steps < 400; steps *= 2) {
    auto host = connect();
    HostQueue& queue = host->add_queue(2);
    const auto data = host->data().first(max_transfer);
    randomize(data);
    Bytes after = before;
    std::ranges::copy(data, after.begin());
    rdmadev::check(rdmadev_emu_set(host_device.get(), "corrupt=0.05"));
    queue.submit(write_command(0, max_transfer / sector), data, 0);
    queue.poll();
    for (unsigned count = 0; count < steps; ++count) {
      step();
    }
    rdmadev::check(rdmadev_emu_set(host_device.get(), "corrupt=0"));
    host.reset();
    await_nothing_held();
    const Bytes found = contents();
    undone += same(found, before) ? 1 : 0;
    ASSERT_TRUE(same(found, before) || same(found, after)) << "after " << steps << " steps";
    before = found;
  }
  EXPECT_GT(undone, 0);
}

// On a lossy cable the reads are sent again and again, while the writes change their blocks.
TEST_P(Data, ReadsBesideWritesSeeWholeBlocks) {
  constexpr uint32_t sectors = 8, length = sectors * sector, commands = 32;
  const auto host = connect();
  HostQueue& queue = host->add_queue(commands);
  queue.set_in_capsule_limit(host->in_capsule_limit());
  const auto data_of = [&](uint32_t index) { return host->data().subspan(index * length, length); };
  rdmadev::check(rdmadev_emu_set(target_device.get(), "drop=0.05"));
  for (uint32_t index = 0; index < commands; ++index) {
    std::ranges::fill(data_of(index), static_cast<std::byte>(index));
    queue.submit(index % 2 == 0 ? write_command(0, sectors) : read_command(0, sectors),
                 data_of(index), 0);
  }
  drain(queue, commands);
  EXPECT_EQ(queue.remote_invalidations(), 1 + commands / 2) << "the writes are in their capsules";
  for (uint32_t index = 1; index < commands; index += 2) {
    EXPECT_TRUE(same(data_of(index), data_of(index - 1))) << index;
  }
  EXPECT_TRUE(same(std::span<const std::byte>(contents()).first(length), data_of(commands - 2)));
}

TEST_P(Data, DataInACapsuleSurviveWhileItsCommandWaits) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(64);
  for (unsigned count = 0; count < 16; ++count) {
    queue.submit(read_command(4096, 257), host->data().last(257 * sector), 0);
  }
  Bytes expected(disk_bytes);
  for (uint32_t block = 0; !queue.is_full(); ++block) {
    Command command = write_command(block, 1);
    command.sgl = {0, sector, 0, SglType::in_capsule};
    const auto capsule = host->data().subspan(block * page_size, sizeof command + sector);
    randomize(capsule);
    std::memcpy(capsule.data(), &command, sizeof command);
    std::ranges::copy(capsule.last(sector), &expected[block * sector]);
    queue.submit_capsule(capsule, 0);
  }
  drain(queue, 64);
  EXPECT_TRUE(same(contents(), expected));
}

TEST_P(Data, StopsUnderLoad) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(64);
  while (!queue.is_full()) {
    queue.submit(write_command(0, 256), host->data().first(256 * sector), 0);
  }
  await([&] { return !queue.poll().empty(); });
  ASSERT_GT(counter("commands_in_flight"), 0);
  target->stop();
  const Time asked = now;
  await([&] { return target->has_stopped(); });
  EXPECT_LT(now - asked, 4s) << "it waited for a timeout";
  await_nothing_held();
  target->finish();
  EXPECT_NE(failure_of([&] { connect(); }).find("no target listens"), std::string::npos);
}

TEST_P(Crash, OfItsDeviceStopsABusyTarget) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(64);
  while (!queue.is_full()) {
    queue.submit(write_command(0, 256), host->data().first(256 * sector), 0);
  }
  await([&] { return !queue.poll().empty(); });
  const rdmadev::test::Loopback trigger{target_device.get()};
  rdmadev_qp_attr attr{.size = sizeof attr};
  ASSERT_EQ(rdmadev_query_qp(trigger.qp, &attr), -EIO);
  await([&] { return target->has_stopped(); });
  EXPECT_NE(failure_of([&] { target->finish(); }).find("has failed"), std::string::npos);
}

TEST_P(Connections, NoKeyReachesTheTargetsMemory) {
  // A region with the rights of the target's own, whose keys the test cannot see.
  const Buffer targets(target->pd(), sector);
  const Buffer own(host_pd.get(), sector);
  const rdmadev_sge element = own.element(own.bytes().data(), sizeof(uint64_t));
  for (const uint8_t opcode :
       {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ, RDMADEV_WR_ATOMIC_FETCH_AND_ADD}) {
    const auto host = connect();
    HostQueue& queue = host->add_queue(8);
    randomize(own.bytes());
    const Bytes before(own.bytes().begin(), own.bytes().end());
    const rdmadev_send_wr request{
        .sg_list = &element,
        .num_sge = 1,
        .opcode = opcode,
        .wr = {.atomic = {reinterpret_cast<uintptr_t>(targets.bytes().data()), targets.key(), 1}}};
    ASSERT_EQ(rdmadev_post_send(queue.qp(), &request, 1), 1);
    EXPECT_NE(failure_of([&] { queue.run(flush_command); }).find("has failed"), std::string::npos);
    EXPECT_TRUE(same(own.bytes(), before));
    EXPECT_TRUE(is_zero(targets.bytes()));
  }
}

TEST_P(Connections, EachThreadServesItsOwnQueue) {
  const auto host = connect();
  const std::array queues{&host->add_queue(2), &host->add_queue(2)};
  for (HostQueue* queue : queues) {
    queue->submit(read_command(0, 1), host->data().first(sector), 0);
    queue->poll();
  }
  for (unsigned thread = 0; thread < threads; ++thread) {
    for (int turn = 0; turn < 1000; ++turn) {
      rdmadev_progress(host_device.get());
      target->poll(thread, now);
    }
    EXPECT_EQ(counter("read_commands"), thread + 1);
  }
}

TEST_P(Connections, Refusals) {
  EXPECT_NE(failure_of([&] { connect("nqn.stranger"); }).find("not allowed"), std::string::npos);
  const Route way = route();
  const Buffer memory(host_pd.get(), page_size);
  const auto refusal = [&](QueueRequest request) {
    const std::string text = failure_of([&] { HostQueue(way, memory, page_size, request); });
    return text.substr(text.find(':') + 2);
  };
  EXPECT_EQ(refusal({1, 0, 32, 31}), "invalid format");
  EXPECT_EQ(refusal({0, 129, 32, 31}), "invalid queue id");
  EXPECT_EQ(refusal({0, 1, 32, 128}), "invalid send size");
  EXPECT_EQ(refusal({0, 1, 0, 31}), "invalid receive size");
  await_nothing_held();
  EXPECT_EQ(counter("refused_connections"), 4);
}

TEST_P(Connections, KeepAliveCleansUpAfterAVanishedHost) {
  const auto host = connect(host_nqn, 3'600'000);
  host->add_queue(8);
  now += 59min;
  ASSERT_EQ(host->admin().run({.opcode = nvme_admin_keep_alive}).status(), success);
  rdmadev::check(rdmadev_emu_set(host_device.get(), "drop=1"));
  now += 59min;
  step();
  EXPECT_EQ(counter("controllers"), 1);
  now += 2min;
  await_nothing_held();
  EXPECT_EQ(counter("keep_alive_timeouts"), 1);
}

TEST_P(Connections, ReceiveMemoryDoesNotGrow) {
  const uint64_t receive_bytes = counter("receive_bytes");
  const auto host = connect();
  const size_t before = dma_bytes_in_use();
  // More commands at once than there are receives.
  std::vector<HostQueue*> queues(24);
  std::ranges::generate(queues, [&] { return &host->add_queue(max_queue_depth); });
  // Both ends' rings are in here, and come to far less than a queue's worth of capsules.
  EXPECT_LT((dma_bytes_in_use() - before) / queues.size(), max_queue_depth * max_in_capsule / 2);
  EXPECT_EQ(counter("receive_bytes"), receive_bytes);
  for (HostQueue* queue : queues) {
    while (!queue->is_full()) {
      queue->submit(flush_command, {}, 0);
    }
    queue->poll();
  }
  for (HostQueue* queue : queues) {
    drain(*queue, max_queue_depth);
  }
}

TEST_P(Connections, AThousandLeakNothing) {
  const auto cycle = [&](unsigned times) {
    for (unsigned count = 0; count < times; ++count) {
      const auto host = connect(host_nqn, 0, sector);
      ASSERT_EQ(host->add_queue(2).run(read_command(0, 1), host->data()).status(), success);
    }
    await_nothing_held();
    // The connection manager remembers each connection for twice its timeout.
    await([end = Clock::now() + 2500ms] { return Clock::now() > end; });
  };
  cycle(1400);  // enough to fill the quarantine of I/O addresses
  const auto before = std::pair(dma_bytes_in_use(), heap_bytes_in_use());
  cycle(1000);
  EXPECT_EQ(counter("accepted_connections"), 4800);
  EXPECT_EQ(dma_bytes_in_use(), before.first);
  // Hash tables keep their buckets, which is less than one allocation for each connection.
  EXPECT_LT(heap_bytes_in_use(), before.second + 2000 * 32);
}

}  // namespace
}  // namespace nvmf::test
