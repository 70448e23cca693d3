// Makes and destroys many objects, and has callgrind count the instructions of each phase.
// test_scaling.py runs it as: scaling DEVICE COUNT...
#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include <functional>
#include <numeric>
#include <optional>
#include <random>

#include "test/support/workbench.hpp"

namespace rdmadev::test {
namespace {

constexpr std::array<std::string_view, 3> orders{"oldest first", "newest first", "at random"};

// An emulated card polls failed QPs on a timer, so the counts would depend on how long a phase
// takes. This program has its own clock_gettime(), and stops the clock while it counts.
thread_local std::optional<timespec> stopped_clock;

void require(bool condition, const char* what) {
  if (!condition) {
    throw std::runtime_error(what);
  }
}

// Each public function is a workload on a fresh device.
class Workloads : public Workbench {
 public:
  Workloads(const std::string& spec, size_t count) : Workbench(spec.c_str()), count_(count) {
    check(rdmadev_alloc_pd(device, &pd_));
    const rdmadev_cq_attr attr{.size = sizeof attr, .cqe = static_cast<uint32_t>(2 * count)};
    check(rdmadev_create_cq(device, &attr, &cq_));
  }

  void objects() {
    const rdmadev_cq_attr cq{.size = sizeof cq, .cqe = 1};
    const rdmadev_qp_init_attr qp = rc_qp(cq_);
    kind("PD", rdmadev_dealloc_pd, [&](auto made) { return rdmadev_alloc_pd(device, made); });
    kind("MR", rdmadev_dereg_mr,
         [&](auto made) { return rdmadev_reg_mr(pd_, &word_, 8, 0, made); });
    kind("fast MR", rdmadev_dereg_mr, [&](auto made) { return rdmadev_alloc_mr(pd_, 1, made); });
    kind("CQ", rdmadev_destroy_cq, [&](auto made) { return rdmadev_create_cq(device, &cq, made); });
    kind("SRQ", rdmadev_destroy_srq, [&](auto made) { return create_srq(made); });
    kind("QP", rdmadev_destroy_qp, [&](auto made) { return rdmadev_create_qp(pd_, &qp, made); });
    if (has(RDMADEV_CAP_MW_TYPE_1)) {
      kind("MW", rdmadev_dealloc_mw,
           [&](auto made) { return rdmadev_alloc_mw(pd_, RDMADEV_MW_TYPE_1, made); });
    }
    if (has(RDMADEV_CAP_UD)) {
      kind("AH", rdmadev_destroy_ah,
           [&](auto made) { return rdmadev_create_ah(pd_, &path_to_itself, made); });
    }
    if (has(RDMADEV_CAP_XRC)) {
      kind("XRCD", rdmadev_dealloc_xrcd,
           [&](auto made) { return rdmadev_alloc_xrcd(device, made); });
    }
  }

  void mads() {
    uint32_t oui = 0;
    check(rdmadev_mad_start(device));
    kind("MAD agent", rdmadev_mad_unregister, [&](auto made) {
      const rdmadev_mad_agent_attr attr = mad_server(++oui);
      return rdmadev_mad_register(device, &attr, made);
    });

    rdmadev_mad_agent* agent = nullptr;
    const rdmadev_mad_agent_attr attr = mad_server(1);
    check(rdmadev_mad_register(device, &attr, &agent));
    std::array<uint8_t, RDMADEV_MAD_SIZE> mad{};
    const iovec bytes{mad.data(), mad.size()};
    rdmadev_mad_send_attr send{
        .size = sizeof send, .to = {.path = path_to_itself}, .iov = &bytes, .iov_count = 1};
    measure("send and cancel MADs", [&] {
      for (send.wr_id = 0; send.wr_id < count_; ++send.wr_id) {
        write_mad_request(mad, 1, send.wr_id);
        check(rdmadev_mad_send(agent, &send));
      }
      for (const size_t wr_id : indexes("at random")) {
        check(rdmadev_mad_cancel(agent, wr_id));
      }
    });
  }

  void waiting_completions() {
    const std::vector<rdmadev_qp*> qps = qps_with_a_receive();
    measure("flush QPs", [&] { fail_all(qps); });
    measure("destroy QPs whose completions wait",
            [&] { destroy_all(qps, "at random", rdmadev_destroy_qp); });
    rdmadev_wc completion{};
    require(rdmadev_poll(cq_, &completion, 1) == 0, "a completion outlived its QP");
  }

  void unread_events() {
    rdmadev_srq* srq = nullptr;
    check(create_srq(&srq));
    const std::vector<rdmadev_qp*> qps = connected_qps(srq);
    measure("raise events", [&] { fail_all(qps); });
    measure("destroy QPs whose events wait",
            [&] { destroy_all(qps, "at random", rdmadev_destroy_qp); });
  }

  // The emulator has been told to crash at the query.
  void fatal_error() {
    const std::vector<rdmadev_qp*> qps = qps_with_a_receive();
    measure("stop the device", [&] {
      stopped_clock.reset();  // the driver may learn of the crash from a timeout
      rdmadev_qp_attr attr{.size = sizeof attr};
      require(rdmadev_query_qp(qps[0], &attr) == -EIO, "the device did not crash");
    });
    measure("flush after a fatal event", [&] {
      rdmadev_wc completion{};
      for (size_t flushed = 0; flushed < count_; ++flushed) {
        check(rdmadev_req_notify_cq(cq_, 0));
        require(rdmadev_poll(cq_, &completion, 1) == 1, "a receive was not flushed");
      }
    });
    measure("close a failed device", [&] { check(close()); });
  }

  void closing() {
    fail_all(qps_with_a_receive());
    for (size_t index = 0; index < count_; ++index) {
      rdmadev_mr* region = nullptr;
      check(rdmadev_alloc_pd(device, &pd_));
      check(rdmadev_reg_mr(pd_, &word_, sizeof word_, 0, &region));
    }
    measure("close a device", [&] { check(close()); });
  }

 private:
  void measure(const std::string& name, const std::function<void()>& phase) const {
    const std::string label = fmt::format("{}: {}", count_, name);
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    stopped_clock = now;
    CALLGRIND_START_INSTRUMENTATION;
    CALLGRIND_ZERO_STATS;
    phase();
    CALLGRIND_DUMP_STATS_AT(label.c_str());
    stopped_clock.reset();
  }

  std::vector<size_t> indexes(std::string_view order) const {
    std::vector<size_t> all(count_);
    std::iota(all.begin(), all.end(), 0);
    if (order == "newest first") {
      std::ranges::reverse(all);
    } else if (order == "at random") {
      std::ranges::shuffle(all, std::minstd_rand{1});  // NOLINT(cert-msc51-cpp,cert-msc32-c)
    }
    return all;
  }

  template <class T>
  void destroy_all(const std::vector<T*>& objects, std::string_view order, int (*destroy)(T*)) {
    for (const size_t index : indexes(order)) {
      check(destroy(objects[index]));
    }
  }

  template <class T>
  void kind(std::string_view name, int (*destroy)(T*), const auto& create) {
    std::vector<T*> objects(count_);
    measure(fmt::format("create and destroy each {}", name), [&] {
      for (const std::string_view order : orders) {
        for (T*& object : objects) {
          check(create(&object));
        }
        destroy_all(objects, order, destroy);
      }
    });
  }

  int create_srq(rdmadev_srq** srq) {
    const rdmadev_srq_attr attr{.size = sizeof attr, .max_wr = 1, .max_sge = 1};
    return rdmadev_create_srq(pd_, &attr, srq);
  }

  std::vector<rdmadev_qp*> connected_qps(rdmadev_srq* srq = nullptr) {
    CALLGRIND_STOP_INSTRUMENTATION;
    std::vector<rdmadev_qp*> qps(count_);
    const rdmadev_qp_init_attr init = rc_qp(cq_, srq);
    for (rdmadev_qp*& qp : qps) {
      check(rdmadev_create_qp(pd_, &init, &qp));
      connect_to_itself(qp, [&](const rdmadev_qp_attr& attr, uint32_t mask) {
        check(rdmadev_modify_qp(qp, &attr, mask));
      });
    }
    return qps;
  }

  std::vector<rdmadev_qp*> qps_with_a_receive() {
    std::vector<rdmadev_qp*> qps = connected_qps();
    const rdmadev_recv_wr receive{};
    for (rdmadev_qp* qp : qps) {
      require(rdmadev_post_recv(qp, &receive, 1) == 1, "a receive was refused");
    }
    return qps;
  }

  void fail_all(const std::vector<rdmadev_qp*>& qps) {
    const rdmadev_qp_attr attr{.size = sizeof attr, .qp_state = RDMADEV_QPS_ERR};
    for (rdmadev_qp* qp : qps) {
      check(rdmadev_modify_qp(qp, &attr, RDMADEV_QP_STATE));
      rdmadev_progress(device);
    }
  }

  size_t count_;
  rdmadev_pd* pd_ = nullptr;
  rdmadev_cq* cq_ = nullptr;
  uint64_t word_ = 0;
};

}  // namespace

// The card runs on the waiting thread. On a busy machine, yielding would only make this test crawl.
extern "C" int sched_yield() noexcept { return 0; }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (stopped_clock && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)) {
    *time = *stopped_clock;
    return 0;
  }
  return static_cast<int>(syscall(SYS_clock_gettime, clock, time));
}

}  // namespace rdmadev::test

int main(int argc, char** argv) try {
  using rdmadev::test::Workloads;
  for (int next = 2; next < argc; ++next) {
    for (const auto workload :
         {&Workloads::objects, &Workloads::mads, &Workloads::waiting_completions,
          &Workloads::unread_events, &Workloads::fatal_error, &Workloads::closing}) {
      Workloads workloads{fmt::format("{},crash=query_qp,timeout_ms=1", argv[1]),
                          std::stoul(argv[next])};
      (workloads.*workload)();
      CALLGRIND_STOP_INSTRUMENTATION;
    }
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
