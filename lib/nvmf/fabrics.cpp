// Connect, and the controller's properties.
#include <algorithm>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

constexpr uint64_t ready_timeout_half_seconds = 60;
constexpr uint64_t capabilities = (max_queue_depth - 1) | 1 << NVME_CAP_CQR_SHIFT |
                                  ready_timeout_half_seconds << NVME_CAP_TO_SHIFT |
                                  uint64_t{NVME_CAP_CSS_NVM} << NVME_CAP_CSS_SHIFT;

// The places of Connect's parameters, as its result gives them: an offset in the command or data.
constexpr uint32_t in_data = 1 << 16;
constexpr uint32_t queue_id_place = offsetof(Command, cdw10) + 2;
constexpr uint32_t queue_size_place = offsetof(Command, cdw11);
constexpr uint32_t controller_place = in_data | offsetof(nvmf_connect_data, cntlid);
constexpr uint32_t subsystem_place = in_data | offsetof(nvmf_connect_data, subsysnqn);
constexpr uint32_t host_place = in_data | offsetof(nvmf_connect_data, hostnqn);

std::optional<uint16_t> free_controller_id(const Subsystem& subsystem) {
  const auto [first, last] = subsystem.controller_ids;
  uint16_t id = subsystem.last_controller_id;
  for (unsigned tries = last - first + 1; tries != 0; --tries) {
    id = id < first || id >= last ? first : id + 1;
    if (!subsystem.controllers.contains(id)) {
      return id;
    }
  }
  return std::nullopt;
}

const nvmf_connect_data& connect_data(const Request& request) {
  return *reinterpret_cast<const nvmf_connect_data*>(request.data);
}

Status get_property(Controller& controller, Request& request) {
  const uint32_t offset = request.command.cdw11;
  if ((request.command.cdw10 & 7) != (offset == NVME_REG_CAP ? 1 : 0)) {
    return invalid_field;  // the wrong width
  }
  switch (offset) {
    case NVME_REG_CAP:
      request.result = capabilities;
      return success;
    case NVME_REG_VS:
      request.result = nvme_version;
      return success;
    case NVME_REG_CC:
      request.result = controller.configuration;
      return success;
    case NVME_REG_CSTS:
      controller.update_ready();
      request.result = (controller.ready ? 1 : 0) |
                       (controller.shut_down ? NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT : 0);
      return success;
    default:
      return invalid_field;
  }
}

Queue::Next set_property(Controller& controller, Request& request) {
  const Command& command = request.command;
  const uint32_t wanted = command.cdw12;
  if ((command.cdw10 & 7) != 0 || command.cdw11 != NVME_REG_CC ||
      (NVME_CC_EN(wanted) != 0 && (NVME_CC_CSS(wanted) != NVME_CC_CSS_NVM ||
                                   NVME_CC_MPS(wanted) != 0 || NVME_CC_AMS(wanted) != 0))) {
    request.status = invalid_field;
    return Queue::Next::complete;
  }
  if (controller.is_enabled() && NVME_CC_EN(wanted) == 0) {
    controller.reset();
  }
  controller.configuration = wanted;
  controller.shut_down = NVME_CC_SHN(wanted) != NVME_CC_SHN_NONE;
  // Hosts count on a shutdown to empty the write cache, so the answer waits for that.
  return controller.shut_down ? flush_all(controller.subsystem.namespaces, request)
                              : Queue::Next::complete;
}

}  // namespace

Status Queue::decode_fabrics(Request& request) const {
  switch (request.command.fabrics_type()) {
    case nvme_fabrics_type_connect:
      request.length = sizeof(nvmf_connect_data);
      return success;
    case nvme_fabrics_type_property_get:
    case nvme_fabrics_type_property_set:
      return !controller_ ? out_of_sequence : id_ != 0 ? invalid_opcode : success;
    default:
      return invalid_opcode;
  }
}

Queue::Next Queue::execute_fabrics(Request& request, Time now) {
  const auto lock = subsystems_.lock();
  if (request.command.fabrics_type() == nvme_fabrics_type_property_set) {
    return set_property(*controller_, request);
  }
  request.status = request.command.fabrics_type() == nvme_fabrics_type_connect
                       ? connect(request, now)
                       : get_property(*controller_, request);
  return Next::complete;
}

// The names are the peer's own text, so the log quotes and escapes them.
Status Queue::refuse(const Request& request, Status status, std::string_view cause) {
  const nvmf_connect_data& data = connect_data(request);
  subsystems_.log().write(Topic::refusals, "refused queue {} of {:?} at {} for {:?}: {}", id_,
                          text_of(data.hostnqn), peer_, text_of(data.subsysnqn), cause);
  return status;
}

Status Queue::refuse_parameter(Request& request, uint32_t place, std::string_view cause) {
  request.result = place;
  return refuse(request, specific_error(NVME_SC_CONNECT_INVALID_PARAM), cause);
}

Status Queue::check_host(const Request& request, const Subsystem& subsystem,
                         std::string_view host) {
  if (!subsystem.allows(host)) {
    return refuse(request, specific_error(NVME_SC_CONNECT_INVALID_HOST),
                  fmt::format("it is not an allowed host; {}", host_remedy));
  }
  if (subsystem.is_discovery() && std::ranges::none_of(subsystems_.all(), [&](const auto& other) {
        return !other->is_discovery() && other->allows(host);
      })) {
    subsystems_.log().write(Topic::refusals, "discovery: no subsystem allows {} at {}; {}",
                            name_for_log(host), peer_, host_remedy);
  }
  return success;
}

Status Queue::connect(Request& request, Time now) {
  const Command& command = request.command;
  const nvmf_connect_data& data = connect_data(request);
  const uint32_t size = (command.cdw11 & 0xffff) + 1;
  if (controller_) {
    return refuse(request, out_of_sequence, "the queue is connected already");
  }
  if ((command.cdw10 & 0xffff) != 0) {
    return refuse(request, specific_error(NVME_SC_CONNECT_FORMAT), name_of(Refusal::format));
  }
  if (command.cdw10 >> 16 != id_) {
    return refuse_parameter(request, queue_id_place, "Connect names another queue");
  }
  if (size < 2 || size > size_) {
    return refuse_parameter(request, queue_size_place, "invalid queue size");
  }
  Subsystem* subsystem = subsystems_.find(text_of(data.subsysnqn));
  if (subsystem == nullptr) {
    return refuse_parameter(request, subsystem_place, "there is no such subsystem");
  }
  const std::string_view host = text_of(data.hostnqn);
  // spdk_nvme_perf leaves its name empty, which no list of hosts can contain.
  if (!host.empty() && !is_nqn(host)) {
    return refuse_parameter(request, host_place, "the host's name is no NQN");
  }
  if (const Status refusal = check_host(request, *subsystem, host); refusal != success) {
    return refusal;
  }
  // Allocated first, so that nothing can fail once the queue has its controller.
  std::set<const Queue*> entry{this};
  const Status status =
      id_ == 0 ? connect_admin(request, *subsystem, now) : connect_io(request, *subsystem);
  if (status == success) {
    subsystem_ = subsystem->shared_from_this();
    subsystem->queues.merge(entry);
    size_ = size;
    head_ = 0;
    request.result = controller_->id;
  }
  return status;
}

Status Queue::connect_admin(Request& request, Subsystem& subsystem, Time now) {
  const nvmf_connect_data& data = connect_data(request);
  if (data.cntlid != any_controller) {
    return refuse_parameter(request, controller_place, "a host cannot choose its controller ID");
  }
  const std::optional<uint16_t> id = free_controller_id(subsystem);
  if (!id) {
    return refuse(request, specific_error(NVME_SC_CONNECT_CTRL_BUSY),
                  "all of the subsystem's controller_ids are in use");
  }
  auto controller = std::make_shared<Controller>(subsystem, *id, std::string(text_of(data.hostnqn)),
                                                 std::to_array(data.hostid), peer_, port_,
                                                 subsystems_.next_controller_serial());
  subsystem.controllers[*id] = controller;
  subsystem.last_controller_id = *id;
  controller_ = std::move(controller);
  controller_->keep_alive_ms = controller_->connect_keep_alive_ms = request.command.cdw12;
  // Linux sends its first Keep Alive only when all its queues are up.
  controller_->last_keep_alive = now + std::chrono::milliseconds{500 * ready_timeout_half_seconds};
  count(counters_.controllers);
  if (!subsystem.is_discovery()) {
    subsystems_.log().write(Topic::connections, "{} controller {}: {} at {} has connected",
                            subsystem.nqn, *id, name_for_log(controller_->host_nqn), peer_);
  }
  return success;
}

Status Queue::connect_io(Request& request, Subsystem& subsystem) {
  const nvmf_connect_data& data = connect_data(request);
  const auto found = subsystem.controllers.find(data.cntlid);
  if (found == subsystem.controllers.end() || found->second->host_nqn != text_of(data.hostnqn) ||
      found->second->host_id != std::to_array(data.hostid)) {
    return refuse_parameter(request, controller_place, "the host has no such controller");
  }
  Controller& controller = *found->second;
  if (subsystem.is_discovery() || id_ > controller.io_queues) {
    return refuse_parameter(request, queue_id_place, "the controller has no such queue");
  }
  controller.update_ready();
  if (!controller.is_enabled() || !controller.ready || !controller.expulsion.empty() ||
      std::ranges::any_of(subsystem.queues, [&](const Queue* other) {
        return other->controller() == &controller && other->id_ == id_;
      })) {
    return refuse(request, out_of_sequence,
                  "the controller is not ready, or has that queue already");
  }
  controller_ = found->second;
  epoch_ = controller.epoch;
  return success;
}

}  // namespace nvmf
