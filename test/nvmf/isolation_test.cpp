// What goes wrong in one namespace stays there.
#include <list>
#include <thread>

#include "test/nvmf/wire.hpp"

namespace nvmf::test {
namespace {

// Twelve stalled disks, beside a healthy file and RAM. A second subsystem has another healthy file.
class StalledDisks : public Wire {
 protected:
  static constexpr const char* second_nqn = "nqn.2026-01.com.example:second";
  static constexpr uint32_t healthy_file = 1, healthy_ram = 2, first_stalled = 3, stalled = 12;

  StalledDisks() {
    std::vector<NamespaceConfig> spaces{{.nsid = healthy_file, .file = file.path()},
                                        {.nsid = healthy_ram, .ram_bytes = disk_bytes}};
    for (uint32_t nsid = first_stalled; nsid < first_stalled + stalled; ++nsid) {
      spaces.push_back({.nsid = nsid, .file = files.emplace_back(Backing::file).path()});
    }
    const NamespaceConfig second{.file = files.emplace_back(Backing::file).path()};
    target.emplace(target_device.get(), TargetConfig{{{disk_nqn, {host_nqn}, spaces},
                                                      {second_nqn, {host_nqn}, {second}}}});
    threads = 1;
    for (uint32_t nsid = first_stalled; nsid < first_stalled + stalled; ++nsid) {
      stalls.emplace_back(*target->subsystems().find(disk_nqn)->find(nsid));
    }
  }

  // Fills 16 queues but for one command each, which is twice as many as there are receives.
  HostQueue& flood(Host& host) {
    constexpr uint32_t sizes[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 16, 16, 2048};
    HostQueue* queue = nullptr;
    for (const uint32_t count : sizes) {
      queue = &host.add_queue(max_queue_depth);
      for (uint32_t index = 0; index < max_queue_depth - 1; ++index) {
        queue->submit(block_command(nvme_cmd_read, first_stalled + index % stalled, 0, count),
                      host.data().first(count * sector), 0);
      }
      queue->poll();
    }
    await(
        [&] { return counter("commands_in_flight") == std::size(sizes) * (max_queue_depth - 1); });
    return *queue;
  }

  static void expect_all_sizes(Host& host, HostQueue& queue, uint32_t nsid) {
    for (const uint32_t count : {1, 16, 2048}) {
      const auto written = host.data().first(count * sector);
      const auto read = host.data().last(count * sector);
      randomize(written);
      EXPECT_EQ(queue.run(block_command(nvme_cmd_write, nsid, 0, count), written).status(),
                success);
      EXPECT_EQ(queue.run(block_command(nvme_cmd_read, nsid, 0, count), read).status(), success);
      EXPECT_TRUE(same(read, written));
    }
    EXPECT_EQ(queue.run({.opcode = nvme_cmd_flush, .nsid = nsid}).status(), success);
  }

  std::list<ScratchFile> files;
  std::list<Stall> stalls;
};

INSTANTIATE_TEST_SUITE_P(Mlx5, StalledDisks, testing::Values(Rig{"emu_mlx5", Backing::file}));

TEST_P(StalledDisks, HoldUpNoOtherNamespace) {
  auto host = connect();
  HostQueue& flooded = flood(*host);
  expect_all_sizes(*host, flooded, healthy_file);
  expect_all_sizes(*host, flooded, healthy_ram);
  {
    Host second(route(), {second_nqn, host_nqn, 0, 2 * max_transfer, max_transfer});
    expect_all_sizes(second, second.add_queue(2), 1);
  }

  // As Linux does when the stalled commands time out.
  host.reset();
  host = connect();
  expect_all_sizes(*host, host->add_queue(2), healthy_file);

  host.reset();
  stalls.clear();
  await_nothing_held();
}

TEST(BufferPools, EveryShareGetsABufferThoughTheOthersKeepAllThatTheyCan) {
  constexpr uint32_t shares = 12;
  const rdmadev::Device device = rdmadev::open("emu_mlx5");
  const rdmadev::Pd pd = rdmadev::alloc_pd(device.get());
  BufferPools pools(pd.get(), {8, 8, 8});
  Shares reserves(std::array{pd.get()}, std::vector(shares, max_transfer));
  for (const uint32_t size : BufferPools::buffer_sizes) {
    std::vector<BufferPools::Lease> leases;
    std::vector<unsigned> taken(shares);
    std::set<const std::byte*> buffers;
    for (uint32_t share = 0; share < shares; ++share) {
      for (BufferPools::Lease lease;
           (lease = pools.take(reserves[share].buffers, size)).data != nullptr;) {
        leases.push_back(lease);
        buffers.insert(lease.data);
        ++taken[share];
      }
    }
    EXPECT_EQ(taken, (std::vector<unsigned>{5, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1}));
    EXPECT_EQ(buffers.size(), leases.size());
    for (const BufferPools::Lease& lease : leases) {
      pools.give_back(lease);
    }
  }
}

TEST(RamDisk, ThreadsSeeEachBlockWhole) {
  constexpr size_t size = 4 * page_size;
  RamDisk disk(size);
  std::atomic<unsigned> torn = 0;
  const auto work = [&](std::byte value) {
    const Bytes written(size, value);
    Bytes read(size);
    for (unsigned round = 0; round < 50'000; ++round) {
      EXPECT_TRUE(disk.write(0, written.data(), size));
      if (const std::byte* pinned = round % 2 == 0 ? disk.pin(0, size) : nullptr) {
        std::memcpy(read.data(), pinned, size);
        disk.unpin(pinned, size);
      } else {
        disk.read(0, read.data(), size);
      }
      for (size_t at = 0; at < size; at += page_size) {
        torn += std::memcmp(&read[at], &read[at + 1], page_size - 1) != 0 ? 1 : 0;
      }
    }
  };
  std::thread other(work, std::byte{1});
  work(std::byte{2});
  other.join();
  EXPECT_EQ(torn, 0);
  EXPECT_NE(disk.pin(0, size), nullptr) << "a shadow was left behind";
}

TEST(RamDisk, APinnedPageKeepsItsBytesWhileWritesGoOn) {
  constexpr size_t size = 2 * page_size + sector;
  RamDisk disk(size);
  Bytes before(size);
  randomize(before);
  ASSERT_TRUE(disk.write(0, before.data(), size));
  const std::byte* first = disk.pin(page_size, page_size + sector);
  const std::byte* second = disk.pin(2 * page_size, sector);

  Bytes after = before;
  randomize(std::span(after).subspan(sector, page_size));
  std::ranges::fill(std::span(after).last(sector), std::byte{});
  ASSERT_TRUE(disk.write(sector, &after[sector], page_size));
  ASSERT_TRUE(disk.zero(size - sector, sector));
  Bytes read(size);
  disk.read(0, read.data(), size);
  EXPECT_TRUE(same(read, after));
  EXPECT_TRUE(same({first, page_size + sector}, std::span(before).subspan(page_size)));
  EXPECT_EQ(disk.pin(0, size), nullptr);

  disk.unpin(first, page_size + sector);
  EXPECT_TRUE(same({second, sector}, std::span(before).last(sector)));
  disk.unpin(second, sector);
  EXPECT_TRUE(same(disk.bytes(), after));
  EXPECT_EQ(disk.pin(0, size), disk.bytes().data());
}

}  // namespace
}  // namespace nvmf::test
