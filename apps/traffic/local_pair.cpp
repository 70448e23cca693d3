#include "apps/traffic/local_pair.hpp"

#include <rte_random.h>

#include <algorithm>
#include <map>

#include "apps/traffic/addition.hpp"

namespace traffic {
namespace {

Workload workload_of(const PairSettings& settings, uint32_t number) {
  constexpr uint8_t first_method_of_a_class = 0x20;
  constexpr uint8_t rnr_640_us = 12;
  const app::Tuning& tuning = settings.tuning;
  return {.size = settings.message_size(),
          .depth = settings.depth,
          .post_list = settings.burst,
          .inline_limit = 0,
          // The others use one buffer at each end, which is checked at the end.
          .verify = settings.mode == "rmpp",
          .qp_counters = true,
          .mad_method = static_cast<uint8_t>(first_method_of_a_class + number),
          .qp_timeout = tuning.timeout,
          .retries = tuning.retries,
          .rnr_retries = tuning.rnr_retries,
          .rnr_timer = rnr_640_us,
          .timeout_s = tuning.retries * rmpp_ack_timeout_s,
          .qp_timeout_name = "the timeout"};
}

}  // namespace

LocalPair::LocalPair(const app::Device& from, const app::Device& to, const PairSettings& settings,
                     uint32_t number)
    : adds_(settings.mode == "atomic"), workload_(workload_of(settings, number)) {
  static const std::map<std::string, MakeSide*> modes{
      {"write", write_bandwidth},   {"read", read_bandwidth},        {"send", send_bandwidth},
      {"atomic", atomic_bandwidth}, {"reg", registration_bandwidth}, {"rmpp", rmpp_bandwidth}};
  if (adds_) {
    to.require(RDMADEV_CAP_ATOMIC, "atomic operations");
  } else if (settings.mode == "reg" && settings.size == 0) {
    fail("reg needs a size of 1 or more");
  }
  const uint32_t mtu = app::path_mtu(from, to, settings.tuning.mtu);
  requester_ = modes.at(settings.mode)({Role::client, &from, workload_, mtu});
  responder_ = modes.at(settings.mode)({Role::server, &to, workload_, mtu});
  if (!adds_) {
    Side& source = settings.mode == "read" ? *responder_ : *requester_;
    Pattern(rte_rand(), 0, 0).fill(source.first_buffer());
  }
  requester_->connect(responder_->address());
  responder_->connect(requester_->address());
  requester_->aim(Side::endless);
  responder_->aim(Side::endless);
}

bool LocalPair::step_requester() {
  if (has_failed()) {
    return false;
  }
  if (is_draining_.load(std::memory_order_relaxed)) {
    // However soon it is stopped, a stream sends something.
    requester_->stop_at(std::max<uint64_t>(requester_->started(), 1));
  }
  const bool has_advanced = step(*requester_);
  messages_.store(requester_->finished(), std::memory_order_relaxed);
  if (requester_->done()) {
    requester_is_done_ = true;
  }
  return has_advanced;
}

bool LocalPair::step_responder() {
  const bool has_advanced = step(*responder_);
  if (requester_is_done_) {
    responder_->stop_at(messages());
    responder_is_done_ = responder_->done();
  }
  return has_advanced;
}

bool LocalPair::step(Side& side) try {
  const uint64_t before = side.started() + side.finished();
  side.step();
  return side.started() + side.finished() != before;
} catch (const std::runtime_error& error) {
  // The first failure is the cause of the others.
  if (!is_failing_.test_and_set()) {
    failure_ = error.what();
    has_failed_ = true;
  }
  return false;
}

bool LocalPair::data_is_right() const {
  if (workload_.verify) {
    return responder_->checked() == messages();
  }
  return adds_ ? sum_in(responder_->first_buffer()) == messages() * addend
               : std::ranges::equal(requester_->first_buffer(), responder_->first_buffer());
}

}  // namespace traffic
