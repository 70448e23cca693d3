#include "lib/nvmf/target.hpp"

#include <algorithm>

#include "lib/nvmf/failure.hpp"

namespace nvmf {
namespace {

constexpr std::chrono::microseconds control_interval{50};

std::vector<rdmadev::Pd> alloc_pds(std::span<rdmadev_device* const> devices) {
  std::vector<rdmadev::Pd> pds;
  for (rdmadev_device* device : devices) {
    pds.push_back(rdmadev::alloc_pd(device));
  }
  return pds;
}

// A file may grow, but RAM cannot, and Deallocate's ranges take up to a page.
uint32_t reserve_size(const NamespaceConfig& space) {
  return space.file.empty()
             ? std::bit_ceil(std::clamp<uint64_t>(space.ram_bytes, page_size, max_transfer))
             : max_transfer;
}

}  // namespace

Target::Target(std::span<rdmadev_device* const> devices, TargetConfig config)
    : threads_(config.threads),
      pds_(alloc_pds(devices)),
      subsystems_({}, std::move(config.log), Namespace::Purpose::serve,
                  [this](const Namespace* space) { return make_shares(space); }) {
  reconfigure(config.subsystems);
  try {
    for (unsigned index = 0; index < devices.size(); ++index) {
      ports_.push_back(
          std::make_unique<Port>(devices[index], pds_[index].get(), subsystems_,
                                 PortConfig{index, threads_, config.port, config.type_of_service}));
    }
  } catch (const EalMemoryError&) {
    fail(
        "{} need {} MiB in all, which the EAL does not have: give it more hugepages or a larger "
        "-m, or name fewer lcores",
        name_of_buffers(), (eal_bytes() >> 20) + 1);
  }
  has_ports_ = true;
}

std::string Target::name_of_buffers() const {
  return fmt::format("the buffers of {} lcore{}{}", threads_, threads_ == 1 ? "" : "s",
                     pds_.size() == 1 ? "" : fmt::format(" on {} devices", pds_.size()));
}

size_t Target::eal_bytes() const {
  return pds_.size() * (Port::admin_sizes.bytes() + threads_ * Port::io_sizes.bytes());
}

void Target::check_memory(const std::vector<SubsystemConfig>& configs) const {
  const uint64_t ram_bytes = check_ram(configs);
  uint64_t reserved_per_device = 0;
  for (const SubsystemConfig& subsystem : configs) {
    reserved_per_device += uint64_t{threads_ + 1} * page_size;
    for (const NamespaceConfig& space : subsystem.namespaces) {
      reserved_per_device += uint64_t{threads_} * reserve_size(space);
    }
  }
  require_memory(ram_bytes + eal_bytes() + pds_.size() * reserved_per_device,
                 (ram_bytes != 0 ? "the RAM namespaces and " : "") + name_of_buffers());
}

// With no namespace, they are a subsystem's. Of the commands that name no namespace, only flushes
// wait for a disk, and they have no data.
std::unique_ptr<TransportState> Target::make_shares(const Namespace* space) const {
  std::vector<uint32_t> sizes(threads_ + 1,
                              space != nullptr ? reserve_size(space->config()) : page_size);
  if (space != nullptr) {
    sizes[0] = 0;  // admin queues do no I/O
  }
  std::vector<rdmadev_pd*> pds(pds_.size());
  for (size_t index = 0; index < pds.size(); ++index) {
    const bool has_failed = has_ports_ && ports_[index]->has_failed();
    pds[index] = has_failed ? nullptr : pds_[index].get();
  }
  return std::make_unique<Shares>(
      pds, sizes,
      space != nullptr && space->is_ram() ? space->ram().bytes() : std::span<std::byte>());
}

std::vector<std::string> Target::reconfigure(const std::vector<SubsystemConfig>& configs) {
  check_memory(configs);
  return subsystems_.configure(configs);
}

void Target::resize_namespaces() {
  subsystems_.start_resizes();
  is_resizing_ = true;
}

Activity Target::poll(unsigned thread, Time now) {
  Activity activity = Activity::idle;
  for (const auto& port : ports_) {
    activity = std::max(activity, port->io_poller(thread).poll(now));
  }
  if (thread == 0 && now >= next_control_) {
    next_control_ = now + control_interval;
    subsystems_.log().advance(now);
    is_resizing_ = is_resizing_ && subsystems_.announce_resizes();
    for (const auto& port : ports_) {
      activity = std::max(activity, port->poll_control(now));
    }
  }
  return activity;
}

void Target::stop() { std::ranges::for_each(ports_, &Port::stop); }

bool Target::has_stopped() const { return std::ranges::all_of(ports_, &Port::has_stopped); }

void Target::finish() {
  subsystems_.log().end_period();
  subsystems_.close_removed();
  std::string failure;
  if (const auto failed = std::ranges::find_if(ports_, &Port::has_failed); failed != ports_.end()) {
    failure = fmt::format("{} has failed", (*failed)->name());
  }
  for (const auto& subsystem : subsystems_.all()) {
    for (const auto& space : *subsystem->namespaces) {
      if (std::string loss = space->sync(); !loss.empty()) {
        failure = std::move(loss);
      }
    }
  }
  if (!failure.empty()) {
    fail("{}", failure);
  }
}

}  // namespace nvmf
