// A new configuration while hosts are served.
#include <sys/file.h>

#include "test/nvmf/wire.hpp"

namespace nvmf::test {
namespace {

class Reload : public Wire {
 protected:
  Reload() { config.namespaces = {namespace_on(GetParam().backing, file)}; }

  void reload() { target->reconfigure({config}); }

  void await_closing() {
    await([&] { return target->subsystems().close_removed(); });
  }

  static Status read_from(Host& host, HostQueue& queue, uint32_t nsid) {
    return queue.run(block_command(nvme_cmd_read, nsid, 0, 1), host.data().first(sector)).status();
  }

  static bool is_locked(const ScratchFile& disk) {
    const int descriptor = open(disk.path().c_str(), O_RDONLY);
    const bool is_held = flock(descriptor, LOCK_EX | LOCK_NB) != 0;
    close(descriptor);
    return is_held;
  }

  SubsystemConfig config{disk_nqn, {host_nqn, other_host_nqn}};
  ScratchFile second{Backing::file};
};

INSTANTIATE_TEST_SUITE_P(Mlx5, Reload,
                         testing::Values(Rig{"emu_mlx5", Backing::ram},
                                         Rig{"emu_mlx5", Backing::file}));

TEST_P(Reload, ANamespaceComesAndGoesOnAConnectedQueue) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(8);
  host->add_queue(2);  // idle, and it must not keep the file open
  expect_service(*host, queue);
  const Bytes before = contents();
  EXPECT_EQ(read_from(*host, queue, 7), invalid_namespace);
  EXPECT_GE(host->controller().nn, 7);
  EXPECT_NE(host->controller().vwc & NVME_CTRL_VWC_PRESENT, 0) << "a file needs flushes";

  config.namespaces.push_back({.nsid = 7, .file = second.path()});
  reload();
  const auto data = host->data().first(max_transfer);
  randomize(data);
  EXPECT_EQ(queue.run(block_command(nvme_cmd_write, 7, 0, 2048), data).status(), success);
  EXPECT_TRUE(same(std::span<const std::byte>(second.contents()).first(max_transfer), data));
  EXPECT_TRUE(is_locked(second));

  config.namespaces.pop_back();
  reload();
  EXPECT_EQ(read_from(*host, queue, 7), invalid_namespace);
  await_closing();
  EXPECT_FALSE(is_locked(second));
  EXPECT_TRUE(same(contents(), before));
  EXPECT_EQ(counter("accepted_connections"), 3);
}

TEST_P(Reload, HostsAreToldWhichNamespacesChanged) {
  const auto host = connect();
  HostQueue& admin = host->admin();
  admin.run(set_feature_command(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA));
  admin.submit({.opcode = nvme_admin_async_event}, {}, 0);
  config.namespaces = {{.nsid = 5, .ram_bytes = disk_bytes}};
  reload();
  EXPECT_EQ(admin.wait().result, 0x040002);
  admin.run(log_command(NVME_LOG_LID_CHANGED_NS, 12), host->data().first(12));
  EXPECT_EQ((load<std::array<uint32_t, 3>>(host->data().data())), (std::array{1U, 5U, 0U}));
}

TEST_P(Reload, DiscoveryAnnouncesANewSubsystem) {
  Host host(route(), {std::string(discovery_nqn), host_nqn, 0, page_size});
  const auto read_log = [&] {
    host.admin().run(log_command(NVME_LOG_LID_DISCOVER, 16), host.data().first(16));
    return load<std::array<uint64_t, 2>>(host.data().data());
  };
  const auto [generation, entries] = read_log();
  host.admin().run(set_feature_command(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_DL));
  host.admin().submit({.opcode = nvme_admin_async_event}, {}, 0);
  target->reconfigure({config, {"nqn.second", {host_nqn}}});
  EXPECT_EQ(host.admin().wait().result, 0x70f002);
  EXPECT_EQ(read_log(), (std::array{generation + 1, entries + 1}));
}

TEST_P(Reload, AStalledNamespaceGoesWhenItsCommandsHaveEnded) {
  config.namespaces.push_back({.nsid = 2, .file = second.path()});
  reload();
  const auto host = connect();
  HostQueue& queue = host->add_queue(8);
  HostQueue& stalled = host->add_queue(8);
  {
    const Stall stall(*target->subsystems().find(disk_nqn)->find(2));
    await([&] { return counter("commands_in_flight") == 0; });
    stalled.submit(block_command(nvme_cmd_read, 2, 0, 1), host->data().last(sector), 0);
    stalled.poll();
    await([&] { return counter("commands_in_flight") == 1; });
    config.namespaces.pop_back();
    reload();
    expect_service(*host, queue);
    now += 1s;
    step();
    EXPECT_FALSE(target->subsystems().close_removed());
  }
  stalled.wait();
  await_closing();
  EXPECT_FALSE(is_locked(second));
}

TEST_P(Reload, OnlyTheHostThatIsRemovedIsDisconnected) {
  const auto host = connect();
  const auto other = connect(other_host_nqn);
  HostQueue& queue = host->add_queue(8);
  HostQueue& others_queue = other->add_queue(8);
  config.allowed_hosts = {other_host_nqn};
  reload();
  randomize(host->data());
  failure_of([&] { queue.run(write_command(0, 1), host->data().first(sector)); });
  await([&] { return counter("connections") == 2; });
  EXPECT_TRUE(is_zero(contents()));
  EXPECT_NE(failure_of([&] { connect(); }).find("not allowed"), std::string::npos);
  expect_service(*other, others_queue);
}

TEST_P(Reload, ASubsystemGoesUnderLoadAndComesBack) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(64);
  while (!queue.is_full()) {
    queue.submit(write_command(0, 256), host->data().first(256 * sector), 0);
  }
  await([&] { return !queue.poll().empty(); });
  target->reconfigure({});
  await_nothing_held();
  await_closing();
  reload();
  const auto returned = connect();
  expect_service(*returned, returned->add_queue(8));
}

TEST_P(Reload, ARefusedConfigurationChangesNothing) {
  const auto host = connect();
  HostQueue& queue = host->add_queue(8);
  const auto refusal = [&](const std::function<void(NamespaceConfig&, NamespaceConfig&)>& spoil) {
    SubsystemConfig bad{disk_nqn, {}, config.namespaces};
    bad.namespaces.push_back({.nsid = 2, .file = second.path()});
    bad.namespaces.push_back({.nsid = 3, .ram_bytes = disk_bytes});
    spoil(bad.namespaces.front(), bad.namespaces.back());
    return failure_of([&] { target->reconfigure({bad}); });
  };
  const ScratchFile replacement{Backing::file};
  using testing::HasSubstr;
  EXPECT_THAT(refusal([](auto&, auto& last) { last = {3, "absent"}; }), HasSubstr("No such file"));
  EXPECT_THAT(refusal([](auto&, auto& last) { last.nsid = 2; }), HasSubstr("used twice"));
  EXPECT_THAT(refusal([](auto& kept, auto&) { kept.read_only = true; }),
              HasSubstr("its read_only cannot change"));
  EXPECT_THAT(refusal([](auto& kept, auto&) { kept.block_size = 4096; }),
              HasSubstr("its block_size cannot change"));
  EXPECT_THAT(refusal([](auto& kept, auto&) { kept.uuid = Uuid{1}; }),
              HasSubstr("its uuid cannot change"));
  EXPECT_THAT(refusal([&](auto& kept, auto&) { kept = {1, replacement.path()}; }),
              HasSubstr("its file cannot change"));
  EXPECT_FALSE(is_locked(second));
  EXPECT_EQ(read_from(*host, queue, 2), invalid_namespace);
  expect_service(*host, queue);

  config.namespaces[0].uuid = target->subsystems().find(disk_nqn)->find(1)->uuid();
  config.namespaces[0].block_size = sector;
  EXPECT_TRUE(target->reconfigure({config}).empty());
}

TEST_P(Reload, ControllerIdsStayInTheirRange) {
  config.controller_ids = {1000, 1001};
  reload();
  auto first = connect();
  const auto other = connect();
  EXPECT_EQ(first->controller().cntlid, 1000);
  EXPECT_EQ(other->controller().cntlid, 1001);
  EXPECT_THAT(failure_of([&] { connect(); }), testing::HasSubstr("0x181"));
  first.reset();
  await([&] { return counter("controllers") == 1; });
  EXPECT_EQ(connect()->controller().cntlid, 1000);
}

}  // namespace
}  // namespace nvmf::test
