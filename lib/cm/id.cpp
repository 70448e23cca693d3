// An id's life, its options and its addresses.
#include "lib/cm/id.hpp"

#include "lib/cm/manager.hpp"
#include "lib/rdmadev/api.hpp"

using namespace rdmadev;
using namespace rdmadev::cm;

namespace {

struct OptionRule {
  std::string_view name;
  uint32_t min;
  uint32_t max;
  uint32_t usual;
};

constexpr std::array<OptionRule, RDMADEV_CM_OPT_REUSE_ADDRESS + 1> option_rules{{
    {"RDMADEV_CM_OPT_TOS", 0, UINT8_MAX, 0},
    {"RDMADEV_CM_OPT_ACK_TIMEOUT", 0, 31, 17},
    {"RDMADEV_CM_OPT_MIN_RNR_TIMER", 0, 31, 12},
    {"RDMADEV_CM_OPT_RESPONSE_TIMEOUT", 0, Protocol::max_timeout, 18},
    {"RDMADEV_CM_OPT_RETRIES", 0, 15, 15},
    {"RDMADEV_CM_OPT_MAX_MTU", 256, 4096, 4096},
    {"RDMADEV_CM_OPT_IPV6_ONLY", 0, 1, 0},
    {"RDMADEV_CM_OPT_REUSE_ADDRESS", 0, 1, 0},
}};

constexpr uint32_t usual_backlog = 1024;
constexpr uint32_t max_backlog = 65536;

}  // namespace

rdmadev_cm_id::rdmadev_cm_id(Channel& channel, uint32_t port_space, void* first_context)
    : manager(channel.manager),
      channel_(&channel),
      shared_(std::make_shared<IdState>(first_context)),
      port_space_(port_space) {
  ++channel_->ids;
}

rdmadev_cm_id::~rdmadev_cm_id() { --channel_->ids; }

void rdmadev_cm_id::retire(Time now) {
  shared_->standing = Standing::destroyed;
  finish_moving_qp(now);
  leave_backlog();
  for (rdmadev_cm_id* request : std::exchange(requests_, {})) {
    request->listener_ = nullptr;
    if (Standing unseen = Standing::unseen;
        request->shared_->standing.compare_exchange_strong(unseen, Standing::destroyed)) {
      manager.destroy(*request, now);
    }
  }
  if (binding_) {
    manager.ports().unbind(*binding_);
  }
  if (connection_ != nullptr) {
    manager.protocol().release(*connection_, now);
  }
}

void rdmadev_cm_id::leave_backlog() {
  if (listener_ != nullptr) {
    std::exchange(listener_, nullptr)->requests_.erase(this);
  }
}

Result<> rdmadev_cm_id::set_option(uint32_t which, uint32_t value) {
  if (which >= option_rules.size()) {
    return fail(EOPNOTSUPP, "there is no option {}", which);
  }
  const OptionRule& rule = option_rules[which];
  RDMADEV_TRY(check_range(rule.name, value, rule.min, rule.max));
  if (which == RDMADEV_CM_OPT_IPV6_ONLY && phase_ != Phase::idle) {
    return fail(EINVAL, "{} must be set before the id listens or resolves", rule.name);
  }
  if (connection_ != nullptr && !is_in(State::request_received)) {
    return fail(EINVAL, "{} must be set before connect or accept", rule.name);
  }
  options_[which] = value;
  if (binding_) {
    (*binding_)->second.ipv6_only = option(RDMADEV_CM_OPT_IPV6_ONLY) != 0;
    (*binding_)->second.reusable = option(RDMADEV_CM_OPT_REUSE_ADDRESS) != 0;
  }
  if (is_in(State::request_received)) {
    apply_options(*connection_);
  }
  return {};
}

uint32_t rdmadev_cm_id::option(rdmadev_cm_option which) const {
  return options_[which].value_or(option_rules[which].usual);
}

// Linux accepts an MTU that its link cannot carry, and the connection then hangs at the first large
// message. So we offer jumbo frames only if the user has asked for them.
uint32_t rdmadev_cm_id::offered_mtu() const {
  constexpr uint32_t fits_any_ethernet = 1024;
  const bool unknown = manager.net() != nullptr && !manager.device().settings().mtu_is_given;
  const uint32_t limit =
      options_[RDMADEV_CM_OPT_MAX_MTU].value_or(unknown ? fits_any_ethernet : route_.mtu);
  return std::bit_floor(std::min(route_.mtu, limit));
}

// On Ethernet the type of service also gives the priority. Linux's iboe_tos_to_sl() looks it up in
// the interface's egress map or traffic classes. There is no interface here, so the port's DSCP map
// serves, and the VLAN tag agrees with what a port that trusts DSCP makes of the packet.
void rdmadev_cm_id::apply_type_of_service(rdmadev_path& path) const {
  if (!options_[RDMADEV_CM_OPT_TOS] && is_in(State::request_received)) {
    return;
  }
  path.traffic_class = options_[RDMADEV_CM_OPT_TOS].value_or(path.traffic_class);
  if (manager.net() != nullptr) {
    path.sl = manager.device().hca().dscp_map()[path.traffic_class >> 2];
  }
}

// Applies only the options that were set, so that a server otherwise uses its client's values.
void rdmadev_cm_id::apply_options(Terms& terms) const {
  const auto apply = [this](rdmadev_cm_option which, uint8_t& value) {
    value = options_[which].value_or(value);
  };
  apply_type_of_service(terms.route.peer.path);
  apply(RDMADEV_CM_OPT_ACK_TIMEOUT, terms.ack_timeout);
  apply(RDMADEV_CM_OPT_RESPONSE_TIMEOUT, terms.response_timeout);
  apply(RDMADEV_CM_OPT_RETRIES, terms.max_retries);
}

rdmadev_cm_info rdmadev_cm_id::describe() const {
  const Route& route = connection_ != nullptr ? connection_->route : route_;
  rdmadev_path path = route.peer.path;
  if (connection_ == nullptr) {
    apply_type_of_service(path);
  }
  return {.path_mtu = connection_ != nullptr ? route.mtu : offered_mtu(),
          .local = local_ ? local_->write() : sockaddr_storage{},
          .remote = remote_ ? remote_->write() : sockaddr_storage{},
          .path = path};
}

Result<> rdmadev_cm_id::bind(const SocketAddress& address) {
  if (local_) {
    return fail(EINVAL, "the id is bound already");
  }
  if (!address.is_wildcard() && !RDMADEV_TRY(manager.index_of(address.ip))) {
    return fail(EADDRNOTAVAIL, "{} is not an address of {}", net::to_text(address.ip),
                manager.device().info().name);
  }
  const auto place =
      RDMADEV_TRY(manager.ports().bind(port_space_, address.port,
                                       {address.ip, option(RDMADEV_CM_OPT_IPV6_ONLY) != 0,
                                        option(RDMADEV_CM_OPT_REUSE_ADDRESS) != 0, this}));
  binding_ = place;
  local_ = {address.ip, static_cast<uint16_t>(place->first)};
  return {};
}

Result<> rdmadev_cm_id::listen(uint32_t backlog) {
  RDMADEV_TRY(check_range("backlog", backlog, 0, max_backlog));
  if (phase_ != Phase::idle && phase_ != Phase::listening) {
    return fail(EINVAL, "the id has a peer, so it cannot listen");
  }
  if (!local_) {
    RDMADEV_TRY(bind({}));
  }
  if (binding_) {
    RDMADEV_TRY(manager.ports().listen(*binding_));
  }
  phase_ = Phase::listening;
  backlog_ = backlog == 0 ? usual_backlog : backlog;
  return {};
}

Admission rdmadev_cm_id::admit(Connection& request, const SocketAddress& client,
                               Bytes private_data) {
  if (request.datagram != is_datagram()) {
    return {Admission::no_listener};
  }
  if (requests_.size() >= backlog_) {
    return {Admission::no_room};
  }
  const uint32_t mtu =
      std::bit_floor(std::min(option(RDMADEV_CM_OPT_MAX_MTU), manager.device().port().active_mtu));
  if (request.datagram) {
    request.route.mtu = mtu;
  } else if (request.route.mtu > mtu) {
    return {Admission::mtu_too_large, mtu};
  }
  rdmadev_cm_id& id = manager.create_id(*channel_, port_space_, shared_->context);
  try {
    id.reserve_events(most_events);
    requests_.insert(&id);
  } catch (const std::bad_alloc&) {
    manager.destroy(id, {});
    throw;
  }
  id.shared_->standing = Standing::unseen;
  id.phase_ = Phase::connecting;
  id.options_ = options_;
  id.local_ = {request.route.local_gid, local_.value_or(SocketAddress{}).port};
  id.remote_ = client;
  id.listener_ = this;
  id.connection_ = &request;
  request.owner = &id;
  id.apply_options(request);
  id.match_peer_read_depths();
  id.post({RDMADEV_CM_EVENT_CONNECT_REQUEST, 0, private_data});
  return {Admission::admitted};
}

Result<> rdmadev_cm_id::resolve(const SocketAddress& peer, Duration timeout, Time now) {
  if (phase_ != Phase::idle) {
    return fail(EINVAL, "the id listens, or has a peer already");
  }
  reserve_events(1);
  if (!local_) {
    RDMADEV_TRY(bind({wire::is_ipv4(peer.ip) ? wire::gid_of({}) : wire::Gid{}}));
  }
  const bool ethernet = manager.net() != nullptr;
  RDMADEV_TRY(ethernet ? start_on_ethernet(peer) : start_on_infiniband(peer, timeout));
  phase_ = Phase::resolving;
  remote_ = peer;
  route_.remote_gid = peer.ip;
  resolution_deadline_ = now + timeout;
  if (ethernet) {
    go_on_resolving(now);
  }
  return {};
}

Result<> rdmadev_cm_id::start_on_ethernet(const SocketAddress& peer) {
  const wire::Gid own = local_.value_or(SocketAddress{}).ip;
  rdmadev_path path{.dgid = std::bit_cast<rdmadev_gid>(peer.ip),
                    .sgid_index = manager.net()->index_of(own).value_or(RDMADEV_NET_ANY_GID)};
  RDMADEV_TRY(manager.net()->route(path));
  manager.watch_resolution(*this);
  route_ = {.peer = {path},
            .local_gid = RDMADEV_TRY(manager.address(path.sgid_index)),
            .mtu = manager.device().port().active_mtu};
  return {};
}

// A peer that is still starting may answer later, so it is asked until the deadline.
bool rdmadev_cm_id::go_on_resolving(Time now) {
  if (phase_ != Phase::resolving) {
    return false;
  }
  net::Resolution resolution = net::Resolution::pending;
  (void)catch_bad_alloc([&] {
    resolution = manager.net()->resolve(route_.peer.path, now);
    return Result<>{};
  });
  if (resolution == net::Resolution::done) {
    end_resolution(0);
  } else if (now >= resolution_deadline_) {
    end_resolution(-EHOSTUNREACH);
  }
  return phase_ == Phase::resolving;
}

Result<> rdmadev_cm_id::start_on_infiniband(const SocketAddress& peer, Duration timeout) {
  if (wire::is_ipv4(peer.ip)) {
    return fail(ENETUNREACH, "an InfiniBand port has no IPv4: give the peer's GID, as IPv6");
  }
  // Read now, so that the background step which gets the SA's answer need not ask the firmware.
  RDMADEV_TRY(manager.read_subnet());
  path_query_ = RDMADEV_TRY(manager.mads().query_path(
      std::bit_cast<rdmadev_gid>(peer.ip), timeout, [this](Result<rdmadev_sa_path> path, Time) {
        const Result<> taken =
            catch_bad_alloc([&]() -> Result<> { return take_path(RDMADEV_TRY(std::move(path))); });
        end_resolution(taken ? 0 : -taken.error().code);
      }));
  return {};
}

Result<> rdmadev_cm_id::take_path(const rdmadev_sa_path& found) {
  route_.peer = {.path = found.path, .pkey_index = RDMADEV_TRY(manager.pkey_index_of(found.pkey))};
  route_.local_gid = RDMADEV_TRY(manager.address(0));
  route_.local_lid = RDMADEV_TRY(manager.lid());
  route_.mtu = std::min(found.path_mtu, manager.device().port().active_mtu);
  route_.pkey = found.pkey;
  route_.rate = found.rate;
  return {};
}

void rdmadev_cm_id::end_resolution(int status) {
  phase_ = status == 0 ? Phase::resolved : Phase::idle;
  if (status != 0) {
    remote_.reset();
    route_ = {};
  } else if (local_) {
    local_->ip = route_.local_gid;
  }
  post({status == 0 ? RDMADEV_CM_EVENT_ROUTE_RESOLVED : RDMADEV_CM_EVENT_ADDR_ERROR, status});
}

void rdmadev_cm_id::reserve_events(size_t count) {
  reserved_events_.reserve(count);
  while (reserved_events_.size() < count) {
    reserved_events_.push_back(std::make_unique<PostedEvent>());
  }
}

void rdmadev_cm_id::post(const ConnectionEvent& raised) {
  rdmadev_cm_event event{.type = raised.type,
                         .status = raised.status,
                         .id = this,
                         .private_data_len = static_cast<uint32_t>(raised.private_data.size())};
  std::ranges::copy(raised.private_data, reinterpret_cast<std::byte*>(event.private_data));
  if (raised.type == RDMADEV_CM_EVENT_CONNECT_REQUEST) {
    event.listen_id = listener_;
  }
  if (connection_ != nullptr) {
    event.responder_resources = connection_->local.responder_resources;
    event.initiator_depth = connection_->local.initiator_depth;
    event.retry_count = connection_->retry_count;
    event.rnr_retry_count = connection_->remote.rnr_retry_count;
    event.srq = connection_->remote.srq ? 1 : 0;
    event.qp_num = connection_->remote.qpn;
    event.qkey = connection_->remote.qkey;
  }
  *reserved_events_.back() = {event, shared_};
  if (moving_qp_to_) {
    *std::find(held_events_.begin(), held_events_.end(), nullptr) =
        std::move(reserved_events_.back());
  } else {
    channel_->post(std::move(reserved_events_.back()));
  }
  reserved_events_.pop_back();
}
