// A fixture that runs commands with no transport, on a clock that the test moves.
#pragma once

#include "lib/nvmf/queue.hpp"
#include "test/nvmf/scratch.hpp"

namespace nvmf::test {

constexpr uint32_t enabled = 0x460001;
constexpr uint32_t keep_alive_ms = 5000;

struct ConnectWish {
  uint16_t queue_id = 0;
  uint16_t controller = any_controller;
  std::string nqn = disk_nqn;
  std::string host = host_nqn;
};

class Simulation : public testing::TestWithParam<Backing> {
 protected:
  Simulation() { std::tie(admin, io) = associate(); }

  std::unique_ptr<Queue> make_queue(uint16_t id) {
    const PortAddress port{NVMF_ADDR_FAMILY_IP4, NVMF_RDMA_PRTYPE_ROCEV2, "192.0.2.1", 4420};
    return std::make_unique<Queue>(subsystems, counters, port, id, 32, now);
  }

  // As a transport would, with `data` as the host's memory. The command's SGL is left as it is.
  Completion run_as_is(Queue& queue, const Command& command, std::span<std::byte> data,
                       uint32_t capsule_size = sizeof(Command)) {
    // Exactly as large as the command says, so that the sanitizer sees any overrun.
    const auto allocate = [](size_t size) {
      void* start = nullptr;
      EXPECT_EQ(posix_memalign(&start, page_size, size), 0);
      return std::unique_ptr<std::byte, decltype(&free)>(static_cast<std::byte*>(start), free);
    };
    const auto capsule = allocate(max_in_capsule);
    std::memcpy(capsule.get(), data.data(), std::min<size_t>(data.size(), max_in_capsule));
    Request request{command};
    queue.decode(request, capsule_size, capsule.get());
    if (request.status != success) {
      return queue.complete(request);
    }
    const auto buffer = allocate(request.length);
    request.data = request.data != nullptr ? request.data : buffer.get();
    if (!sends_to_host(command) && !request.in_capsule) {
      std::memcpy(request.data, data.data(), request.length);
    }
    const Queue::Next next = queue.execute(request, now);
    if (next == Queue::Next::forget) {
      return {.result = held};
    }
    if (next == Queue::Next::disk_job) {
      disks.submit(request.job);
      await_jobs();
      request.status = request.job.status;
      last_step = request.job.step;
    }
    if (request.status == success && sends_to_host(command)) {
      std::memcpy(data.data(), request.data, request.length);
    }
    return queue.complete(request);
  }

  Completion run(Queue& queue, Command command, std::span<std::byte> data = {}) {
    command.sgl.length = data.size();
    return run_as_is(queue, command, data.empty() ? std::span(spare).first(0) : data);
  }

  Status run_io(const Command& command, std::span<std::byte> data = {}) {
    return run(*io, command, data).status();
  }

  template <class Page>
  Page fetch(const Command& command) {
    Page page;
    EXPECT_EQ(run(*admin, command, std::as_writable_bytes(std::span(&page, 1))).status(), success);
    return page;
  }

  Completion connect(Queue& queue, const ConnectWish& wish, uint16_t format = 0,
                     uint32_t size = 31) {
    nvmf_connect_data data{.cntlid = wish.controller};
    set_text(data.subsysnqn, wish.nqn);
    set_text(data.hostnqn, wish.host);
    return run(queue,
               {.opcode = nvme_admin_fabrics,
                .nsid = nvme_fabrics_type_connect,
                .cdw10 = uint32_t{wish.queue_id} << 16 | format,
                .cdw11 = size,
                .cdw12 = keep_alive_ms},
               std::as_writable_bytes(std::span(&data, 1)));
  }

  Status configure(Queue& queue, uint32_t value) {
    return run(queue, {.opcode = nvme_admin_fabrics, .cdw11 = NVME_REG_CC, .cdw12 = value})
        .status();
  }

  uint64_t state_of(Queue& queue) {
    return run(queue, {.opcode = nvme_admin_fabrics,
                       .nsid = nvme_fabrics_type_property_get,
                       .cdw11 = NVME_REG_CSTS})
        .result;
  }

  std::pair<std::unique_ptr<Queue>, std::unique_ptr<Queue>> associate() {
    auto queues = std::pair(make_queue(0), make_queue(1));
    const auto id = static_cast<uint16_t>(connect(*queues.first, {}).result);
    EXPECT_EQ(configure(*queues.first, enabled), success);
    EXPECT_EQ(connect(*queues.second, {1, id}).status(), success);
    return queues;
  }

  Namespace& space() { return *subsystems.find(disk_nqn)->find(1); }
  Bytes contents() { return contents_of(space(), file); }

  List<DiskJob> await_jobs() {
    for (;; sched_yield()) {
      if (const List<DiskJob> finished = disks.poll(); !finished.empty()) {
        return finished;
      }
    }
  }

  void resize() {
    for (subsystems.start_resizes(); subsystems.announce_resizes();) {
      sched_yield();
    }
  }

  Bytes fill_disk() {
    Bytes bytes(disk_bytes);
    randomize(bytes);
    for (uint64_t at = 0; at < disk_bytes; at += max_transfer) {
      EXPECT_EQ(run_io(write_command(at / sector, max_transfer / sector),
                       std::span(bytes).subspan(at, max_transfer)),
                success);
    }
    return bytes;
  }

  static constexpr uint64_t held = 0xdead;
  std::string log;
  ScratchFile file{GetParam()};
  Subsystems subsystems{
      {{disk_nqn,
        {host_nqn, other_host_nqn},
        {namespace_on(GetParam(), file), {.nsid = 3, .ram_bytes = 65536, .read_only = true}}}},
      [this](const std::string& line) { log += line; }};
  Counters counters{};
  Disks disks;
  Time now;
  Bytes spare = Bytes(1);
  DiskJob::Step last_step{};
  std::unique_ptr<Queue> admin, io;
};

}  // namespace nvmf::test
