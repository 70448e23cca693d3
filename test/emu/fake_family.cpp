#include "test/emu/fake_family.hpp"

#include <algorithm>
#include <stdexcept>

namespace rdmadev::emu::test {
namespace {

using namespace std::chrono_literals;

template <class T>
T value_of(Result<T> result) {
  if (!result) {
    throw std::runtime_error(result.error().message);
  }
  return std::move(*result);
}

void fill(SegmentList& list, const std::vector<Segment>& segments) {
  list.count = segments.size();
  std::ranges::copy(segments, list.items.begin());
}

template <class Completion>
std::vector<Status> statuses_of(const std::vector<Completion>& completions) {
  std::vector<Status> statuses(completions.size());
  std::ranges::transform(completions, statuses.begin(), &Completion::status);
  return statuses;
}

}  // namespace

Bytes pattern(size_t size, uint32_t seed) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) {
    seed = seed * 1664525 + 1013904223;
    byte = static_cast<std::byte>(seed >> 24);
  }
  return bytes;
}

void FakeQp::post(Request request) {
  requests.push_back(std::move(request));
  qp->ring_send();
}

void FakeQp::change(QpState state, const std::function<void(QpAttributes&)>& edit) const {
  QpAttributes attributes = qp->attributes();
  if (edit) {
    edit(attributes);
  }
  if (!qp->modify(state, attributes)) {
    throw std::runtime_error("the transition was refused");
  }
}

std::vector<Status> FakeQp::send_statuses() const { return statuses_of(sent); }
std::vector<Status> FakeQp::receive_statuses() const { return statuses_of(received); }

bool FakeQp::fetch_send(SendWqe& wqe) {
  if (fetched_ == requests.size()) {
    return false;
  }
  wqe.cookie = fetched_++;
  reload_send(wqe);
  return true;
}

void FakeQp::reload_send(SendWqe& wqe) {
  const Request& request = requests.at(wqe.cookie);
  wqe.opcode = request.opcode;
  wqe.fence = request.fence;
  wqe.signalled = request.signalled;
  wqe.solicited = request.solicited;
  wqe.inline_data = request.inline_data;
  wqe.error = Status::local_qp_operation;
  wqe.immediate = request.immediate;
  wqe.remote_key = request.remote.key;
  wqe.remote_address = request.remote.address;
  wqe.swap_or_add = request.swap_or_add;
  wqe.compare = request.compare;
  wqe.swap_mask = request.swap_mask;
  wqe.compare_mask = request.compare_mask;
  wqe.xrc_srq = request.xrc_srq;
  wqe.remote_qp = request.remote_qp;
  wqe.qkey = request.qkey;
  wqe.path = request.path;
  fill(wqe.segments, request.local);
}

Take FakeQp::take_receive(const Arrival& arrival, ReceiveWqe& wqe) {
  if (receives_.empty()) {
    return Take::empty;
  }
  const Receive receive = std::move(receives_.front());
  receives_.pop_front();
  last_first_payload.assign(arrival.payload.begin(), arrival.payload.end());
  last_xrc_srq = arrival.xrc_srq;
  wqe.cookie = taken_++;
  wqe.pd = receive.pd;
  wqe.skip = receive.skip;
  wqe.inline_limit = receive.inline_limit;
  fill(wqe.segments, receive.segments);
  if (receive.rendezvous) {
    wqe.rendezvous = *receive.rendezvous;
    return Take::rendezvous;
  }
  return receive.malformed ? Take::malformed : Take::taken;
}

void FakeQp::complete_receive(const ReceiveCompletion& completion) {
  received.push_back(completion);
  last_inline_data.assign(completion.inline_data.begin(), completion.inline_data.end());
}

void FakeQp::flush_receives() {
  for (; !receives_.empty(); receives_.pop_front()) {
    received.push_back({.cookie = taken_++, .status = Status::flushed});
  }
}

std::optional<uint32_t> FakeQp::xrc_srq_pd(uint32_t srq) {
  return xrc_srq_pds.contains(srq) ? std::optional{xrc_srq_pds[srq]} : std::nullopt;
}

FakeCard::FakeCard(uint8_t host, const std::string& keys) : host_(host) {
  DeviceArgs args = value_of(
      DeviceArgs::parse(fmt::format("fake,mac=02:00:00:00:00:{0:02x},lid={0},{1}", host, keys)));
  port = value_of(Port::open(args));
  args.accept();
  transport = make_transport(*port, *this);
  if (port->link_layer() == LinkLayer::ethernet) {
    port->set_mtu(Port::max_mtu);
    port->set_address(ipv4_index, LocalAddress{wire::gid_of({192, 0, 2, host}), port->mac()});
    port->set_address(ipv6_index, LocalAddress{wire::link_local_gid(port->guid()), port->mac()});
    port->set_address(vlan_index, LocalAddress{wire::gid_of({198, 51, 100, host}), port->mac(), 5});
    port->set_address(
        roce_v1_index,
        LocalAddress{.gid = wire::gid_of({192, 0, 2, host}), .mac = port->mac(), .roce_v1 = true});
  }
}

Region& FakeCard::add_region(Bytes bytes, Rights rights) {
  Region& region = regions_.emplace_back();
  region.key = 0x1000 * regions_.size() + host_;
  region.start = uint64_t{region.key} << 32;
  region.length = bytes.size();
  region.pd = test_pd;
  region.rights = rights;
  region.bytes = std::move(bytes);
  valid_[region.key] = &region;
  return region;
}

FakeQp& FakeCard::add_qp(QpType type) {
  FakeQp& queues = qps.emplace_back();
  queues.number = host_ << 16 | qps.size();
  queues.qp = transport->create_qp(type, queues.number, queues);
  return queues;
}

Path FakeCard::path_to(const FakeCard& peer, uint8_t index) const {
  return {.gid = peer.port->address(index)->gid,
          .mac = peer.port->mac(),
          .lid = peer.port->lid(),
          .udp_source_port = static_cast<uint16_t>(0xc000 + host_),
          .source_index = index,
          .hop_limit = 64};
}

const MemoryKey* FakeCard::find(uint32_t key) {
  const auto found = valid_.find(key);
  return found == valid_.end() ? nullptr : found->second;
}

// Pages of an odd size put a boundary into many packets.
std::span<std::byte> FakeCard::map(const MemoryKey& key, uint64_t offset, uint64_t length,
                                   DmaDirection /*direction*/) {
  constexpr uint64_t page_size = 2500;
  Region& region = *valid_.at(static_cast<const Region&>(key).key);
  if (length == 0 || offset + length > region.bytes.size()) {
    throw std::logic_error("the transport mapped a range that it had not checked");
  }
  return std::span{region.bytes}.subspan(
      offset, region.unmapped ? 0 : std::min(length, page_size - offset % page_size));
}

QpAttributes usual_attributes() {
  return {.pd = test_pd,
          .remote_rights = all_rights,
          .qkey = 0x1234,
          .mtu = 1024,
          .receive_psn = 0xfffffd,
          .send_psn = 0xfffffd,
          .ack_timeout = 14,
          .retry_count = 7,
          .rnr_retry = 7,
          .min_rnr_timer = 12,
          .initiator_depth = 4,
          .responder_depth = 4};
}

void bring_up(FakeQp& qp, const QpAttributes& attributes, QpState until) {
  for (const QpState state : {QpState::init, QpState::rtr, QpState::rts}) {
    if (state <= until) {
      qp.change(state, [&](QpAttributes& current) { current = attributes; });
    }
  }
}

void join(const FakeCard& card, FakeQp& qp, const FakeCard& peer_card, FakeQp& peer,
          const QpAttributes& attributes) {
  const auto towards = [&](const FakeCard& from, const FakeCard& to, const FakeQp& remote) {
    QpAttributes directed = attributes;
    directed.path = from.path_to(to, attributes.path.source_index);
    directed.path.global = attributes.path.global;
    directed.path.traffic_class = attributes.path.traffic_class;
    directed.remote_qp = remote.number;
    return directed;
  };
  bring_up(qp, towards(card, peer_card, peer));
  bring_up(peer, towards(peer_card, card, qp));
}

void Simulation::step(Time limit) {
  bool worked = false;
  for (FakeCard* card : cards_) {
    worked = card->transport->step(now) || worked;
  }
  for (FakeCard* card : cards_) {
    limit = std::min(limit, card->transport->next_deadline());
  }
  now = std::max(now + 1us, worked ? now : limit);
}

void Simulation::run_until(const std::function<bool()>& done) {
  for (const Time limit = now + 1h; !done(); step(limit)) {
    if (now >= limit) {
      throw std::runtime_error("the simulation is stuck");
    }
  }
}

void Simulation::run_for(Duration duration) {
  for (const Time limit = now + duration; now < limit;) {
    step(limit);
  }
}

CardPair::CardPair(const std::string& keys_a, const std::string& keys_b)
    : a(1, fmt::format("cable={},{}", static_cast<void*>(this), keys_a)),
      b(2, fmt::format("cable={},{}", static_cast<void*>(this), keys_b)) {
  cards_ = {&a, &b};
}

Connection CardPair::connect(const QpAttributes& attributes, QpType type) {
  FakeQp& requester = a.add_qp(type);
  FakeQp& responder = b.add_qp(type == QpType::xrc_initiator ? QpType::xrc_target : type);
  join(a, requester, b, responder, attributes);
  return {requester, responder};
}

Status CardPair::run(FakeQp& qp, Request request) {
  const uint64_t cookie = qp.requests.size();
  qp.post(std::move(request));
  run_until([&] { return !qp.sent.empty() && qp.sent.back().cookie == cookie; });
  return qp.sent.back().status;
}

}  // namespace rdmadev::emu::test
