// A memif's handshake, and the rings and descriptors that its peer can write at any time.
#include <fmt/format.h>
#include <sys/eventfd.h>

#include "lib/emu/link/memif/queue.hpp"
#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
using namespace rdmadev::emu::memif;

constexpr uint8_t log_ring_size = 3;
constexpr uint32_t ring_bytes = sizeof(RingHeader) + (sizeof(Descriptor) << log_ring_size);
constexpr size_t region_size = 4096;

std::shared_ptr<Interface> open_end(bool is_server) {
  auto interface = std::make_shared<Interface>(
      Options{.name = "fuzzed",
              .is_server = is_server,
              .socket = {fmt::format("rdmadev-fuzz-{}", getpid()), true},
              .queues = 1,
              .buffer_size = 256,
              .log_ring_size = log_ring_size});
  insist(interface->open().has_value(), "cannot open a memif");
  return interface;
}

void damage_the_handshake(Editor& editor, Interface& server) {
  const ControlSocket client = ControlSocket::connect(server.options().socket).value();
  const FileDescriptor region{memfd_create("region", MFD_CLOEXEC)};
  const FileDescriptor interrupt{eventfd(0, EFD_CLOEXEC)};
  insist(ftruncate(region.get(), region_size) == 0, "cannot make a region");
  const std::pair<Message, int> steps[] = {
      {Message::of(Init{}), -1},
      {Message::of(AddRegion{0, region_size}), region.get()},
      {Message::of(AddRing{to_server, 0, 0, 0, log_ring_size}), interrupt.get()},
      {Message::of(AddRing{to_client, 0, 0, ring_bytes, log_ring_size}), interrupt.get()},
      {Message::of(Connect{}), -1}};
  for (const auto& step : steps) {
    auto [message, attachment] = editor.chooses() ? editor.pick(steps) : step;
    editor.edit(std::as_writable_bytes(std::span{&message, 1}).first(16));
    client.send(message, attachment);
    server.poll();
    server.poll();
  }
}

void damage_the_rings(Editor& editor, std::span<const std::shared_ptr<Interface>> ends) {
  const auto memory = ends[0]->memory_and_generation().first;
  std::vector<std::unique_ptr<emu::Link>> links;
  for (const auto& end : ends) {
    links.push_back(make_queue_link(end, 0));
  }
  while (!editor.is_spent()) {
    if (std::byte* const rings = memory ? memory->find(0, 0, 2 * ring_bytes) : nullptr) {
      editor.edit(std::span{rings + editor.take() % 2 * ring_bytes, ring_bytes});
    }
    emu::Link& link = *editor.pick(links);
    if (link.claim() != nullptr) {
      link.commit(1 + editor.take() * 8);
    }
    link.flush();
    for (const emu::Frame frame : editor.pick(links)->receive()) {
      insist(!frame.empty() && frame.size() <= emu::max_frame_size, "a frame has a wrong size");
    }
  }
}

}  // namespace

void memif(Editor& editor) {
  std::vector ends{open_end(true)};
  if (editor.chooses()) {
    damage_the_handshake(editor, *ends[0]);
  } else {
    ends.push_back(open_end(false));
    for (int turn = 0; turn < 10; ++turn) {
      ends[turn % 2]->poll();
    }
    insist(ends[0]->poll() && ends[1]->poll(), "an untouched memif does not connect");
  }
  damage_the_rings(editor, ends);
}

}  // namespace fuzz
