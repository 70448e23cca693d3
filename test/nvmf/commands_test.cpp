// Commands with no transport, and a clock that the test moves.
#include <sys/resource.h>

#include <csignal>

#include "test/nvmf/simulation.hpp"

namespace nvmf::test {
namespace {

struct Fabrics : Simulation {};
struct AnyDisk : Simulation {};
struct FileDisk : Simulation {};
struct CachedDisk : Simulation {};
INSTANTIATE_TEST_SUITE_P(, Fabrics, testing::Values(Backing::ram));
INSTANTIATE_TEST_SUITE_P(, AnyDisk, testing::Values(Backing::ram, Backing::file, Backing::tmpfs));
INSTANTIATE_TEST_SUITE_P(, FileDisk, testing::Values(Backing::file, Backing::tmpfs));
INSTANTIATE_TEST_SUITE_P(, CachedDisk, testing::Values(Backing::tmpfs));

TEST_P(Fabrics, ConnectNamesTheFieldThatIsWrong) {
  const auto fault = [&](uint16_t queue, const ConnectWish& wish, uint32_t size = 31) {
    const Completion answer = connect(*make_queue(queue), wish, 0, size);
    EXPECT_EQ(answer.status(), 0x4182);
    return answer.result;
  };
  EXPECT_EQ(fault(0, {.nqn = "nqn.absent"}), 0x10100);
  EXPECT_EQ(fault(0, {.nqn = std::string(256, 'n')}), 0x10100);
  EXPECT_EQ(fault(0, {.host = "two\nlines"}), 0x10200);
  EXPECT_EQ(fault(0, {.controller = 1}), 0x10010);
  EXPECT_EQ(fault(0, {.queue_id = 1}), 42);
  EXPECT_EQ(fault(0, {}, 32), 44);
  EXPECT_EQ(fault(2, {2, 77}), 0x10010);
  EXPECT_EQ(fault(2, {.queue_id = 2, .controller = 1, .host = other_host_nqn}), 0x10010);
  EXPECT_EQ(connect(*make_queue(0), {}, 1).status(), 0x4180);
  EXPECT_EQ(connect(*make_queue(0), {.host = "nqn.stranger"}).status(), 0x4184);
  EXPECT_EQ(connect(*make_queue(1), {1, 1}).status(), out_of_sequence);
  EXPECT_EQ(connect(*admin, {}).status(), out_of_sequence);
  EXPECT_EQ(counters.controllers, 1);
}

TEST_P(Fabrics, AHostNeedsPermissionAndTheLogNamesTheRemedy) {
  Subsystem& subsystem = *subsystems.find(disk_nqn);
  const auto status_for = [&](const char* host, std::string_view nqn = disk_nqn) {
    log.clear();
    return connect(*make_queue(0), {.nqn = std::string(nqn), .host = host}).status();
  };
  EXPECT_EQ(status_for(""), 0x4184);
  subsystem.allowed_hosts.clear();
  EXPECT_EQ(status_for(host_nqn), 0x4184);
  EXPECT_NE(log.find(host_nqn), log.npos);
  EXPECT_NE(log.find("allow_any_host = yes"), log.npos);
  EXPECT_EQ(status_for("", discovery_nqn), success);
  EXPECT_NE(log.find("allow_any_host = yes"), log.npos);

  subsystem.allows_any_host = true;
  EXPECT_EQ(status_for("nqn.stranger"), success);
  const auto nameless = make_queue(0);
  const auto id = static_cast<uint16_t>(connect(*nameless, {.host = ""}).result);
  EXPECT_EQ(configure(*nameless, enabled), success);
  EXPECT_EQ(connect(*make_queue(1), {.queue_id = 1, .controller = id, .host = ""}).status(),
            success);
}

TEST_P(Fabrics, CommandsWaitUntilTheHostHasCheckedTheirNamespace) {
  using enum Queue::HostCheck;
  const Namespace& unscanned = *subsystems.find(disk_nqn)->find(3);
  const auto identify = [&](uint32_t page) {
    fetch<nvme_id_ns>({.opcode = nvme_admin_identify, .nsid = 1, .cdw10 = page});
  };
  // A host that does not follow namespaces.
  EXPECT_EQ(io->host_check(space(), now), pending);
  EXPECT_EQ(io->host_check(space(), now + 1s), confirmed);
  run(*admin, set_feature_command(NVME_FEAT_FID_ASYNC_EVENT, 0));
  EXPECT_EQ(io->host_check(unscanned, now), confirmed);

  // As Linux and SPDK accept a namespace.
  for (const uint32_t last_page : {NVME_IDENTIFY_CNS_NS, NVME_IDENTIFY_CNS_NS_DESC_LIST}) {
    std::tie(admin, io) = associate();
    run(*admin, set_feature_command(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA));
    EXPECT_EQ(io->host_check(unscanned, now), pending);
    identify(NVME_IDENTIFY_CNS_NS_DESC_LIST);
    identify(NVME_IDENTIFY_CNS_NS);
    EXPECT_EQ(io->host_check(space(), now + 999ms), pending);
    EXPECT_EQ(io->host_check(space(), now + 1s), unconfirmed);
    identify(last_page);
    EXPECT_EQ(io->host_check(space(), now), confirmed);
    EXPECT_EQ(io->host_check(unscanned, now + 9s), pending);
    EXPECT_EQ(io->host_check(unscanned, now + 10s), unconfirmed);
    io.reset();
  }
}

TEST_P(Fabrics, CommandsWaitForConnectAndEnable) {
  const auto queue = make_queue(0);
  const Command keep_alive{.opcode = nvme_admin_keep_alive};
  EXPECT_EQ(run(*make_queue(1), flush_command).status(), out_of_sequence);
  EXPECT_EQ(configure(*queue, enabled), out_of_sequence);
  const auto id = static_cast<uint16_t>(connect(*queue, {}).result);
  EXPECT_EQ(run(*queue, keep_alive).status(), out_of_sequence);
  EXPECT_EQ(connect(*make_queue(1), {1, id}).status(), out_of_sequence);
  EXPECT_EQ(state_of(*queue), 0);
  EXPECT_EQ(configure(*queue, enabled), success);
  EXPECT_EQ(state_of(*queue), 1);
  EXPECT_EQ(run(*queue, keep_alive).status(), success);
}

TEST_P(Fabrics, TimersEndSilentQueues) {
  const auto unconnected = make_queue(0);
  EXPECT_FALSE(admin->check(now + 35s)) << "the host may still be connecting its queues";
  now += 4s;
  run(*admin, {.opcode = nvme_admin_keep_alive});
  EXPECT_FALSE(admin->check(now + 5s));
  EXPECT_FALSE(io->check(now + 1h));
  EXPECT_FALSE(unconnected->check(now + 26s));
  EXPECT_TRUE(unconnected->check(now + 27s));
  ASSERT_TRUE(admin->check(now + 5001ms));
  admin->end("");
  EXPECT_TRUE(io->check(now));
  EXPECT_EQ(run_io(flush_command), NVME_SC_ABORT_QUEUE);
  EXPECT_EQ(counters.keep_alive_timeouts, 1);
  EXPECT_EQ(counters.controllers, 0);
}

// Or an old write could land on top of a newer one.
TEST_P(Fabrics, AHostThatReturnsWaitsForItsOldQueues) {
  admin.reset();
  const auto returned = make_queue(0);
  const auto other = make_queue(0);
  const auto id = static_cast<uint16_t>(connect(*returned, {}).result);
  connect(*other, {.host = other_host_nqn});
  configure(*returned, enabled);
  configure(*other, enabled);
  EXPECT_EQ(state_of(*other), 1);
  EXPECT_EQ(state_of(*returned), 0);
  EXPECT_EQ(connect(*make_queue(1), {1, id}).status(), out_of_sequence);
  io.reset();
  EXPECT_EQ(state_of(*returned), 1);
}

TEST_P(Fabrics, AResetEndsTheIoQueues) {
  configure(*admin, 0);
  EXPECT_TRUE(io->check(now));
  EXPECT_EQ(state_of(*admin), 1);
  io.reset();
  EXPECT_EQ(state_of(*admin), 0);
}

TEST_P(Fabrics, Features) {
  const auto get = [&](uint32_t feature) {
    return run(*admin, {.opcode = nvme_admin_get_features, .cdw10 = feature});
  };
  const auto set = [&](uint32_t feature, uint32_t value) {
    return run(*admin, set_feature_command(feature, value));
  };
  EXPECT_EQ(set(NVME_FEAT_FID_NUM_QUEUES, 0x10001).status(), out_of_sequence);
  io.reset();
  EXPECT_EQ(set(NVME_FEAT_FID_NUM_QUEUES, 0xffffffff).status(), invalid_field);
  EXPECT_EQ(set(NVME_FEAT_FID_NUM_QUEUES, 0x03ff03ff).result, 0x7f007f);
  EXPECT_EQ(set(NVME_FEAT_FID_NUM_QUEUES, 0x10001).result, 0x10001);
  EXPECT_EQ(connect(*make_queue(3), {3, 1}).result, 42);
  EXPECT_EQ(set(NVME_FEAT_FID_KATO, 900).status(), success);
  EXPECT_EQ(get(NVME_FEAT_FID_KATO).result, 900);
  EXPECT_EQ(get(NVME_FEAT_FID_KATO | 1 << 8).result, keep_alive_ms);
  EXPECT_TRUE(admin->check(now + 1s));
  EXPECT_EQ(set(NVME_FEAT_FID_KATO | 1U << 31, 900).status(), 0x410d);
  EXPECT_EQ(set(NVME_FEAT_FID_POWER_MGMT, 1).status(), 0x410e);
  EXPECT_EQ(get(NVME_FEAT_FID_AUTO_PST).status(), invalid_field);
}

TEST_P(Fabrics, EveryMandatoryFeatureAnswersAndTakesItsOwnValue) {
  io.reset();
  for (const uint32_t feature : {1, 2, 4, 5, 6, 7, 10, 11, 15}) {
    const Completion answer = run(*admin, {.opcode = nvme_admin_get_features, .cdw10 = feature});
    EXPECT_EQ(answer.status(), success) << feature;
    EXPECT_EQ(run(*admin, set_feature_command(feature, answer.result)).status(), success)
        << feature;
  }
}

TEST_P(Fabrics, TemperatureThresholds) {
  constexpr uint32_t under = 1 << 20, all_sensors = 0xf << 16, first_sensor = 1 << 16;
  const auto get = [&](uint32_t selection) {
    return run(*admin, {.opcode = nvme_admin_get_features, .cdw10 = 4, .cdw11 = selection});
  };
  EXPECT_EQ(get(0).result, fetch<nvme_id_ctrl>({.opcode = nvme_admin_identify, .cdw10 = 1}).wctemp);
  EXPECT_EQ(run(*admin, set_feature_command(4, all_sensors | under | 270)).status(), success);
  EXPECT_EQ(std::pair(get(0).result, get(under).result), std::pair(343UL, 270UL));
  EXPECT_EQ(get(first_sensor).status(), invalid_field);
  EXPECT_EQ(get(all_sensors).status(), invalid_field);
}

TEST_P(Fabrics, LogsShowUsageAndErrors) {
  Bytes data(8 * sector);
  run_io(write_command(0, 8), data);
  run_io(read_command(disk_sectors, 8), data);
  const auto health = fetch<nvme_smart_log>(log_command(NVME_LOG_LID_SMART, 512));
  EXPECT_EQ(health.host_writes[0], 1);
  EXPECT_EQ(health.host_reads[0], 0);
  EXPECT_EQ(health.data_units_written[0], 1);
  const auto error = fetch<nvme_error_log_page>(log_command(NVME_LOG_LID_ERROR, 64));
  EXPECT_EQ(std::tuple(error.error_count, error.sqid, error.status_field, error.lba),
            std::tuple(1, 1, 0x4080 << 1, disk_sectors));
  EXPECT_EQ(run(*admin, log_command(0x7f, 4096), data).status(), 0x4109);
  EXPECT_EQ(run(*admin, log_command(NVME_LOG_LID_SMART, 4096, 516), data).status(), invalid_field);
}

TEST_P(Fabrics, DiscoveryShowsAHostOnlyWhatItMayUse) {
  for (const auto& [host, entries] : {std::pair(host_nqn, 1), std::pair("nqn.stranger", 0)}) {
    admin = make_queue(0);
    connect(*admin, {.nqn = std::string(discovery_nqn), .host = host});
    configure(*admin, enabled);
    EXPECT_EQ(fetch<nvmf_discovery_log>(log_command(NVME_LOG_LID_DISCOVER, 1024)).numrec, entries);
    const auto entry = fetch<nvmf_disc_log_entry>(log_command(NVME_LOG_LID_DISCOVER, 1024, 1024));
    EXPECT_EQ(text_of(entry.subnqn), entries == 1 ? disk_nqn : "");
  }
}

TEST_P(AnyDisk, ZeroesAndDeallocatesExactlyItsBlocks) {
  Bytes expected = fill_disk();
  const auto zeroed = [&](uint64_t first, uint64_t count) {
    std::memset(&expected[first * sector], 0, count * sector);
  };
  EXPECT_EQ(run_io(block_command(nvme_cmd_write_zeroes, 1, 3, 2500)), success);
  zeroed(3, 2500);
  EXPECT_EQ(run_io(with(block_command(nvme_cmd_write_zeroes, 1, 3001, 70), NVME_IO_DEAC)), success);
  zeroed(3001, 70);

  nvme_dsm_range ranges[] = {{0, 1500, 4000}, {0, 0, 9}, {0, 2, disk_sectors - 1}};
  const auto range_bytes = std::as_writable_bytes(std::span(ranges));
  EXPECT_EQ(run_io(deallocate_command(3), range_bytes), 0x4080);
  EXPECT_TRUE(same(contents(), expected));
  ranges[2].nlb = 1;
  EXPECT_EQ(run_io(deallocate_command(3), range_bytes), success);
  zeroed(4000, 1500);
  zeroed(disk_sectors - 1, 1);
  EXPECT_TRUE(same(contents(), expected));
}

TEST_P(AnyDisk, DeallocateTakesALongerSglAndUsesOnlyItsRanges) {
  Bytes expected = fill_disk();
  std::vector<nvme_dsm_range> ranges(256, {0, 8, 0});
  const auto bytes = std::as_writable_bytes(std::span(ranges));
  for (const SglType type : {SglType::keyed_invalidate, SglType::in_capsule}) {
    ranges[0].slba += 64;
    ranges[1].slba += 1024;
    Command command = deallocate_command(2);
    command.sgl = {.length = 31, .type = type};
    EXPECT_EQ(run_as_is(*io, command, bytes, sizeof command + 4096).status(), 0x400f);
    command.sgl.length = 4096;
    EXPECT_EQ(run_as_is(*io, command, bytes, sizeof command + 4096).status(), success);
    std::memset(&expected[ranges[0].slba * sector], 0, 8 * sector);
    std::memset(&expected[ranges[1].slba * sector], 0, 8 * sector);
    EXPECT_TRUE(same(contents(), expected));
  }
}

// Fields are mostly near a valid value, so that commands get past the first checks.
TEST_P(AnyDisk, RandomCommandsChangeOnlyWhatTheySay) {
  Bytes expected = fill_disk();
  Bytes data(max_transfer);
  std::mt19937_64 random(1);
  const auto pick = [&](std::initializer_list<uint64_t> usual) {
    return random() % 16 == 0 ? random() : std::data(usual)[random() % usual.size()];
  };
  unsigned writes = 0;
  for (unsigned round = 0; round < 4000; ++round) {
    const uint32_t count = pick({1, 2, 8, 9, 4096});
    Command command = block_command(
        static_cast<nvme_io_opcode>(pick({0, 1, 1, 1, 2, 2, 8, 9, 0x7f}) & 0x7f),
        pick({1, 1, 1, 1, 1, 1, 0, 2, 3, NVME_NSID_ALL}),
        pick({0, random() % disk_sectors, disk_sectors - count, disk_sectors - 1, -1ULL}), count);
    command.flags = pick({command_uses_sgl});
    command.sgl = {pick({0, 0, 7, 4096}), pick({count * sector, count * sector, 0}) & 0xffffff, 0,
                   static_cast<SglType>(pick({0x01, 0x40, 0x4f}))};
    randomize(std::span(data).first(8192));
    const uint32_t capsule = pick({64, 64 + 4096, 64 + 4096, 64 + 512}) % (64 + 4097);
    if (run_as_is(*io, command, data, capsule).status() != success || command.nsid != 1) {
      continue;
    }
    const size_t length = size_t{command.block_count()} * sector;
    const auto blocks = [&] {
      return std::span(expected).subspan(command.first_block() * sector, length);
    };
    if (command.opcode == nvme_cmd_write) {
      const size_t offset = command.sgl.type == SglType::in_capsule ? command.sgl.address : 0;
      std::memcpy(blocks().data(), &data[offset], length);
      ++writes;
    } else if (command.opcode == nvme_cmd_write_zeroes) {
      std::memset(blocks().data(), 0, length);
    } else if (command.opcode == nvme_cmd_read) {
      ASSERT_TRUE(same(blocks(), std::span(data).first(length))) << "in round " << round;
    }
  }
  EXPECT_GT(writes, 50);
  EXPECT_TRUE(same(contents(), expected));
  EXPECT_TRUE(is_zero(subsystems.find(disk_nqn)->find(3)->ram().bytes()));
}

TEST_P(Fabrics, RandomAdminCommandsStayInTheirBuffers) {
  Bytes data(max_transfer);
  std::mt19937_64 random(2);
  const auto pick = [&](std::initializer_list<uint32_t> usual) -> uint32_t {
    return random() % 12 == 0 ? random() : std::data(usual)[random() % usual.size()];
  };
  unsigned successes = 0;
  for (unsigned round = 0; round < 20000; ++round) {
    const uint32_t length = pick({0, 0, 4, 16, 512, 1024, 4096, 4096, 8192}) % max_transfer;
    const Command command{
        .opcode = static_cast<uint8_t>(pick({2, 6, 8, 9, 10, 12, 0x18, 0x7f})),
        .nsid = pick({0, 1, 2, 3, 4, NVME_NSID_ALL}),
        .sgl = {.length = length, .type = SglType::keyed},
        .cdw10 = (length / 4 - 1) << 16 | pick({0, 1, 2, 3, 4, 5, 6, 7, 15, 0x81}),
        .cdw11 = pick({0, 0, 1, NVME_REG_CC, NVME_REG_CSTS}),
        .cdw12 = pick({0, 0, 4, 512, 4096, enabled}),
        .cdw13 = pick({0})};
    successes += run_as_is(*admin, command, data).status() == success ? 1 : 0;
    configure(*admin, enabled);
  }
  EXPECT_GT(successes, 1000);
  EXPECT_TRUE(is_zero(contents()));
}

TEST_P(FileDisk, AShortWriteGoesOnUntilTheDiskIsFull) {
  Bytes data(64 << 10);
  randomize(data);
  rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit limit{(1 << 20) + 8192, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &limit);
  const Status status = run_io(write_command((1 << 20) / sector, data.size() / sector), data);
  setrlimit(RLIMIT_FSIZE, &before);

  EXPECT_EQ(status, 0x4081);
  Bytes expected(disk_bytes);
  std::memcpy(&expected[1 << 20], data.data(), 8192);
  EXPECT_TRUE(same(contents(), expected));
  EXPECT_EQ(run_io(flush_command), success);
}

TEST_P(FileDisk, AShortReadIsAnError) {
  Bytes data(8192);
  std::filesystem::resize_file(file.path(), 4096);
  EXPECT_EQ(run_io(read_command(0, 16), data), 0x4281);
  EXPECT_EQ(run_io(read_command(0, 8), std::span(data).first(4096)), success);
  EXPECT_EQ(counters.usage.media_errors, 1);
}

TEST_P(FileDisk, WhatWasCutOffFailsUntilTheNewSizeIsTakenUp) {
  const Bytes before = fill_disk();
  Bytes data(8 * sector);
  nvme_dsm_range range{0, 8, 800};
  std::filesystem::resize_file(file.path(), 100 * sector);
  EXPECT_EQ(run_io(write_command(800, 8), data), 0x4280);
  EXPECT_EQ(run_io(write_command(96, 8), data), 0x4280);
  EXPECT_EQ(run_io(block_command(nvme_cmd_write_zeroes, 1, 800, 8)), 0x4280);
  EXPECT_EQ(run_io(deallocate_command(1), std::as_writable_bytes(std::span(&range, 1))), 0x4280);
  EXPECT_TRUE(same(contents(), std::span(before).first(100 * sector)));

  std::filesystem::resize_file(file.path(), disk_bytes);
  EXPECT_EQ(run_io(read_command(400, 8), data), 0x4281);
  EXPECT_EQ(run_io(read_command(92, 8), data), success);
  resize();
  EXPECT_EQ(run_io(write_command(800, 8), data), success);
}

TEST_P(FileDisk, AWriteWaitsForAnAbandonedOneToTheSameBlocks) {
  alignas(page_size) static std::byte data[page_size];
  std::atomic<bool> is_abandoned = false;
  DiskJob old{.step = DiskJob::Step::write, .space = &space(), .length = page_size, .data = data};
  DiskJob newer = old;
  DiskJob elsewhere = old;
  elsewhere.offset = page_size;
  old.abandoned = &is_abandoned;

  // The worker starts jobs in order, so once this later one is back, the kernel has the old one.
  Stall stall(space());
  DiskJob sync{.step = DiskJob::Step::sync, .space = &space()};
  disks.submit(old);
  disks.submit(sync);
  ASSERT_EQ(await_jobs().front(), &sync);
  is_abandoned = true;
  stall.spare_new_jobs();

  disks.submit(elsewhere);
  disks.submit(newer);
  EXPECT_EQ(await_jobs().front(), &elsewhere);
  resize();  // one more turn of the worker
  EXPECT_TRUE(disks.poll().empty());
  stall.end();
  List<DiskJob> finished = await_jobs();
  EXPECT_EQ(&finished.pop(), &old);
  EXPECT_EQ((finished.empty() ? await_jobs() : finished).front(), &newer);
  EXPECT_EQ(newer.status, success);
}

TEST_P(FileDisk, AFileThatGrowsRaisesOneEvent) {
  const Command request{.opcode = nvme_admin_async_event, .id = 9};
  run(*admin, set_feature_command(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA));
  for (unsigned count = 0; count < 4; ++count) {
    EXPECT_EQ(run(*admin, request).result, held);
  }
  EXPECT_EQ(run(*admin, request).status(), 0x4105);
  resize();
  EXPECT_FALSE(admin->take_event());

  std::filesystem::resize_file(file.path(), 2 * disk_bytes);
  resize();
  const auto event = admin->take_event();
  ASSERT_TRUE(event);
  EXPECT_EQ(std::pair(event->command_id, event->result), std::pair(uint16_t{9}, 0x040002UL));
  EXPECT_FALSE(admin->take_event());
  EXPECT_EQ(fetch<nvme_ns_list>(log_command(NVME_LOG_LID_CHANGED_NS, 4096)).ns[0], 1);
  EXPECT_EQ(fetch<nvme_ns_list>(log_command(NVME_LOG_LID_CHANGED_NS, 4096)).ns[0], 0);
  EXPECT_EQ(fetch<nvme_id_ns>({.opcode = nvme_admin_identify, .nsid = 1}).nsze, 2 * disk_sectors);
}

TEST_P(CachedDisk, WhatMustBeDurableEndsWithASync) {
  Bytes data(sector);
  const auto syncs = [&](Queue& queue, const Command& command, std::span<std::byte> bytes = {}) {
    last_step = {};
    EXPECT_EQ(run(queue, command, bytes).status(), success);
    return last_step == DiskJob::Step::sync;
  };
  EXPECT_FALSE(syncs(*io, write_command(0, 1), data));
  EXPECT_TRUE(syncs(*io, with(write_command(0, 1), NVME_IO_FUA), data));
  EXPECT_TRUE(syncs(*io, with(block_command(nvme_cmd_write_zeroes, 1, 0, 1), NVME_IO_FUA)));
  EXPECT_TRUE(syncs(*io, {.opcode = nvme_cmd_flush, .nsid = NVME_NSID_ALL}));
  EXPECT_TRUE(syncs(*admin, set_feature_command(NVME_FEAT_FID_VOLATILE_WC, 0)));
  EXPECT_TRUE(syncs(*io, write_command(0, 1), data));
  EXPECT_TRUE(syncs(*admin, {.opcode = nvme_admin_fabrics,
                             .cdw11 = NVME_REG_CC,
                             .cdw12 = enabled | 1 << NVME_CC_SHN_SHIFT}));
  EXPECT_EQ(state_of(*admin), 9);
}

TEST_P(CachedDisk, AFailedFlushIsNotForgotten) {
  const int descriptor = space().descriptor();
  const int saved = dup(descriptor);
  const int cannot_sync = open("/dev/null", O_RDWR);
  dup2(cannot_sync, descriptor);
  EXPECT_EQ(run_io(flush_command), 0x4280);
  dup2(saved, descriptor);
  close(saved);
  close(cannot_sync);
  EXPECT_EQ(run_io(flush_command), 0x4280);
  EXPECT_EQ(fetch<nvme_smart_log>(log_command(NVME_LOG_LID_SMART, 512)).critical_warning, 4);
}

}  // namespace
}  // namespace nvmf::test
