// A device that is silent, fails a command or crashes.
#include <gmock/gmock.h>
#include <rdmadev_mad.h>

#include <chrono>
#include <fstream>
#include <map>
#include <string>

#include "lib/base/capitals.hpp"
#include "test/support/loopback.hpp"
#include "test/support/memory_use.hpp"

namespace rdmadev::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

template <class Done>
void wait_until(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{60};
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("it never happened");
    }
  }
}

struct Family {
  std::string device;
  std::string silent_at_boot;              // what the error says
  std::string detail;                      // that follows a failed command's status
  std::string large_pages;                 // in the log, for 2 MiB or more
  std::string first_command = "INIT_HCA";  // of the running firmware
  size_t kinds_of_command = 30;            // that use_device() needs, at least
  bool counts_vary = true;
};

const Family mlx5{"emu_mlx5", "still initialising", "syndrome 0x",
                  "create_mkey.*log_page_size=0x1[5-9a-f]"};
const Family mlx4{"emu_mlx4", "did not answer QUERY_FW", "(0x1)",
                  "sw2hw_mpt.*entity_size=0x1[5-9a-f]"};
const Family qedr{"emu_qedr", "did not boot its management firmware",
                  "(0x",      "register_mr.*page_size_log=0x(9|[a-f]|1.)",
                  "PF_START", 25,
                  false};

void PrintTo(const Family& family, std::ostream* stream) { *stream << family.device; }

class Faults : public testing::TestWithParam<Family> {
 protected:
  int open(const std::string& keys) {
    return rdmadev_open((GetParam().device + "," + keys).c_str(), &device);
  }
  int close() { return rdmadev_close(std::exchange(device, nullptr)); }

  // One of every kind of object, and a WRITE. Returns the first error.
  std::string use_device(const std::string& keys) {
    if (open(keys) != 0) {
      return rdmadev_error();
    }
    std::string error;
    try {
      exercise();
    } catch (const CallFailed& failure) {
      error = failure.what();
    }
    failed_before_close = has_injected_failure(read_log());
    return close() != 0 && error.empty() ? rdmadev_error() : error;
  }

  void exercise() const {
    Loopback loopback{device};
    rdmadev_mr* fast = nullptr;
    rdmadev_mw* window = nullptr;
    rdmadev_srq* srq = nullptr;
    rdmadev_srq_attr attr{
        .size = sizeof attr, .max_wr = 4, .cq = loopback.cq, .max_tags = 4, .max_ops = 4};
    check(rdmadev_alloc_mr(loopback.pd, 16, &fast));
    rdmadev_info info{.size = sizeof info};
    check(rdmadev_query(device, &info));
    const auto has = [&](uint64_t capability) { return (info.capabilities & capability) != 0; };
    check(has(RDMADEV_CAP_MW_TYPE_2) ? rdmadev_alloc_mw(loopback.pd, RDMADEV_MW_TYPE_2, &window)
                                     : 0);
    check(has(RDMADEV_CAP_XRC) ? rdmadev_alloc_xrcd(device, &attr.xrcd) : 0);
    for (const uint64_t needed : {RDMADEV_CAP_SRQ, RDMADEV_CAP_XRC, RDMADEV_CAP_TAG_MATCHING}) {
      check(has(needed) ? rdmadev_create_srq(loopback.pd, &attr, &srq) : 0);
      ++attr.srq_type;
    }
    check(starts_mads ? rdmadev_mad_start(device) : 0);
    check(has(RDMADEV_CAP_RESIZE_CQ) ? rdmadev_resize_cq(loopback.cq, 1000) : 0);
    expect_a_write(loopback);
  }

  static void expect_a_write(Loopback& loopback) {
    loopback.buffer.front() = 42;
    const rdmadev_send_wr request = loopback.write(1);
    rdmadev_wc completion{};
    ASSERT_EQ(rdmadev_post_send(loopback.qp, &request, 1), 1);
    wait_until([&] { return rdmadev_poll(loopback.cq, &completion, 1) == 1; });
    EXPECT_EQ(completion.status, RDMADEV_WC_SUCCESS);
    EXPECT_EQ(loopback.buffer[Loopback::message_size], 42);
  }

  static std::string log_path() {
    return testing::TempDir() + "rdmadev_commands_" + std::to_string(getpid());
  }

  static std::string read_log() {
    std::string log;
    std::getline(std::ifstream{log_path()}, log, '\0');
    return log;
  }

  static std::string take_log() {
    std::string log = read_log();
    std::remove(log_path().c_str());
    return log;
  }

  static bool has_injected_failure(const std::string& log) {
    return log.find("the fail= key asked") != std::string::npos;
  }

  using Counts = std::map<std::string, unsigned>;
  static Counts commands_in_log() {
    Counts counts;
    std::ifstream log{log_path()};
    for (std::string name, rest; log >> name && std::getline(log, rest);) {
      if (name == "mfw" || name == "ramrod") {
        ++counts[rest.substr(1, rest.find(' ', 1) - 1)];
      } else if (rest.find(" -> ok") != std::string::npos) {
        ++counts[name];
      }
    }
    return counts;
  }

  // Fails each of the commands in turn.
  void expect_each_named() {
    EXPECT_EQ(use_device("log=" + log_path()), "");
    Counts counts = commands_in_log();
    take_log();
    // It sets up the ring that its answer would come on.
    counts.erase("pf_start");
    ASSERT_GT(counts.size(), GetParam().kinds_of_command);
    for (const auto& [name, count] : counts) {
      for (unsigned nth = 1; nth <= count; ++nth) {
        const std::string key = "fail=" + name + ":" + std::to_string(nth);
        const std::string error = use_device(key + ",log=" + log_path());
        const bool reached =
            has_injected_failure(take_log()) || !GetParam().counts_vary || nth == 1;
        // Random object numbers make the count of some commands vary. The last look at a counter
        // set is not worth keeping its QP or its device for. And what the agent's queues could
        // not give back, closing takes by a second try or by a reset. MOD_STAT_CFG only asks
        // for what the capabilities then confirm.
        const bool excused = !reached || name == "query_q_counter" || name == "mod_stat_cfg" ||
                             (starts_mads && !failed_before_close && error.empty());
        if (excused) {
          EXPECT_EQ(error, "") << key;
        } else {
          EXPECT_THAT(error, AllOf(HasSubstr(capitals(name) + " failed: status"),
                                   HasSubstr(GetParam().detail)))
              << key;
        }
      }
    }
  }

  void TearDown() override { EXPECT_EQ(dma_bytes_in_use(), bytes_at_start_); }

  rdmadev_device* device = nullptr;
  bool starts_mads = true;
  bool failed_before_close = false;

 private:
  // The emulator's port takes some memory for good when it is first used.
  size_t bytes_at_start_ = (use_device("seed=1"), dma_bytes_in_use());
};

TEST_P(Faults, ASilentDeviceTimesOut) {
  EXPECT_EQ(open("stall=boot,timeout_ms=50"), -ETIMEDOUT);
  EXPECT_THAT(rdmadev_error(),
              AllOf(HasSubstr(GetParam().silent_at_boot), HasSubstr("timeout_ms=")));
  EXPECT_EQ(open("timeout_ms=500,stall=" + GetParam().first_command), -ETIMEDOUT);
  EXPECT_THAT(rdmadev_error(),
              AllOf(HasSubstr("did not answer " + GetParam().first_command), HasSubstr("reopen")));
}

TEST_P(Faults, EachFailedCommandIsNamedAndLeavesNothing) {
  starts_mads = false;
  expect_each_named();
}

TEST_P(Faults, SoIsEachOfTheIpHostAndTheMadAgent) { expect_each_named(); }

TEST_P(Faults, AwkwardFirmwareChangesNothing) {
  for (unsigned seed = 1; seed <= 20; ++seed) {
    EXPECT_EQ(use_device("firmware=awkward,iova=scattered,seed=" + std::to_string(seed)), "");
  }
}

TEST_P(Faults, MoreCommandsThanSlotsAllEnd) {
  check(open("firmware=awkward"));
  const Loopback loopback{device};
  std::vector<rdmadev_qp*> qps(300);
  std::vector<rdmadev_op*> ops(qps.size());
  for (size_t index = 0; index < qps.size(); ++index) {
    check(rdmadev_create_qp_async(loopback.pd, &loopback.init, &qps[index], &ops[index]));
  }
  // The rest are left for close to finish.
  for (size_t index = qps.size() / 2; index-- > 0;) {
    int status = 0;
    wait_until([&] { return (status = rdmadev_op_poll(ops[index])) != -EINPROGRESS; });
    EXPECT_EQ(status, 0) << rdmadev_error();
    EXPECT_NE(qps[index], nullptr);
  }
  EXPECT_EQ(close(), 0) << rdmadev_error();
}

TEST_P(Faults, ACrashFlushesEveryRequestOnce) {
  check(open("crash=query_qp"));
  const Loopback loopback{device};
  const rdmadev_recv_wr receive{.wr_id = 1};
  ASSERT_EQ(rdmadev_post_recv(loopback.qp, &receive, 1), 1);
  rdmadev_qp_attr attr{.size = sizeof attr};
  EXPECT_EQ(rdmadev_query_qp(loopback.qp, &attr), -EIO);

  rdmadev_event event{};
  do {
    check(rdmadev_get_event(device, &event));
  } while (event.type == RDMADEV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(event.type, RDMADEV_EVENT_DEVICE_FATAL);
  const std::array late = {loopback.write(2), loopback.write(3)};
  ASSERT_EQ(rdmadev_post_send(loopback.qp, late.data(), late.size()), late.size());

  std::vector<uint64_t> flushed;
  for (rdmadev_wc completion; rdmadev_poll(loopback.cq, &completion, 1) == 1;) {
    EXPECT_EQ(completion.status, RDMADEV_WC_WR_FLUSH_ERR);
    flushed.push_back(completion.wr_id);
  }
  EXPECT_THAT(flushed, testing::UnorderedElementsAre(1, 2, 3));

  rdmadev_pd* pd = nullptr;
  EXPECT_EQ(rdmadev_alloc_pd(device, &pd), -EIO);
  for (const uint32_t state : {RDMADEV_QPS_ERR, RDMADEV_QPS_RESET}) {
    attr.qp_state = state;
    EXPECT_EQ(rdmadev_modify_qp(loopback.qp, &attr, RDMADEV_QP_STATE), 0) << rdmadev_error();
  }
  EXPECT_EQ(rdmadev_destroy_qp(loopback.qp), 0);
  EXPECT_EQ(rdmadev_destroy_cq(loopback.cq), 0);
  EXPECT_EQ(rdmadev_dereg_mr(loopback.mr), 0);
  EXPECT_EQ(close(), 0);
}

TEST_P(Faults, ARegionOfHugepagesKeepsThem) {
  check(open("log=" + log_path()));
  constexpr size_t huge_page = 2 << 20;
  const std::unique_ptr<void, decltype(&rte_free)> memory{
      rte_malloc(nullptr, 2 * huge_page, huge_page), rte_free};
  rdmadev_pd* pd = nullptr;
  rdmadev_mr* region = nullptr;
  check(rdmadev_alloc_pd(device, &pd));
  check(rdmadev_reg_mr(pd, memory.get(), 2 * huge_page, RDMADEV_ACCESS_LOCAL_WRITE, &region));
  check(close());
  EXPECT_THAT(take_log(), testing::ContainsRegex(GetParam().large_pages));
}

using Mlx4Faults = Faults;

TEST_P(Mlx4Faults, ARegionThatTheCardKeepsStaysWhole) {
  check(open("fail=hw2sw_mpt:1"));
  Loopback loopback{device};
  EXPECT_LT(rdmadev_dereg_mr(loopback.mr), 0);
  expect_a_write(loopback);
  EXPECT_EQ(rdmadev_dereg_mr(loopback.mr), 0);
  EXPECT_EQ(close(), 0);
}

using Mlx5Faults = Faults;

TEST_P(Mlx5Faults, AWindowBindsWhereUmrCannotChangeTheAtomicRight) {
  check(open("umr=limited"));
  Loopback loopback{device, RDMADEV_QP_CREATE_MEMORY_OPS};
  rdmadev_bind bind{.addr = reinterpret_cast<uintptr_t>(loopback.buffer.data()), .length = 8};
  check(rdmadev_alloc_mw(loopback.pd, RDMADEV_MW_TYPE_1, &bind.mw));
  check(rdmadev_reg_mr(loopback.pd, loopback.buffer.data(), bind.length,
                       RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND, &bind.mr));
  bind.access = RDMADEV_ACCESS_REMOTE_ATOMIC;
  EXPECT_EQ(rdmadev_bind_mw(loopback.qp, &bind, 0, RDMADEV_SEND_SIGNALED), -EOPNOTSUPP);
  bind.access = RDMADEV_ACCESS_REMOTE_WRITE;
  check(rdmadev_bind_mw(loopback.qp, &bind, 0, RDMADEV_SEND_SIGNALED));
  rdmadev_wc completion{};
  wait_until([&] { return rdmadev_poll(loopback.cq, &completion, 1) == 1; });
  EXPECT_EQ(completion.status, RDMADEV_WC_SUCCESS);
  EXPECT_EQ(close(), 0);
}

TEST_P(Faults, ABadSpecificationNamesItsCause) {
  const std::string device_with = GetParam().device + ",";
  const std::pair<std::string, const char*> cases[] = {
      {"emu_mlx9", "emu_mlx5"},
      {device_with + "ip=192.0.2.256", "ip=192.0.2.256 is not an address"},
      {device_with + "ip=192.0.2.1/33", "is not an address"},
      {device_with + "ipp=192.0.2.1", "unknown key 'ipp'"},
      {device_with + "mtu=100", "at least 352"},
      {"emu_mlx5,link=ib,ip=192.0.2.1", "takes no ip="},
      {"emu_mlx4,link=ib,ip=192.0.2.1", "takes no ip="},
      {"emu_mlx5,link=ib,roce=v1", "roce="},
      {"emu_mlx4,link=ib,roce=v1", "roce="},
      {"emu_qedr,link=ib", "Ethernet"},
      {"emu_mlx4,firmware_file=x", "unknown key 'firmware_file'"},
      {"emu_mlx5,roce=v1", "only RoCE v2"},
      {"emu_mlx4,model=plain,roce=v2", "ConnectX-3 Pro"},
      {"ffff:ff:1f.7", "ffff:ff:1f.7"},
  };
  for (const auto& [spec, cause] : cases) {
    EXPECT_LT(rdmadev_open(spec.c_str(), &device), 0) << spec;
    EXPECT_THAT(rdmadev_error(), HasSubstr(cause));
  }
}

TEST(Errors, AreStillToldInAnExitHandler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fail_twice = [] {
    std::atexit([] {
      rdmadev_close(nullptr);
      std::fputs(rdmadev_error(), stderr);
    });
    rdmadev_dealloc_pd(nullptr);
    std::exit(0);
  };
  EXPECT_EXIT(fail_twice(), testing::ExitedWithCode(0), "rdmadev_close: an argument is NULL");
}

INSTANTIATE_TEST_SUITE_P(, Faults, testing::Values(mlx5, mlx4, qedr),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Mlx4Faults, testing::Values(mlx4), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, Mlx5Faults, testing::Values(mlx5), testing::PrintToStringParamName());

}  // namespace
}  // namespace rdmadev::test
