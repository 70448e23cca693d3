#include "lib/nvmf/host_queue.hpp"

#include <arpa/inet.h>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

constexpr uint8_t max_retries = 7;
constexpr uint32_t sends_per_command = 2;  // a registration and the capsule, or an invalidation

[[noreturn]] void fail_for(const rdmadev_cm_event& event) {
  if (event.type == RDMADEV_CM_EVENT_DISCONNECTED) {
    fail("the target has closed the connection");
  }
  if (event.type != RDMADEV_CM_EVENT_REJECTED) {
    fail("cannot reach the target ({}); check its address and the cable",
         rdmadev_cm_event_str(event.type));
  }
  if (event.status == RDMADEV_CM_REJECT_NO_LISTENER) {
    fail("no target listens on that port");
  }
  if (event.status == RDMADEV_CM_REJECT_CONSUMER) {
    fail("the target refused the queue: {}",
         name_of(load<QueueRefusal>(event.private_data).reason));
  }
  fail("the target's connection manager refused, with reason {}", event.status);
}

}  // namespace

sockaddr_storage parse_address(const std::string& text, uint16_t port) {
  sockaddr_storage address{};
  sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (inet_pton(AF_INET, text.c_str(), &ipv4.sin_addr) == 1) {
    std::memcpy(&address, &ipv4, sizeof ipv4);
  } else if (inet_pton(AF_INET6, text.c_str(), &ipv6.sin6_addr) == 1) {
    std::memcpy(&address, &ipv6, sizeof ipv6);
  } else {
    fail("'{}' is not an address such as 192.0.2.1 or 2001:db8::1", text);
  }
  return address;
}

HostQueue::HostQueue(const Route& route, const Buffer& memory, uint32_t max_length,
                     QueueRequest request)
    : route_(route),
      memory_(memory),
      max_pages_(max_length / page_size + 2),
      slots_(std::max<size_t>(request.host_receive_size, 1)),
      capsules_(route.pd, slots_.size() * (sizeof(Command) + sizeof(Completion))),
      channel_(rdmadev::cm_create_channel(route.device)) {
  const auto depth = static_cast<uint32_t>(slots_.size());
  // A command may be answered, and so invalidate, before its own sends have completed.
  const uint32_t sends = depth * (sends_per_command + 1);
  cq_ = rdmadev::create_cq(route.device, {.cqe = sends + depth});
  qp_ = rdmadev::create_qp(
      route.pd,
      {.qp_type = RDMADEV_QPT_RC,
       .send_cq = cq_.get(),
       .recv_cq = cq_.get(),
       .cap = {.max_send_wr = sends, .max_recv_wr = depth, .max_send_sge = 2, .max_recv_sge = 1},
       .flags = RDMADEV_QP_CREATE_MEMORY_OPS});
  answer_elements_.resize(depth);
  for (size_t index = depth; index-- != 0;) {
    slots_[index].id = index;
    free_.push_back(&slots_[index]);
    answer_elements_[index] = capsules_.element(answers() + index, sizeof(Completion));
    queue_receive(index);
  }
  connect(request);
}

Command* HostQueue::commands() const {
  return reinterpret_cast<Command*>(capsules_.bytes().data());
}

Completion* HostQueue::answers() const {
  return reinterpret_cast<Completion*>(commands() + slots_.size());
}

void HostQueue::connect(const QueueRequest& request) {
  id_ = rdmadev::cm_create_id(channel_.get());
  rdmadev::check(rdmadev_cm_set_option(id_.get(), RDMADEV_CM_OPT_TOS, route_.type_of_service));
  rdmadev::check(rdmadev_cm_resolve(id_.get(), reinterpret_cast<const sockaddr*>(&route_.address),
                                    std::chrono::milliseconds(route_.timeout).count()));
  await_event(RDMADEV_CM_EVENT_ROUTE_RESOLVED);
  rdmadev::check(rdmadev_cm_attach_qp(id_.get(), qp_.get(),
                                      RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE));
  post();
  const rdmadev_cm_param parameters{.size = sizeof parameters,
                                    .private_data_len = sizeof request,
                                    .private_data = &request,
                                    .responder_resources = RDMADEV_CM_MAX_DEPTH,
                                    .retry_count = max_retries,
                                    .rnr_retry_count = max_retries};
  rdmadev::check(rdmadev_cm_connect(id_.get(), &parameters));
  await_event(RDMADEV_CM_EVENT_ESTABLISHED);
}

void HostQueue::await_event(rdmadev_cm_event_type expected) {
  const Time deadline = Clock::now() + route_.timeout;
  rdmadev_cm_event event;
  while (rdmadev_cm_get_event(channel_.get(), &event) != 0) {
    if (Clock::now() > deadline) {
      fail("the target has not accepted the connection in {} s", route_.timeout.count());
    }
    route_.idle();
  }
  if (event.type != expected) {
    fail_for(event);
  }
}

void HostQueue::check_connection() {
  if (rdmadev_cm_event event; rdmadev_cm_get_event(channel_.get(), &event) == 0) {
    fail_for(event);
  }
}

HostQueue::Slot& HostQueue::take_slot(uint64_t tag) {
  if (is_full()) {
    fail("the queue is full");
  }
  Slot& slot = *free_.back();
  free_.pop_back();
  slot.tag = tag;
  slot.awaits_answer = true;
  return slot;
}

Command& HostQueue::submit(const Command& command, std::span<std::byte> data, uint64_t tag) {
  Slot& slot = take_slot(tag);
  Command& capsule = commands()[slot.id] = command;
  capsule.id = slot.id;
  slot.elements[0] = capsules_.element(&capsule, sizeof capsule);
  if (data.empty()) {
    queue_capsule(slot, 1);
  } else if (data.size() <= in_capsule_limit_ && !sends_to_host(command)) {
    capsule.sgl = {.length = data.size(), .type = SglType::in_capsule};
    slot.elements[1] = memory_.element(data.data(), data.size());
    queue_capsule(slot, 2);
  } else {
    capsule.sgl = register_data(slot, data, sends_to_host(command));
    queue_capsule(slot, 1);
  }
  return capsule;
}

void HostQueue::submit_capsule(std::span<std::byte> capsule, uint64_t tag) {
  Slot& slot = take_slot(tag);
  if (capsule.size() >= offsetof(Command, nsid)) {
    std::memcpy(&capsule[offsetof(Command, id)], &slot.id, sizeof slot.id);
  }
  slot.elements[0] = memory_.element(capsule.data(), capsule.size());
  queue_capsule(slot, 1);
}

Sgl HostQueue::register_data(Slot& slot, std::span<std::byte> data, bool target_writes) {
  if (!slot.region) [[unlikely]] {
    slot.region = rdmadev::alloc_mr(route_.pd, max_pages_);
  }
  const iovec element{data.data(), data.size()};
  rdmadev_sg_position position{};
  uint64_t length = 0;
  rdmadev::check(
      rdmadev_map_mr_sg(slot.region.get(), memory_.region(), &element, 1, &position, &length));
  if (length != data.size()) {
    fail("{} bytes are more than this queue registers at once", data.size());
  }
  slot.key = rdmadev_inc_rkey(rdmadev_mr_rkey(slot.region.get()));
  slot.is_registered = true;
  const uint32_t access = target_writes ? RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE
                                        : RDMADEV_ACCESS_REMOTE_READ;
  rdmadev_send_wr& request = unposted_registrations_.emplace_back();
  request.opcode = RDMADEV_WR_REG_MR;
  request.new_rkey = slot.key;
  request.wr.reg = {slot.region.get(), access};
  return {reinterpret_cast<uintptr_t>(data.data()), length, slot.key, SglType::keyed_invalidate};
}

// As in the target, requests are filled in where they lie.
rdmadev_send_wr& HostQueue::queue_send(Slot& slot, rdmadev_wr_opcode opcode) {
  ++slot.sends_pending;
  sending_.push_back(&slot);
  rdmadev_send_wr& request = unposted_sends_.emplace_back();
  request.wr_id = ++sends_queued_;
  request.opcode = opcode;
  return request;
}

void HostQueue::queue_capsule(Slot& slot, uint8_t elements) {
  rdmadev_send_wr& request = queue_send(slot, RDMADEV_WR_SEND);
  request.sg_list = slot.elements;
  request.num_sge = elements;
}

void HostQueue::queue_receive(size_t index) {
  rdmadev_recv_wr& request = unposted_receives_.emplace_back();
  request.wr_id = index;
  request.sg_list = &answer_elements_[index];
  request.num_sge = 1;
}

void HostQueue::post() {
  auto& receives = unposted_receives_;
  auto& sends = unposted_sends_;
  if (!receives.empty() &&
      rdmadev_post_recv(qp_.get(), receives.data(), receives.size()) != receives.size()) {
    rdmadev::check(rdmadev_errno());
  }
  receives.clear();
  if (sends.empty()) {
    return;
  }
  sends.back().send_flags |= RDMADEV_SEND_SIGNALED;
  // On mlx4 and qedr a registration waits for all earlier sends, so they go first, together.
  sends.insert(sends.begin(), unposted_registrations_.begin(), unposted_registrations_.end());
  unposted_registrations_.clear();
  if (rdmadev_post_send(qp_.get(), sends.data(), sends.size()) != sends.size()) {
    rdmadev::check(rdmadev_errno());
  }
  sends.clear();
}

std::span<const HostQueue::Done> HostQueue::poll() {
  done_.clear();
  post();
  rdmadev_wc completions[64];
  const uint16_t count = rdmadev_poll(cq_.get(), completions, std::size(completions));
  for (const rdmadev_wc& completion : std::span(completions, count)) {
    if (completion.status != RDMADEV_WC_SUCCESS) {
      fail("the connection to the target has failed: {}", rdmadev_wc_status_str(completion.status));
    }
    if (completion.opcode == RDMADEV_WC_RECV) {
      take_answer(completion);
    } else {
      take_sends_until(completion.wr_id);
    }
  }
  return done_;
}

void HostQueue::take_answer(const rdmadev_wc& completion) {
  const Completion answer = answers()[completion.wr_id];
  queue_receive(completion.wr_id);
  if (completion.byte_len != sizeof answer || answer.command_id >= slots_.size() ||
      !slots_[answer.command_id].awaits_answer) {
    fail("the target has answered a command that is not in flight");
  }
  Slot& slot = slots_[answer.command_id];
  slot.awaits_answer = false;
  slot.completion = answer;
  if ((completion.wc_flags & RDMADEV_WC_WITH_INV) != 0) {
    if (!slot.is_registered || completion.invalidated_rkey != slot.key) {
      fail("the target has invalidated another command's key");
    }
    ++remote_invalidations_;
  } else if (slot.is_registered) {
    queue_send(slot, RDMADEV_WR_LOCAL_INV).invalidate_rkey = slot.key;
  }
  slot.is_registered = false;
  finish_if_done(slot);
}

void HostQueue::take_sends_until(uint64_t number) {
  while (sending_.size() > sends_queued_ - number) {
    Slot& slot = *sending_.front();
    sending_.pop_front();
    --slot.sends_pending;
    finish_if_done(slot);
  }
}

void HostQueue::finish_if_done(Slot& slot) {
  if (!slot.awaits_answer && slot.sends_pending == 0) {
    Done& done = done_.emplace_back();
    done.tag = slot.tag;
    done.completion = slot.completion;
    free_.push_back(&slot);
  }
}

Completion HostQueue::wait() {
  for (const Time deadline = Clock::now() + route_.timeout; Clock::now() < deadline;
       route_.idle()) {
    if (const auto done = poll(); !done.empty()) {
      return done.back().completion;
    }
    check_connection();
  }
  fail("the target has not answered in {} s", route_.timeout.count());
}

Completion HostQueue::run(const Command& command, std::span<std::byte> data) {
  submit(command, data, 0);
  return wait();
}

}  // namespace nvmf
