#include "lib/nvmf/host.hpp"

#include <algorithm>

#include "lib/nvmf/failure.hpp"
#include "lib/nvmf/namespace.hpp"

namespace nvmf {
namespace {

QueueRequest request_for(uint16_t queue_id, uint16_t depth) {
  return {.queue_id = queue_id,
          .host_receive_size = depth,
          .host_send_size = static_cast<uint16_t>(std::max(depth - 1, 1))};
}

}  // namespace

std::string describe(Status status) {
  constexpr std::pair<Status, std::string_view> names[] = {
      {invalid_opcode, "invalid opcode"},
      {invalid_field, "invalid field"},
      {invalid_namespace, "no such namespace"},
      {generic_error(NVME_SC_NS_WRITE_PROTECTED), "the namespace is read-only"},
      {generic_error(NVME_SC_LBA_RANGE), "block out of range"},
      {generic_error(NVME_SC_CAP_EXCEEDED), "the disk is full"},
      {media_error(NVME_SC_WRITE_FAULT), "write fault"},
      {media_error(NVME_SC_READ_ERROR), "read error"},
      {specific_error(NVME_SC_CONNECT_INVALID_PARAM), "no such subsystem, or a bad parameter"},
      {specific_error(NVME_SC_CONNECT_INVALID_HOST),
       "this host is not allowed; on the target, add its NQN with allow_host or --allow-host"},
  };
  const Status code = status & (NVME_SCT_MASK << NVME_SCT_SHIFT | NVME_SC_MASK);
  for (const auto& [known, name] : names) {
    if (known == generic_error(code)) {
      return fmt::format("{} (status {:#x})", name, code);
    }
  }
  return fmt::format("status {:#x}", code);
}

Host::Host(Route route, HostConfig config)
    : route_(std::move(route)),
      config_(std::move(config)),
      host_id_(uuid_of(config_.host_nqn)),
      memory_(route_.pd, page_size + config_.data_bytes),
      admin_(route_, memory_, std::max(config_.max_length, page_size),
             request_for(0, admin_queue_depth)),
      last_keep_alive_(Clock::now()) {
  controller_id_ = connect(admin_, 0, admin_queue_depth, any_controller);
  enable();
  controller_ = load<nvme_id_ctrl>(identify(NVME_IDENTIFY_CNS_CTRL, 0));
  // Wanting no events tells our target not to wait for a scan of its namespaces.
  expect(admin_, "Set Features",
         {.opcode = nvme_admin_set_features, .cdw10 = NVME_FEAT_FID_ASYNC_EVENT});
}

uint64_t Host::expect(HostQueue& queue, std::string_view what, const Command& command,
                      std::span<std::byte> data) {
  if (&queue == &admin_ && std::exchange(awaits_keep_alive_, false)) {
    admin_.wait();
  }
  const Completion completion = queue.run(command, data);
  if (completion.status() != success) {
    fail("{}: {} failed: {}", config_.nqn, what, describe(completion.status()));
  }
  return completion.result;
}

uint16_t Host::connect(HostQueue& queue, uint16_t queue_id, uint16_t depth,
                       uint16_t controller_id) {
  auto& data = *new (memory_.bytes().data()) nvmf_connect_data{.cntlid = controller_id};
  std::ranges::copy(host_id_, data.hostid);
  set_text(data.subsysnqn, config_.nqn);
  set_text(data.hostnqn, config_.host_nqn);
  return expect(queue, "Connect",
                {.opcode = nvme_admin_fabrics,
                 .nsid = nvme_fabrics_type_connect,
                 .cdw10 = uint32_t{queue_id} << 16,
                 .cdw11 = request_for(queue_id, depth).host_send_size,
                 .cdw12 = queue_id == 0 ? config_.keep_alive_ms : 0},
                memory_.bytes().first(sizeof data));
}

uint64_t Host::get_property(uint32_t offset) {
  return expect(admin_, "Property Get",
                {.opcode = nvme_admin_fabrics,
                 .nsid = nvme_fabrics_type_property_get,
                 .cdw10 = offset == NVME_REG_CAP ? 1U : 0U,
                 .cdw11 = offset});
}

void Host::enable() {
  capabilities_ = get_property(NVME_REG_CAP);
  expect(admin_, "Property Set",
         {.opcode = nvme_admin_fabrics,
          .nsid = nvme_fabrics_type_property_set,
          .cdw11 = NVME_REG_CC,
          .cdw12 = NVME_SET(1, CC_EN) | NVME_SET(std::countr_zero(sizeof(Command)), CC_IOSQES) |
                   NVME_SET(std::countr_zero(sizeof(Completion)), CC_IOCQES)});
  const Time deadline = Clock::now() + route_.timeout;
  while (NVME_CSTS_RDY(get_property(NVME_REG_CSTS)) == 0) {
    if (Clock::now() > deadline) {
      fail("{}: the controller is not ready after {} s", config_.nqn, route_.timeout.count());
    }
  }
}

const std::byte* Host::identify(nvme_identify_cns page, uint32_t nsid) {
  expect(admin_, "Identify", {.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = page},
         memory_.bytes().first(NVME_IDENTIFY_DATA_SIZE));
  return memory_.bytes().data();
}

nvme_id_ns Host::identify_namespace(uint32_t nsid) {
  return load<nvme_id_ns>(identify(NVME_IDENTIFY_CNS_NS, nsid));
}

uint32_t Host::deepest_queue() const { return NVME_CAP_MQES(capabilities_) + 1; }

uint32_t Host::in_capsule_limit() const {
  constexpr uint32_t unit = 16;
  const uint64_t capsule = uint64_t{controller_.ioccsz} * unit;
  const bool takes_data = (controller_.sgls & NVME_CTRL_SGLS_OFFSET) != 0 &&
                          controller_.icdoff == 0 && capsule > sizeof(Command);
  return takes_data ? std::min<uint64_t>(capsule - sizeof(Command), max_transfer) : 0;
}

HostQueue& Host::add_queue(uint16_t depth) {
  if (granted_queues_ == 0) {
    const uint64_t granted = expect(admin_, "Set Features",
                                    {.opcode = nvme_admin_set_features,
                                     .cdw10 = NVME_FEAT_FID_NUM_QUEUES,
                                     .cdw11 = (max_io_queues - 1) * 0x10001});
    granted_queues_ = std::min(granted & 0xffff, granted >> 16 & 0xffff) + 1;
  }
  if (queues_.size() == granted_queues_) {
    fail("{}: the target grants only {} I/O queues", config_.nqn, granted_queues_);
  }
  const auto id = static_cast<uint16_t>(queues_.size() + 1);
  auto queue =
      std::make_unique<HostQueue>(route_, memory_, config_.max_length, request_for(id, depth));
  connect(*queue, id, depth, controller_id_);
  keep_alive(Clock::now());
  return *queues_.emplace_back(std::move(queue));
}

void Host::keep_alive(Time now) {
  if (awaits_keep_alive_) {
    awaits_keep_alive_ = admin_.poll().empty();
  } else if (config_.keep_alive_ms != 0 &&
             now - last_keep_alive_ > std::chrono::milliseconds(config_.keep_alive_ms / 3)) {
    admin_.submit({.opcode = nvme_admin_keep_alive}, {}, 0);
    awaits_keep_alive_ = admin_.poll().empty();
    last_keep_alive_ = now;
  }
  admin_.check_connection();
}

}  // namespace nvmf
