// The attached QP, which follows its id's connection. The protocol's steps only begin a change of
// state, and later steps collect the firmware's answer. The application's calls wait for it.
#include <thread>

#include "lib/base/log.hpp"
#include "lib/cm/id.hpp"
#include "lib/cm/manager.hpp"

using namespace rdmadev;
using namespace rdmadev::cm;

// The QP keeps the rights that it was attached with.
Result<Transition> rdmadev_cm_id::move_to(rdmadev_qp_state state) const {
  if (state == RDMADEV_QPS_ERR) {
    return Transition{{.qp_state = state}, RDMADEV_QP_STATE};
  }
  Transition transition = RDMADEV_TRY(transition_to(state));
  transition.mask &= ~RDMADEV_QP_ACCESS_FLAGS;
  return transition;
}

Result<> rdmadev_cm_id::make_qp_ready() {
  if (!qp_ || is_datagram()) {
    return {};
  }
  if (!qp_->is_in_rtr()) {
    RDMADEV_TRY(qp_->modify(RDMADEV_TRY(move_to(RDMADEV_QPS_RTR))));
  }
  return qp_->modify(RDMADEV_TRY(move_to(RDMADEV_QPS_RTS)));
}

Result<> rdmadev_cm_id::move_qp_to_error(Time now) {
  stop_qp();
  finish_moving_qp(now);
  if (qp_ && !qp_stopped_) {
    return tl::unexpected(Error{ENOMEM, "out of memory"});
  }
  return {};
}

// If it fails, the application's own disconnect tries again.
void rdmadev_cm_id::stop_qp() {
  if (qp_ && !qp_stopped_) {
    wants_qp_stopped_ = true;
    moving_qp_to_ = moving_qp_to_.value_or(RDMADEV_QPS_ERR);
    manager.watch_qp(*this);
  }
}

void rdmadev_cm_id::on_event(const ConnectionEvent& raised, Time /*now*/) {
  if (raised.type != RDMADEV_CM_EVENT_CONNECT_RESPONSE) {
    return post(raised);
  }
  match_peer_read_depths();
  if (!qp_) {
    return post(raised);
  }
  std::ranges::copy(raised.private_data.first(reply_data_.size()), reply_data_.begin());
  moving_qp_to_ = RDMADEV_QPS_RTR;
  manager.watch_qp(*this);
}

bool rdmadev_cm_id::go_on_moving_qp(Time now) {
  while (qp_ && moving_qp_to_) {
    const Result<Transition> transition = move_to(*moving_qp_to_);
    const std::optional<Result<>> result =
        transition ? qp_->try_modify(*transition) : tl::unexpected(transition.error());
    if (!result) {
      return true;
    }
    on_qp_moved(*result, now);
  }
  unlink();
  for (std::unique_ptr<PostedEvent>& event : held_events_) {
    if (event) {
      channel_->post(std::move(event));
    }
  }
  return false;
}

void rdmadev_cm_id::finish_moving_qp(Time now) {
  while (go_on_moving_qp(now)) {
    std::this_thread::yield();
  }
}

void rdmadev_cm_id::on_qp_moved(const Result<>& result, Time now) {
  const std::optional<rdmadev_qp_state> target = std::exchange(moving_qp_to_, std::nullopt);
  if (target == RDMADEV_QPS_ERR) {
    // Except for ENOMEM, this fails only if the QP has been reset or destroyed, or its device has
    // stopped. Such a QP sends nothing either.
    qp_stopped_ = result || result.error().code != ENOMEM;
    wants_qp_stopped_ = false;
  } else if (wants_qp_stopped_) {
    moving_qp_to_ = RDMADEV_QPS_ERR;
  } else if (shared_->standing == Standing::destroyed) {
    return;
  } else if (!result) {
    log_if_enabled(LogLevel::info, [&] {
      return fmt::format("{}: connecting: {}", manager.device().info().name, result.error().text());
    });
    manager.protocol().reject(*connection_, wire::CmReason::no_qp, {}, now);
    stop_qp();
    post({RDMADEV_CM_EVENT_CONNECT_ERROR, -result.error().code});
  } else if (target == RDMADEV_QPS_RTR) {
    moving_qp_to_ = RDMADEV_QPS_RTS;
  } else {
    manager.protocol().establish(*connection_, now);
    post({RDMADEV_CM_EVENT_ESTABLISHED, 0, reply_data_});
  }
}
