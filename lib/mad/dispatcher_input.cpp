// What becomes of each MAD that arrives.
#include <algorithm>

#include "lib/mad/directed_route.hpp"
#include "lib/mad/dispatcher.hpp"
#include "lib/wire/mad_attributes.hpp"

namespace rdmadev::mad {
namespace {

constexpr size_t receive_burst = 64;
constexpr size_t max_relays = 1024;
constexpr Duration refill_pause = std::chrono::milliseconds{100};

bool is_get_or_set(Header mad) {
  const uint32_t method = mad.get(MadHeader::method);
  return method == wire::mad_method::get || method == wire::mad_method::set;
}

bool is_for_firmware(Header mad) {
  namespace mad_class = wire::mad_class;
  const uint8_t mgmt_class = class_of(mad);
  if (mad_class::is_subnet(mgmt_class)) {
    // SMInfo goes to a subnet manager's agent, not to the firmware.
    return (is_get_or_set(mad) || mad.get(MadHeader::method) == wire::mad_method::trap_repress) &&
           mad.get<wire::SubnetAttribute>(MadHeader::attribute) != wire::SubnetAttribute::sm_info;
  }
  return is_get_or_set(mad) &&
         (mgmt_class == mad_class::performance || mgmt_class == mad_class::congestion_control ||
          mgmt_class == mad_class::first_vendor || mgmt_class == mad_class::first_vendor + 1);
}

uint32_t oui_of(Header mad) {
  return wire::mad_class::has_oui(class_of(mad)) ? mad.get(MadHeader::oui) : 0;
}

void mark_as_answer(MadBytes& mad) {
  if (class_of(header_of(mad)) == wire::mad_class::subnet_directed) {
    View<wire::Smp>{mad.data()}.set(wire::Smp::returning, true);
  }
}

}  // namespace

bool Dispatcher::receive(Time now) {
  // Acknowledging more segments now would make the sender overrun the receive queue.
  if (pool_.is_growing()) {
    if (!pool_.grow_without_waiting().value_or(true)) {
      return true;
    }
    refill_without_waiting(now);
  }
  std::array<IncomingMad, receive_burst> burst;
  const size_t count = channel_->receive(burst);
  for (const IncomingMad& incoming : std::span{burst}.first(count)) {
    // A MAD for which the heap has no room is dropped.
    const Result<bool> kept =
        catch_bad_alloc([&]() -> Result<bool> { return take(incoming, now); });
    counters_.dropped += kept ? 0 : 1;
    if (!kept.value_or(false)) {
      pool_.give(incoming.buffer);
    }
  }
  reassembly_.acknowledge_burst(now);
  refill_without_waiting(now);

  bool worked = count != 0;
  while (const std::optional<MadBytes> smp = outbox_.take_local()) {
    take_single(*smp, local_source(*smp), now);
    worked = true;
  }
  return worked;
}

Result<> Dispatcher::fill_receive_queue() {
  while (channel_->buffers_wanted() != 0) {
    RDMADEV_TRY(supply_burst());
  }
  return {};
}

void Dispatcher::refill_without_waiting(Time now) {
  while (channel_->buffers_wanted() != 0 && now >= refill_time_) {
    const Result<bool> ready = pool_.grow_without_waiting();
    if (ready && !*ready) {
      return;
    }
    if (!ready || !supply_burst()) {
      refill_time_ = now + refill_pause;
    }
  }
}

Result<> Dispatcher::supply_burst() {
  std::array<MadBuffer, receive_burst> buffers;
  const size_t wanted = std::min(channel_->buffers_wanted(), buffers.size());
  const size_t count = RDMADEV_TRY(pool_.take(std::span{buffers}.first(wanted)));
  channel_->supply(std::span{buffers}.first(count));
  return {};
}

bool Dispatcher::take(const IncomingMad& incoming, Time now) {
  const Header header{incoming.buffer + mad_offset_};
  if (!incoming.valid || header.get(MadHeader::base_version) != wire::mad_base_version ||
      wire::mad_class::is_subnet(class_of(header)) != incoming.on_qp0) [[unlikely]] {
    ++counters_.malformed;
    return false;
  }
  ++counters_.received;
  if (is_rmpp(header)) {
    return take_rmpp(header, incoming, now);
  }
  auto mad = load<MadBytes>(header.bytes().data());
  if (class_of(header) == wire::mad_class::subnet_directed &&
      !reach_port(mad, channel_->port_number())) {
    ++counters_.malformed;
  } else {
    take_single(mad, incoming.source, now);
  }
  return false;
}

bool Dispatcher::take_rmpp(Header mad, const IncomingMad& incoming, Time now) {
  const rdmadev_mad_address& source = incoming.source;
  const Key key = Key::of(mad, source);
  const std::optional<RmppStatus> fault = fault_in(mad);
  const bool data = mad.get<RmppType>(MadHeader::rmpp_type) == RmppType::data;
  if (!fault && data) [[likely]] {
    if (const auto kept = reassembly_.take_segment(key, mad, incoming.buffer, source, now)) {
      return *kept;
    }
  } else if (!fault && take_control(mad, key, now)) {
    return false;
  }

  const Agent* const agent = owner_of(mad);
  auto whole = load<MadBytes>(mad.bytes().data());
  if (fault) {
    const bool receiving = reassembly_.end_transfer(key, ending_for(*fault));
    const bool sending = outbox_.end_transfer(key.reversed(), ending_for(*fault));
    if (receiving || sending || (agent != nullptr && agent->runs_rmpp())) {
      ++counters_.rmpp_aborts;
      outbox_.post(refusal_for(mad, *fault), source, now);
      return false;
    }
  }
  const bool first = data && mad.get<bool>(MadHeader::rmpp_first);
  if (agent != nullptr ? !agent->runs_rmpp() : first) {
    take_single(whole, source, now);
    return false;
  }
  if (!first || (key.response && outbox_.waiting(key.reversed()) == nullptr)) {
    ++counters_.unmatched;
    return false;
  }
  // Linux answers a request that no agent serves with its first segment (generate_unmatched_resp).
  if (key.response && outbox_.is_transferring(key.reversed()) &&
      mad.get(MadHeader::status) == wire::mad_status::unsupported_attribute) {
    clear_rmpp_header(whole);
    take_single(whole, source, now);
    return false;
  }
  reassembly_.begin(key, whole, source,
                    key.response ? *outbox_.waiting(key.reversed()) : Ticket{agent->id}, now);
  if (key.response) {
    outbox_.hand_over(key.reversed());
  }
  return reassembly_.take_segment(key, mad, incoming.buffer, source, now).value_or(false);
}

// Handles an ACK, STOP or ABORT, for a transfer in either direction. False if it matches none.
bool Dispatcher::take_control(Header mad, const Key& key, Time now) {
  if (mad.get<RmppType>(MadHeader::rmpp_type) == RmppType::ack) {
    const bool turns_round =
        mad.get(MadHeader::segment) == 0 &&
        reassembly_.set_reply_window(key, mad.get(MadHeader::length_or_window));
    return outbox_.take_ack(key.reversed(), mad, now) || turns_round;
  }
  const Ending ending = ending_for(mad.get<RmppStatus>(MadHeader::rmpp_status));
  if (!outbox_.end_transfer(key.reversed(), ending) && !reassembly_.end_transfer(key, ending)) {
    return false;
  }
  ++(ending.code == ENOBUFS ? counters_.rmpp_stops : counters_.rmpp_aborts);
  return true;
}

void Dispatcher::take_single(MadBytes mad, const rdmadev_mad_address& source, Time now) {
  const Header header = header_of(mad);
  if (infiniband_ && is_for_firmware(header)) {
    if (relays_.size() < max_relays) {
      relays_.push_back({mad, source});
    } else {
      ++counters_.dropped;
    }
    return;
  }
  const auto message = [&] { return std::make_unique<Message>(Message{mad, source}); };
  const Key key = Key::of(header, source);
  if (key.response && outbox_.waiting(key.reversed()) != nullptr) {
    std::unique_ptr<Message> response = message();
    events_.push_back(done(outbox_.hand_over(key.reversed()), {}, std::move(response)));
    return;
  }
  const Agent* const agent = owner_of(header);
  // An agent that runs its own RMPP gets many responses to one request.
  if (key.response && (agent == nullptr || !is_rmpp(header))) {
    ++counters_.unmatched;
  } else if (agent == nullptr) {
    answer_unserved(mad, source, now);
  } else if (!agent->refused.empty()) {
    ++counters_.dropped;
  } else {
    events_.push_back({.agent = agent->id, .message = message()});
  }
}

void Dispatcher::answer_unserved(MadBytes request, const rdmadev_mad_address& source, Time now) {
  ++counters_.unserved;
  const View<MadHeader> header{request.data()};
  if (!is_get_or_set(header)) {
    return;
  }
  const uint8_t mgmt_class = class_of(header);
  const uint32_t oui = oui_of(header);
  const bool knows_class = servers_.lower_bound({mgmt_class, oui, 0}) !=
                           servers_.upper_bound({mgmt_class, oui, UINT8_MAX});
  const bool knows_version =
      servers_.contains({mgmt_class, oui, header.get<uint8_t>(MadHeader::class_version)});
  header.set(MadHeader::method, wire::mad_method::get_response)
      .set(MadHeader::status, knows_class && !knows_version
                                  ? wire::mad_status::bad_version
                                  : wire::mad_status::unsupported_attribute);
  if (is_rmpp(header)) {
    clear_rmpp_header(request);
  }
  mark_as_answer(request);
  outbox_.post(request, source, now);
}

Dispatcher::Agent* Dispatcher::owner_of(Header mad) const {
  if (wire::is_response(mad)) {
    const auto found = agents_.find(mad.get(MadHeader::transaction) >> 32);
    return found == agents_.end() ? nullptr : found->second.get();
  }
  const uint32_t method = mad.get(MadHeader::method);
  const auto [first, last] = servers_.equal_range(
      {class_of(mad), oui_of(mad), mad.get<uint8_t>(MadHeader::class_version)});
  const auto found = std::find_if(first, last, [&](const auto& server) {
    return (server.second->attr.method_mask[method / 64] >> method % 64 & 1) != 0;
  });
  return found == last ? nullptr : found->second;
}

bool Dispatcher::relay(Time now) {
  if (!relaying_) {
    if (relays_.empty()) {
      return false;
    }
    Relay& next = relaying_.emplace(relays_.front());
    relays_.pop_front();
    relay_wants_answer_ = is_get_or_set(header_of(next.mad));
    if (!catch_bad_alloc([&] { return channel_->start_relay(next.mad, next.source); })) {
      ++counters_.dropped;
      relaying_.reset();
    }
  } else if (const std::optional<Result<>> result = channel_->poll_relay()) {
    ++(*result ? counters_.relayed : counters_.dropped);
    // Send only a response. A request to a local route would be relayed again, for ever.
    if (*result && relay_wants_answer_ &&
        header_of(relaying_->mad).get(MadHeader::method) == wire::mad_method::get_response) {
      mark_as_answer(relaying_->mad);
      outbox_.post(relaying_->mad, relaying_->source, now);
    }
    relaying_.reset();
  }
  return true;
}

}  // namespace rdmadev::mad
