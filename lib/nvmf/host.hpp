// A poll-mode host's association with a subsystem.
#pragma once

#include <memory>

#include "lib/nvmf/config.hpp"
#include "lib/nvmf/host_queue.hpp"

namespace nvmf {

struct HostConfig {
  std::string nqn;
  std::string host_nqn;
  uint32_t keep_alive_ms = 30'000;
  size_t data_bytes = 0;            // of data()
  uint32_t max_length = page_size;  // of one command's data
};

std::string describe(Status status);
// Read, Write or Write Zeroes.
inline Command block_command(nvme_io_opcode opcode, uint32_t nsid, uint64_t first, uint32_t count) {
  return {.opcode = static_cast<uint8_t>(opcode),
          .nsid = nsid,
          .cdw10 = static_cast<uint32_t>(first),
          .cdw11 = static_cast<uint32_t>(first >> 32),
          .cdw12 = count - 1};
}

// Every function throws if the target refuses or fails.
class Host {
 public:
  // Connects the admin queue, and enables the controller.
  Host(Route route, HostConfig config);

  const nvme_id_ctrl& controller() const { return controller_; }
  nvme_id_ns identify_namespace(uint32_t nsid);
  uint32_t deepest_queue() const;
  uint32_t in_capsule_limit() const;  // the data that the target takes in an I/O queue's capsule

  HostQueue& admin() { return admin_; }
  HostQueue& add_queue(uint16_t depth);
  std::span<std::byte> data() const { return memory_.bytes().subspan(page_size); }

  // Call it often while the I/O queues run. It never waits.
  void keep_alive(Time now);

 private:
  uint64_t expect(HostQueue& queue, std::string_view what, const Command& command,
                  std::span<std::byte> data = {});
  uint64_t get_property(uint32_t offset);
  uint16_t connect(HostQueue& queue, uint16_t queue_id, uint16_t depth, uint16_t controller_id);
  void enable();
  const std::byte* identify(nvme_identify_cns page, uint32_t nsid);

  Route route_;
  HostConfig config_;
  Uuid host_id_;
  Buffer memory_;  // a page for the admin commands here, then data()
  HostQueue admin_;
  std::vector<std::unique_ptr<HostQueue>> queues_;
  uint16_t controller_id_ = any_controller;
  uint64_t capabilities_ = 0;
  uint32_t granted_queues_ = 0;
  nvme_id_ctrl controller_;
  Time last_keep_alive_;
  bool awaits_keep_alive_ = false;
};

}  // namespace nvmf
