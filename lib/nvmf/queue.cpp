#include "lib/nvmf/queue.hpp"

#include <algorithm>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

constexpr std::chrono::seconds connect_timeout{30};
constexpr std::chrono::minutes idle_discovery_timeout{2};
// For a host to act on a namespace's identity once it has read it, and to read it at all.
constexpr std::chrono::seconds scan_grace{1};
constexpr std::chrono::seconds scan_timeout{10};

Status check_sgl(Request& request, uint32_t capsule_bytes, std::byte* capsule_data) {
  const Sgl& sgl = request.command.sgl;
  const Status wrong_length = generic_error(NVME_SC_SGL_INVALID_DATA);
  if (request.length == 0) {
    return sgl.length == 0 ? success : wrong_length;
  }
  if (request.command.flags != command_uses_sgl) {
    return invalid_field;
  }
  const bool length_fits =
      request.allows_longer_sgl ? sgl.length >= request.length : sgl.length == request.length;
  if (sgl.type == SglType::keyed || sgl.type == SglType::keyed_invalidate) {
    return length_fits ? success : wrong_length;
  }
  if (sgl.type != SglType::in_capsule || sends_to_host(request.command)) {
    return generic_error(NVME_SC_SGL_INVALID_TYPE);
  }
  if (sgl.address > capsule_bytes) {
    return generic_error(NVME_SC_SGL_INVALID_OFFSET);
  }
  if (!length_fits || (sgl.key & 0xff) != 0 || sgl.length > capsule_bytes - sgl.address) {
    return wrong_length;
  }
  if (sgl.address != 0) {
    std::memmove(capsule_data, capsule_data + sgl.address, request.length);  // for direct I/O
  }
  request.in_capsule = true;
  request.data = capsule_data;
  return success;
}

}  // namespace

Queue::Queue(Subsystems& subsystems, Counters& counters, PortAddress port, uint16_t id,
             uint16_t depth, Time now, std::string peer)
    : subsystems_(subsystems),
      counters_(counters),
      port_(std::move(port)),
      peer_(std::move(peer)),
      id_(id),
      size_(depth),
      created_(now) {}

Queue::~Queue() { end("the target is stopping"); }

void Queue::end(std::string_view reason) {
  if (!controller_) {
    return;
  }
  const auto lock = subsystems_.lock();
  Subsystem& subsystem = controller_->subsystem;
  if (subsystem.queues.erase(this) == 0) {
    return;
  }
  subsystem.of_past_queues += usage_;
  namespaces_.reset();
  generation_ = 0;
  if (id_ != 0) {
    return;
  }
  subsystem.controllers.erase(controller_->id);
  count(counters_.controllers, -1);
  controller_->reset();
  if (!subsystem.is_discovery()) {
    // An expelled host may see its I/O queues close first, and hang up by itself.
    subsystems_.log().write(Topic::connections, "{} controller {}: {} at {} is gone: {}",
                            subsystem.nqn, controller_->id, name_for_log(controller_->host_nqn),
                            peer_,
                            controller_->expulsion.empty() ? reason : controller_->expulsion);
  }
}

void Queue::decode(Request& request, uint32_t capsule_size, std::byte* capsule_data) {
  request.result = request.length = 0;
  request.in_capsule = request.allows_longer_sgl = false;
  request.space = nullptr;
  request.data = nullptr;
  if (capsule_size < sizeof(Command)) {
    // The rest is some earlier command's, whose key must not be invalidated or shown in a log.
    request.command = {.id = request.command.id};
    request.status = invalid_field;
    return;
  }
  request.status = check_command(request);
  if (request.status == success) {
    request.status = check_sgl(request, capsule_size - sizeof(Command), capsule_data);
  }
}

void Queue::follow_namespaces() {
  if (generation_ != subsystem_->generation.load(std::memory_order_relaxed)) [[unlikely]] {
    const auto lock = subsystems_.lock();
    namespaces_ = subsystem_->namespaces;
    generation_ = subsystem_->generation;
  }
}

Status Queue::check_command(Request& request) {
  const Command& command = request.command;
  if ((command.flags & ~command_uses_sgl) != 0) {
    return invalid_field;  // fused, or with metadata
  }
  if (command.is_fabrics()) {
    return decode_fabrics(request);
  }
  if (!controller_) {
    return out_of_sequence;
  }
  if (id_ != 0) {
    follow_namespaces();
    return is_stale() ? Status{NVME_SC_ABORT_QUEUE} : decode_io(*namespaces_, request);
  }
  const auto lock = subsystems_.lock();
  return decode_admin(*controller_, request);
}

// When Linux reconnects, it resends its pending commands at once, and meanwhile checks that each
// namespace is still the disk that it had. If the disk has been replaced, they would land on the
// new one. So commands wait until the host has acted on its check.
//
// A host that accepts a namespace identifies it once more after its first Identify Namespace: Linux
// repeats that command, and SPDK reads the descriptors. One that rejects it says nothing, and only
// time tells.
Queue::HostCheck Queue::host_check(const Namespace& space, Time now) {
  const auto lock = subsystems_.lock();
  if (space.is_removed) {
    return HostCheck::removed;
  }
  try {
    controller_->scans.try_emplace(space.nsid());
  } catch (const std::bad_alloc&) {
    return HostCheck::pending;
  }
  Controller::Scan& scan = controller_->scans[space.nsid()];
  if (scan.is_confirmed) {
    return HostCheck::confirmed;
  }
  scan.first_command = scan.first_command.value_or(now);
  // A host that wants no namespace events makes no check. But Linux's first commands may overtake
  // its request for them.
  if ((controller_->event_mask & NVME_CTRL_OAES_NA) == 0) {
    return controller_->has_chosen_events || now >= *scan.first_command + scan_grace
               ? HostCheck::confirmed
               : HostCheck::pending;
  }
  const Time deadline =
      scan.identified ? *scan.identified + scan_grace : *scan.first_command + scan_timeout;
  return now < deadline ? HostCheck::pending : HostCheck::unconfirmed;
}

// Unlike I/O, these commands allocate memory.
Queue::Next Queue::execute_control(Request& request, Time now) {
  try {
    if (request.command.is_fabrics()) {
      return execute_fabrics(request, now);
    }
    const auto lock = subsystems_.lock();
    return execute_admin(*controller_, subsystems_, request, now);
  } catch (const std::bad_alloc&) {
    request.status = out_of_memory;
    return Next::complete;
  }
}

Queue::Next Queue::execute(Request& request, Time now) {
  if (request.command.is_fabrics() || id_ == 0) {
    return execute_control(request, now);
  }
  if (is_stale()) [[unlikely]] {
    request.status = NVME_SC_ABORT_QUEUE;
    return Next::complete;
  }
  return execute_io(*controller_, namespaces_, request);
}

Completion Queue::complete(const Request& request) {
  const uint8_t opcode = request.command.opcode;
  if (request.status != success) [[unlikely]] {
    note_failure(request);
  } else if (id_ != 0 && opcode == nvme_cmd_read) {
    count_usage(&Usage::reads);
    count_usage(&Usage::read_bytes, request.length);
  } else if (id_ != 0 && opcode == nvme_cmd_write) {
    count_usage(&Usage::writes);
    count_usage(&Usage::written_bytes, request.length);
  } else if (id_ != 0 && opcode == nvme_cmd_flush) {
    count(counters_.flushes);
  }
  return completion(request.command.id, request.status, request.result);
}

void Queue::count_usage(uint64_t Usage::* member, uint64_t amount) {
  rdmadev_count(&(usage_.*member), amount);
  rdmadev_count(&(counters_.usage.*member), amount);
}

Completion Queue::completion(uint16_t command_id, Status status, uint64_t result) {
  count(counters_.commands);
  head_ = head_ + 1 >= size_ ? 0 : head_ + 1;
  return {result, head_, id_, command_id, static_cast<uint16_t>(status << 1)};
}

void Queue::note_failure(const Request& request) {
  count(counters_.failed_commands);
  if ((request.status >> NVME_SCT_SHIFT & NVME_SCT_MASK) == NVME_SCT_MEDIA) {
    count_usage(&Usage::media_errors);
  }
  if (!controller_) {
    return;
  }
  const Command& command = request.command;
  const auto lock = subsystems_.lock();
  auto& errors = controller_->errors;
  std::shift_right(errors.begin(), errors.end(), 1);
  errors[0] = {.error_count = ++controller_->subsystem.errors,
               .sqid = id_,
               .cmdid = command.id,
               .status_field = static_cast<uint16_t>(request.status << 1),
               .parm_error_location = 0xffff,
               .lba = request.space != nullptr ? command.first_block() : 0,
               .nsid = command.is_fabrics() ? 0 : command.nsid,
               .trtype = NVMF_TRTYPE_RDMA};
}

// A namespace's first failure is logged even while another disk floods the log.
void Queue::log_disk_failure(const DiskJob& job) {
  Namespace& space = *job.failed_space;
  const char* const action = job.step == DiskJob::Step::read   ? "read"
                             : job.step == DiskJob::Step::sync ? "sync"
                                                               : "write";
  const auto write = [&](auto... topic) {
    subsystems_.log().write(topic..., "{} namespace {}: cannot {} {} for {} at {}: {}",
                            subsystem_->nqn, space.nsid(), action, space.file().native(),
                            name_for_log(controller_->host_nqn), peer_,
                            job.error != 0 ? std::strerror(job.error) : "the file was cut short");
  };
  if (space.has_logged_failure.exchange(true)) {
    write(Topic::disks);
  } else {
    write();
  }
}

std::optional<Completion> Queue::take_event() {
  if (id_ != 0 || !controller_) {
    return std::nullopt;
  }
  const auto lock = subsystems_.lock();
  Controller& controller = *controller_;
  if ((controller.changed_namespaces.none() && !controller.has_discovery_changed) ||
      controller.change_reported || controller.event_requests.empty() ||
      (controller.event_mask & controller.supported_event()) == 0) {
    return std::nullopt;
  }
  controller.change_reported = true;
  const uint16_t command_id = controller.event_requests.front();
  controller.event_requests.pop_front();
  const uint32_t notice = controller.has_discovery_changed
                              ? NVME_AER_NOTICE_DISC_CHANGED << 8 | NVME_LOG_LID_DISCOVER << 16
                              : NVME_AER_NOTICE_NS_CHANGED << 8 | NVME_LOG_LID_CHANGED_NS << 16;
  return completion(command_id, success, NVME_AER_NOTICE | notice);
}

std::optional<std::string_view> Queue::check(Time now) {
  if (!controller_ && now - created_ > connect_timeout) {
    return "no Connect command came";
  }
  if (is_stale()) {
    return "its controller has ended or been reset";
  }
  if (!controller_) {
    return std::nullopt;
  }
  if (id_ != 0) {
    follow_namespaces();  // or an idle queue would keep a removed namespace open
    return std::nullopt;
  }
  const auto lock = subsystems_.lock();
  if (!controller_->expulsion.empty()) {
    return controller_->expulsion;
  }
  const auto silence = now - controller_->last_keep_alive;
  if (controller_->keep_alive_ms != 0
          ? silence > std::chrono::milliseconds(controller_->keep_alive_ms)
          : controller_->subsystem.is_discovery() && silence > idle_discovery_timeout) {
    count(counters_.keep_alive_timeouts);
    return "its keep-alive timer ran out";
  }
  return std::nullopt;
}

}  // namespace nvmf
