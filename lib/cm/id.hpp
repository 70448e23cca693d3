// What the application holds: a listener, or one end of a connection. Everything here needs the
// management lock.
#pragma once

#include <unordered_set>

#include "lib/cm/channel.hpp"
#include "lib/cm/ports.hpp"
#include "lib/cm/protocol.hpp"
#include "lib/cm/qp_states.hpp"
#include "lib/mad/manager.hpp"

// It is linked into its manager's list while its QP is being moved.
struct rdmadev_cm_id final : rdmadev::cm::Owner, rdmadev::ListNode {
  template <class T = void>
  using Result = rdmadev::Result<T>;
  using Time = rdmadev::Time;
  using Bytes = rdmadev::cm::Bytes;
  using SocketAddress = rdmadev::cm::SocketAddress;

  rdmadev_cm_id(rdmadev::cm::Channel& channel, uint32_t port_space, void* first_context);
  rdmadev_cm_id(const rdmadev_cm_id&) = delete;
  ~rdmadev_cm_id() override;

  // Call before destroying it. Tells the peer, and rejects requests whose events are not taken yet.
  void retire(Time now);
  void set_context(void* context) { shared_->context = context; }
  Result<> set_option(uint32_t option, uint32_t value);
  rdmadev_cm_info describe() const;

  Result<> bind(const SocketAddress& address);
  Result<> listen(uint32_t backlog);
  Result<> resolve(const SocketAddress& peer, rdmadev::Duration timeout, Time now);
  // On Ethernet, polls for the peer's MAC. False once the resolution has ended.
  bool go_on_resolving(Time now);

  void leave_backlog();
  // For a listener.
  rdmadev::cm::Admission admit(rdmadev::cm::Connection& request, const SocketAddress& client,
                               Bytes private_data);

  Result<> attach(rdmadev_qp& qp, uint32_t access);
  Result<rdmadev::cm::Transition> transition_to(uint32_t state) const;
  Result<> connect(const rdmadev_cm_param* given, Time now);
  Result<> accept(const rdmadev_cm_param* given, Time now);
  Result<> reject(Bytes private_data, Time now);
  Result<> establish(Time now);
  Result<> disconnect(Time now);

  void on_event(const rdmadev::cm::ConnectionEvent& raised, Time now) override;
  void stop_qp() override;
  bool is_moving_qp_to_rts() const override { return moving_qp_to_ && !wants_qp_stopped_; }
  // Polls the QP's change of state that on_event() or stop_qp() started. False once it has ended.
  bool go_on_moving_qp(Time now);

  rdmadev::cm::Manager& manager;

 private:
  enum class Phase : uint8_t { idle, listening, resolving, resolved, connecting };
  using Options = std::array<std::optional<uint32_t>, RDMADEV_CM_OPT_REUSE_ADDRESS + 1>;

  bool is_datagram() const { return port_space_ == RDMADEV_CM_PS_UDP; }
  bool is_in(rdmadev::cm::State state) const {
    return connection_ != nullptr && connection_->state == state;
  }
  uint32_t option(rdmadev_cm_option which) const;
  uint32_t offered_mtu() const;
  void apply_type_of_service(rdmadev_path& path) const;
  void apply_options(rdmadev::cm::Terms& terms) const;
  void reserve_events(size_t count);
  void post(const rdmadev::cm::ConnectionEvent& raised);

  Result<> start_on_ethernet(const SocketAddress& peer);
  Result<> start_on_infiniband(const SocketAddress& peer, rdmadev::Duration timeout);
  Result<> take_path(const rdmadev_sa_path& found);
  void end_resolution(int status);

  Result<rdmadev_cm_param> check_param(const rdmadev_cm_param* given, size_t room) const;
  void describe_qp(const rdmadev_cm_param& param, rdmadev::cm::EndParameters& local) const;
  void match_peer_read_depths();

  Result<rdmadev::cm::Transition> move_to(rdmadev_qp_state state) const;
  Result<> make_qp_ready();
  Result<> move_qp_to_error(Time now);
  void finish_moving_qp(Time now);
  void on_qp_moved(const Result<>& result, Time now);

  rdmadev::cm::Channel* channel_;
  std::shared_ptr<rdmadev::cm::IdState> shared_;
  std::vector<std::unique_ptr<rdmadev::cm::PostedEvent>> reserved_events_;
  uint32_t port_space_;
  Phase phase_ = Phase::idle;
  Options options_;
  std::optional<SocketAddress> local_;
  std::optional<SocketAddress> remote_;
  std::optional<rdmadev::cm::Ports::Table::iterator> binding_;

  size_t backlog_ = 0;
  std::unordered_set<rdmadev_cm_id*> requests_;  // that count against the backlog
  rdmadev_cm_id* listener_ = nullptr;            // while it is one of those

  rdmadev::cm::Route route_;  // until there is a connection
  Time resolution_deadline_{};
  std::unique_ptr<rdmadev::mad::Subscription> path_query_;

  rdmadev::cm::Connection* connection_ = nullptr;
  std::optional<rdmadev::cm::AttachedQp> qp_;
  std::optional<rdmadev_qp_state> moving_qp_to_;
  bool wants_qp_stopped_ = false;
  bool qp_stopped_ = false;
  std::array<std::byte, RDMADEV_CM_MAX_ACCEPT_DATA> reply_data_{};  // for ESTABLISHED
  // Events held back until the QP is in the state that they imply.
  std::array<std::unique_ptr<rdmadev::cm::PostedEvent>, rdmadev::cm::most_events> held_events_;
};
