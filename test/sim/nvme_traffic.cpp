// An NVMe host that reads back what it has written, across reconnections.
#include "lib/nvmf/host.hpp"
#include "lib/nvmf/target.hpp"
#include "test/sim/node.hpp"

namespace rdmadev::sim {
namespace {

class NvmeTraffic final : public Workload {
 public:
  NvmeTraffic(const Node& host, const Node& target, std::function<void()> idle)
      : host_node_(host), target_node_(target), idle_(std::move(idle)) {
    name = fmt::format("NVMe from {} to {}", host.spec, target.spec);
  }

  void step() override {
    target_->poll(0, Clock::now());
    if (is_connecting_ || (!host_ && Clock::now() < next_connection_)) {
      return;
    }
    try {
      host_ ? run_commands() : connect();
    } catch (const std::runtime_error&) {
      ++failures;
      disconnect();
    }
  }

  void attach(const Node& node) override {
    if (&node == &target_node_) {
      const nvmf::NamespaceConfig ram{.ram_bytes = areas_.size() * area_size};
      target_.emplace(node.device.get(), nvmf::TargetConfig{{{disk, {}, {ram}, true}}});
    }
  }

  void detach(const Node& node) override {
    if (&node == &target_node_) {
      target_.reset();
      ++disk_life_;
    } else if (&node == &host_node_) {
      disconnect();
    }
  }

  bool is_blocked_on(const Node& node) const override {
    return is_connecting_ && &node == &host_node_;
  }

 private:
  static constexpr const char* disk = "nqn.2026-01.com.example:disk";
  static constexpr uint32_t sector_size = 512;
  static constexpr uint32_t area_size = 32 * sector_size;

  // Each has at most one command in flight.
  struct Area {
    uint64_t name = 0;
    uint32_t sectors = 0;
    unsigned written_in = 0;  // the life of the disk in which its write was acknowledged
    bool is_busy = false;
    bool is_writing = false;
    Time next_command;
  };

  void connect() {
    is_connecting_ = true;
    host_.emplace(nvmf::Route{host_node_.device.get(), host_node_.pd.get(),
                              target_node_.address(NVME_RDMA_IP_PORT), 3s, idle_},
                  nvmf::HostConfig{disk, "nqn.2026-01.com.example:host", 2000,
                                   areas_.size() * area_size, area_size});
    connected_in_ = disk_life_;
    queue_ = &host_->add_queue(areas_.size());
    is_connecting_ = false;
    last_answer_ = Clock::now();
  }

  void disconnect() {
    is_connecting_ = false;
    host_.reset();
    for (Area& area : areas_) {
      area.is_busy = false;
    }
    next_connection_ = Clock::now() + 20ms;
  }

  std::span<std::byte> data_of(size_t index) const {
    return host_->data().subspan(index * area_size, size_t{areas_[index].sectors} * sector_size);
  }

  void run_commands() {
    for (const auto& [index, completion] : queue_->poll()) {
      finish(index, completion.status());
    }
    for (size_t index = 0; index < areas_.size(); ++index) {
      if (!areas_[index].is_busy && Clock::now() >= areas_[index].next_command) {
        start(index);
      }
    }
    host_->keep_alive(Clock::now());
    queue_->check_connection();
    if (Clock::now() > last_answer_ + 10s) {
      throw std::runtime_error("the target is silent");
    }
  }

  void start(size_t index) {
    Area& area = areas_[index];
    area.is_busy = true;
    area.is_writing = area.written_in != connected_in_ || happens(0.3);
    if (area.is_writing) {
      area.name = 1 + below(UINT32_MAX);
      area.sectors = 1 + below(area_size / sector_size);
      area.written_in = 0;
    }
    fill(data_of(index), area.is_writing ? area.name : 0);
    queue_->submit(nvmf::block_command(area.is_writing ? nvme_cmd_write : nvme_cmd_read, 1,
                                       index * area_size / sector_size, area.sectors),
                   data_of(index), index);
  }

  void finish(size_t index, nvmf::Status status) {
    Area& area = areas_[index];
    insist(std::exchange(area.is_busy, false), "an NVMe command completed twice");
    insist(status == nvmf::success, "an NVMe command failed: {}", nvmf::describe(status));
    insist(area.is_writing || holds(data_of(index), area.name), "an acknowledged write is lost");
    area.written_in = connected_in_;
    last_answer_ = Clock::now();
    area.next_command = last_answer_ + up_to(30ms);
    ++successes;
  }

  const Node& host_node_;
  const Node& target_node_;
  std::function<void()> idle_;
  std::array<Area, 4> areas_{};
  std::optional<nvmf::Target> target_;
  std::optional<nvmf::Host> host_;
  nvmf::HostQueue* queue_ = nullptr;
  unsigned disk_life_ = 1;  // RAM does not survive a restart
  unsigned connected_in_ = 0;
  bool is_connecting_ = false;
  Time next_connection_;
  Time last_answer_;
};

}  // namespace

std::unique_ptr<Workload> make_nvme_traffic(const Node& host, const Node& target,
                                            std::function<void()> idle) {
  return std::make_unique<NvmeTraffic>(host, target, std::move(idle));
}

}  // namespace rdmadev::sim
