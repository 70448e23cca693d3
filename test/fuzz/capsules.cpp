// NVMe capsules and their data, on an admin and an I/O queue.
#include <algorithm>

#include "lib/nvmf/host.hpp"
#include "lib/nvmf/queue.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace nvmf;
using Data = std::vector<std::byte>;

constexpr const char* disk = "nqn.2026-01.com.example:disk";

// As the transport would, but with buffers of just the size that the command claims.
Completion execute(Editor& editor, Queue& queue, Command command, Data data) {
  command.sgl = {.length = data.size(), .type = SglType::keyed};
  editor.edit(std::as_writable_bytes(std::span{&command, 1}));
  editor.edit(std::span{data});
  Data capsule = data;
  capsule.resize(max_in_capsule);
  const uint32_t size = editor.chooses()
                            ? editor.take<uint16_t>() % (sizeof command + max_in_capsule + 1)
                            : sizeof command;
  Request request{command};
  queue.decode(request, size, capsule.data());
  if (request.status != success) {
    return queue.complete(request);
  }
  insist(request.length <= max_transfer, "a command moves more than the limit");
  data.resize(request.length, std::byte{0xa5});
  data.shrink_to_fit();
  if (request.in_capsule) {
    std::copy_n(request.data, request.length, data.begin());
  }
  request.data = data.data();
  const Queue::Next next = queue.execute(request, {});
  if (static Disks disks; next == Queue::Next::disk_job) {
    for (disks.submit(request.job); disks.poll().empty();) {
    }
    request.status = request.job.status;
  }
  return next != Queue::Next::forget ? queue.complete(request) : Completion{};
}

uint16_t connect(Editor& editor, Queue& queue, uint32_t id, uint16_t controller, const char* nqn) {
  nvmf_connect_data data{.cntlid = controller};
  set_text(data.subsysnqn, nqn);
  set_text(data.hostnqn, "nqn.2026-01.com.example:host");
  const auto bytes = std::as_bytes(std::span{&data, 1});
  const Command command{.opcode = nvme_admin_fabrics,
                        .nsid = nvme_fabrics_type_connect,
                        .cdw10 = id << 16,
                        .cdw11 = 31};
  return execute(editor, queue, command, {bytes.begin(), bytes.end()}).result;
}

}  // namespace

void capsules(Editor& editor) {
  Subsystems subsystems{
      {{disk, {}, {{.ram_bytes = 16384}, {.nsid = 3, .ram_bytes = 4096, .read_only = true}}, true}},
      [](const std::string&) {}};
  Counters counters{};
  const PortAddress port{NVMF_ADDR_FAMILY_IP4, NVMF_RDMA_PRTYPE_ROCEV2, "192.0.2.1", 4420};
  Queue admin{subsystems, counters, port, 0, 32, {}};
  Queue io{subsystems, counters, port, 1, 32, {}};
  const char* const nqn = editor.chooses() ? NVME_DISC_SUBSYS_NAME : disk;
  const uint16_t controller = connect(editor, admin, 0, any_controller, nqn);
  execute(editor, admin, {.opcode = nvme_admin_fabrics, .cdw11 = NVME_REG_CC, .cdw12 = 0x460001},
          {});
  connect(editor, io, 1, controller, nqn);
  while (!editor.is_spent()) {
    const bool is_io = editor.take() % 2 != 0;
    const uint32_t words = editor.take() % 9 * 128;
    Command command = block_command(static_cast<nvme_io_opcode>(editor.take() % 32),
                                    editor.take() % 4, editor.take() % 40, words / 128);
    if (!is_io) {
      command.cdw10 = (words - 1) << 16 | editor.take();
      command.cdw12 = 0;
    }
    execute(editor, is_io ? io : admin, command, Data(4 * size_t{words}, std::byte{1}));
    admin.take_event();
  }
  const auto read_only = subsystems.find(disk)->find(3)->ram().bytes();
  insist(std::ranges::count(read_only, std::byte{0}) == std::ssize(read_only),
         "a read-only namespace was written");
}

}  // namespace fuzz
