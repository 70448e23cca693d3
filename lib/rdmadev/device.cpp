#include "lib/rdmadev/device.hpp"

#include <algorithm>

#include "lib/base/log.hpp"
#include "lib/rdmadev/mad_port.hpp"

namespace rdmadev {

Device::Device(std::unique_ptr<PciFunction> function)
    : function_(std::move(function)), memory_(function_->dma(), function_->numa_node()) {}

Device::~Device() {
  while (!objects_.empty()) {
    delete &objects_.front().object;
  }
}

Result<> Device::start(const Pmd& pmd, Settings settings) {
  // The last owner may have died with the device running.
  Result<> reset = function_->reset();
  if (!reset && reset.error().code != EOPNOTSUPP) {
    return reset;
  }
  RDMADEV_TRY(function_->set_bus_master(true));

  const bool mapped = function_->bar_mapping(0) != nullptr;
  info_.vendor_id = function_->id().vendor;
  info_.device_id = function_->id().device;
  info_.numa_node = function_->numa_node();
  info_.doorbell = mapped ? RDMADEV_DOORBELL_MMIO : RDMADEV_DOORBELL_TRAPPED;
  std::string_view{"the card has none"}.copy(info_.no_blueflame, sizeof info_.no_blueflame - 1);
  function_->name().copy(info_.name, sizeof info_.name - 1);
  pmd.name.copy(info_.driver, sizeof info_.driver - 1);

  settings_ = settings;
  hca_ = pmd.make_hca(*this, std::move(settings));
  Result<> started = catch_bad_alloc([&]() -> Result<> {
    const Lock held = lock();
    RDMADEV_TRY(hca_->start(info_));
    port_ = RDMADEV_TRY(hca_->query_port());
    service_ = RDMADEV_TRY(Service::start([this] {
      const bool stepped = function_->step_engine(0);
      return attend_if_needed() || stepped;
    }));
    for (unsigned engine = 1; service_ && engine < function_->engines(); ++engine) {
      engine_services_.push_back(
          RDMADEV_TRY(Service::start([this, engine] { return function_->step_engine(engine); })));
    }
    return {};
  });
  steps_in_poll_ = !mapped && !service_;
  if (!started) {
    (void)close();
  }
  return started;
}

Result<> Device::close() {
  progress_thread_.stop();
  management_.stop();
  engine_services_.clear();
  service_.reset();
  while (!operations_.empty()) {
    (void)wait(operations_.front());
  }
  const Lock held = lock();
  is_closing_ = true;
  // A failed device has been stopped already, and has nothing to give back.
  Result<> result = catch_bad_alloc(
      [&] { return failure_ ? Result<>{} : destroy_all().and_then([&] { return hca_->stop(); }); });
  stop_function();
  return result;
}

template <class Kind>
Result<> Device::destroy_unused() {
  for (auto next = objects_.begin(); next != objects_.end();) {
    const ObjectRecord& record = *next;
    ++next;
    if (record.users == 0 && dynamic_cast<Kind*>(&record.object) != nullptr) {
      RDMADEV_TRY(destroy(record.object));
    }
  }
  return {};
}

Result<> Device::destroy_all() {
  // Queues go first, since their requests may still name regions and windows. Then windows, since a
  // device may keep a region that has one bound.
  RDMADEV_TRY(destroy_unused<rdmadev_qp>());
  RDMADEV_TRY(destroy_unused<rdmadev_mw>());
  // One pass frees the users, such as regions and SRQs, and the next what they used.
  while (!objects_.empty()) {
    RDMADEV_TRY(destroy_unused<Object>());
  }
  return {};
}

void Device::stop_function() {
  const Result<> silenced = catch_bad_alloc([&] { return function_->set_bus_master(false); });
  if (!catch_bad_alloc([&] { return function_->reset(); }) && !silenced) {
    log(LogLevel::error, "{}: it cannot be stopped, so its memory stays allocated", info_.name);
    memory_.leak_buffers();
  }
}

void Device::fail(const Error& cause) {
  if (failure_) {
    return;
  }
  failure_ = cause;
  has_failed_ = true;
  log(LogLevel::info, "{}: stopping: {}", info_.name, cause.message);
  stop_function();
  flush_in_software();
  report(RDMADEV_EVENT_DEVICE_FATAL);
  // The application now stops its QPs and, for those on an SRQ, waits for this event.
  for (const ObjectRecord& record : objects_) {
    auto* const qp = dynamic_cast<rdmadev_qp*>(&record.object);
    if (qp != nullptr && qp->init.srq != nullptr && qp->state != RDMADEV_QPS_RESET) {
      report(RDMADEV_EVENT_QP_LAST_WQE_REACHED, *qp);
    }
  }
}

// The events go last, since other threads may act on them at once.
void Device::flush_in_software() {
  for (const ObjectRecord& record : objects_) {
    record.object.on_device_failure();
    if (auto* const qp = dynamic_cast<rdmadev_qp*>(&record.object)) {
      qp->set_stranded(true);
    }
  }
  for (const ObjectRecord& record : objects_) {
    // Only the CQ's own thread may look whether anything waits.
    auto* const cq = dynamic_cast<rdmadev_cq*>(&record.object);
    if (cq != nullptr && cq->wants_event) {
      report(RDMADEV_EVENT_COMPLETION, *cq);
    }
  }
}

void Device::progress() {
  if (!service_) {
    function_->step();
  }
  look_around();
}

// Out of line, so that the other polls need no stack frame.
[[gnu::noinline]] uint16_t Device::progress_and_poll(rdmadev_cq& cq, rdmadev_wc* completions,
                                                     uint16_t count) {
  cq.polls_until_progress = steps_in_poll_ ? 0 : polls_between_looks - 1;
  if (steps_in_poll_) {
    function_->step();
  }
  if (!steps_in_poll_ || ++cq.steps % polls_between_looks == 0) {
    look_around();
  }
  return cq.poll(&cq, completions, count);
}

Result<> Device::start_progress_thread() {
  return service_ ? Result<>{} : progress_thread_.start(*function_, [this] {
    function_->step();
    const bool attended = attend_if_needed();
    return management_.step() || attended;
  });
}

void Device::look_around() {
  if (!service_) {
    attend_if_needed();
  }
  management_.progress();
}

// The kernel wants the PCI function, to unbind or unplug it. The application may never close the
// device, so it is released at once, as it is under Linux's own driver.
[[gnu::cold]] void Device::give_back_function() {
  const Lock held = try_lock();
  if (!held) {
    return removal_timer_.give_back_turn();
  }
  // While Linux waits for a function, it refuses to reset it.
  if (!failure_) {
    (void)catch_bad_alloc([&] { return hca_->halt(); });
  }
  fail(rdmadev::fail(ENODEV, "the kernel has taken the card back, to unbind or unplug it").value());
  function_->give_back();
}

bool Device::attend_if_needed() {
  if (removal_timer_.take_turn() && function_->is_wanted_back()) [[unlikely]] {
    give_back_function();
  }
  if (!hca_->needs_attention()) {
    return false;
  }
  // If the lock is taken, its holder does this work while it waits for the firmware.
  if (const Lock held = try_lock()) {
    attend();
  }
  return true;
}

rdmadev_event_channel* Device::create_channel() {
  rdmadev_event_channel* const channel = adopt(std::make_unique<rdmadev_event_channel>(*this));
  channels_.push_back(*channel);
  if (failure_) {
    channel->events.push(RDMADEV_EVENT_DEVICE_FATAL);
  }
  return channel;
}

EventQueue& Device::events_of(const Object& object) {
  return object.record->channel != nullptr ? object.record->channel->events : events_;
}

// The driver's internal objects are not in the device's list, and raise no events.
void Device::raise(Object& source, const rdmadev_event& event) {
  if (source.record->is_linked()) {
    events_of(source).push(source.event_slots(), event);
    function_->note_work();
  }
}

void Device::report(rdmadev_event_type type) {
  if (type == RDMADEV_EVENT_PORT_ACTIVE) {
    ++activations_;
  }
  events_.push(type);
  for (rdmadev_event_channel& channel : channels_) {
    channel.events.push(type);
  }
  function_->note_work();
}

void Device::report(rdmadev_event_type type, rdmadev_cq& cq) {
  if (type == RDMADEV_EVENT_COMPLETION) {
    cq.wants_event = false;
  }
  raise(cq, {.type = type, .element = {.cq = &cq}, .context = cq.context});
}

void Device::report(rdmadev_event_type type, rdmadev_srq& srq) {
  raise(srq, {.type = type, .element = {.srq = &srq}, .context = srq.attr.context});
}

void Device::report(rdmadev_event_type type, rdmadev_qp& qp) {
  if (type == RDMADEV_EVENT_QP_LAST_WQE_REACHED && std::exchange(qp.reached_last_wqe, true) &&
      has_failed_) {
    return;
  }
  raise(qp, {.type = type, .element = {.qp = &qp}, .context = qp.init.context});
}

Result<> Device::set_gid(uint32_t index, const rdmadev_gid& gid) {
  RDMADEV_TRY(hca_->set_gid(index, gid));
  port_.gid_count = std::max(port_.gid_count, index + 1);
  if (MadPort* const port = hca_->mad_port()) {
    ++port->changes;
  }
  report(RDMADEV_EVENT_GID_CHANGE);
  return {};
}

bool Device::is_gid_in_use(uint32_t index) {
  for (const ObjectRecord& record : objects_) {
    const auto* const qp = dynamic_cast<rdmadev_qp*>(&record.object);
    const auto* const ah = dynamic_cast<rdmadev_ah*>(&record.object);
    if ((qp != nullptr && qp->attr.path.sgid_index == index) ||
        (ah != nullptr && ah->sgid_index == index)) {
      return true;
    }
  }
  return false;
}

void Device::set_uses(const Object& object, std::initializer_list<const Object*> uses) noexcept {
  const auto* next = uses.begin();
  for (const Object*& used : object.record->uses) {
    if (used != nullptr) {
      --used->record->users;
    }
    used = next != uses.end() ? *next++ : nullptr;
    if (used != nullptr) {
      ++used->record->users;
    }
  }
}

Result<> Device::check_unused(const Object& object) {
  if (object.record->users != 0) {
    return rdmadev::fail(EBUSY, "other objects still use it: destroy those first");
  }
  return {};
}

Result<> Device::destroy(Object& object) {
  RDMADEV_TRY(check_unused(object));
  RDMADEV_TRY(catch_bad_alloc([&] { return object.destroy(); }));
  discard(object);
  return {};
}

Result<rdmadev_op*> Device::begin_destroy(Object& object) {
  RDMADEV_TRY(check_unused(object));
  return begin(RDMADEV_TRY(object.start_destroy()), [this, &object](bool succeeded) {
    if (succeeded) {
      discard(object);
    }
  });
}

void Device::discard(Object& object) {
  set_uses(object, {});
  events_of(object).forget(object.event_slots());
  delete &object;
}

void Device::abandon(Object& object) {
  if (const Result<> destroyed = catch_bad_alloc([&] { return object.destroy(); }); !destroyed) {
    fail(destroyed.error());
  }
}

std::vector<rdmadev_qp*> Device::qps() {
  std::vector<rdmadev_qp*> found;
  for (const ObjectRecord& record : objects_) {
    if (auto* qp = dynamic_cast<rdmadev_qp*>(&record.object)) {
      found.push_back(qp);
    }
  }
  return found;
}

void Device::advance(rdmadev_op& op) noexcept {
  function_->step();
  attend();
  try {
    op.result = op.job->poll();
  } catch (const std::bad_alloc&) {
    // Even the reserve is used up, and the card may have an object that the driver has not
    // recorded.
    fail(Error{ENOMEM});
    op.result = check_running();
  }
  if (op.result) {
    op.finish(op.result->has_value());
  }
}

std::optional<Result<>> Device::poll(rdmadev_op& op) {
  if (!op.result) {
    advance(op);
  }
  std::optional<Result<>> result = std::move(op.result);
  if (result) {
    delete &op;
  }
  return result;
}

Result<> Device::wait(rdmadev_op& op) {
  for (;; std::this_thread::yield()) {
    const Lock held = lock();
    if (auto result = poll(op)) {
      return *std::move(result);
    }
  }
}

}  // namespace rdmadev
