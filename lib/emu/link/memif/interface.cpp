#include "lib/emu/link/memif/interface.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "lib/base/bits.hpp"
#include "lib/base/log.hpp"

namespace rdmadev::emu::memif {
namespace {

constexpr std::chrono::milliseconds reconnect_interval{50};
constexpr unsigned messages_per_poll = 64;

Result<FileDescriptor> create_region_file(uint64_t size) {
  FileDescriptor file{memfd_create("rdmadev-memif", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return fail(errno, "cannot create the shared memory: {}", std::strerror(errno));
  }
  return file;
}

// Empty if the server takes this client.
std::string_view reason_to_refuse(const Init& init, const Options& options) {
  if (init.version != protocol_version || init.mode != Init{}.mode) {
    return "only Ethernet over version 2.0 is supported";
  }
  if (options.secret != Secret{} &&
      std::strncmp(init.secret.data(), options.secret.data(), options.secret.size()) != 0) {
    return "the two ends differ in secret=";
  }
  return {};
}

}  // namespace

Interface::~Interface() {
  if (listener_) {
    listener_->leave(options_.id);
  }
}

Result<> Interface::open() {
  if (options_.is_server) {
    listener_ = RDMADEV_TRY(Listener::join(options_.socket, options_.id));
  } else {
    peer_ = RDMADEV_TRY(ControlSocket::connect(options_.socket));
  }
  return {};
}

bool Interface::poll() {
  if (const Result<> read = peer_ ? read_messages() : Result<>{}; !read) {
    // The next peer waits for the next call, so that the port sees its link go down.
    hang_up(read.error());
  } else if (options_.is_server) {
    admit_clients();
  } else if (!peer_) {
    reconnect();
  }
  return memory_ != nullptr;
}

std::pair<std::shared_ptr<const SharedMemory>, uint32_t> Interface::memory_and_generation() const {
  const std::lock_guard lock{mutex_};
  return {memory_, generation()};
}

void Interface::admit_clients() {
  auto client = listener_->take_client(options_.id);
  if (!client || !client->init) {
    return;
  }
  const std::string_view refusal =
      peer_ ? "the server has a client already" : reason_to_refuse(*client->init, options_);
  if (!refusal.empty()) {
    client->socket.send_disconnect(refusal);
    return;
  }
  peer_ = std::move(client->socket);
  unfinished_ = std::make_shared<SharedMemory>();
  peer_->send(Message::of(Ack{}));
}

void Interface::reconnect() {
  if (const Time now = Clock::now(); now >= next_attempt_) {
    next_attempt_ = now + reconnect_interval;
    if (Result<ControlSocket> socket = ControlSocket::connect(options_.socket)) {
      peer_ = std::move(*socket);
    }
  }
}

Result<> Interface::read_messages() {
  for (unsigned count = 0; count < messages_per_poll; ++count) {
    auto received = RDMADEV_TRY(peer_->receive());
    if (!received) {
      break;
    }
    if (received->message.type == MessageType::disconnect) {
      const auto goodbye = received->message.as<Disconnect>();
      return fail(memory_ ? ENOTCONN : ECONNREFUSED, "the peer says: {:?}",
                  std::string_view{goodbye.reason, strnlen(goodbye.reason, sizeof goodbye.reason)});
    }
    RDMADEV_TRY(options_.is_server ? handle_as_server(*received)
                                   : handle_as_client(received->message));
  }
  return {};
}

Result<> Interface::handle_as_server(ControlSocket::Received& received) {
  const Message& message = received.message;
  if (unfinished_ && message.type == MessageType::add_region) {
    RDMADEV_TRY(unfinished_->add_region(message.as<AddRegion>(), received.attachment));
    peer_->send(Message::of(Ack{}));
    return {};
  }
  const auto mismatch = [&] {
    return fail(EPROTO, "the server has {} queues each way: give both ends the same engines=",
                options_.queues);
  };
  if (unfinished_ && message.type == MessageType::add_ring) {
    const auto ring = message.as<AddRing>();
    if (ring.index >= options_.queues) {
      return mismatch();
    }
    RDMADEV_TRY(unfinished_->add_ring(ring, std::move(received.attachment)));
    peer_->send(Message::of(Ack{}));
    return {};
  }
  if (unfinished_ && message.type == MessageType::connect) {
    if (unfinished_->rings(to_server).size() != options_.queues ||
        unfinished_->rings(to_client).size() != options_.queues) {
      return mismatch();
    }
    for (const Ring& ring : unfinished_->rings(to_server)) {
      ring.header->flags = RingHeader::receiver_polls;
    }
    peer_->send(Message::of(Connected{}));
    publish(std::move(unfinished_));
    return {};
  }
  return fail(EPROTO, "message {} is out of turn", static_cast<unsigned>(message.type));
}

Result<> Interface::handle_as_client(const Message& message) {
  if (!unfinished_ && !memory_ && message.type == MessageType::hello) {
    return offer_memory(message.as<Hello>());
  }
  if (unfinished_ && message.type == MessageType::ack) {
    return {};
  }
  if (unfinished_ && message.type == MessageType::connected) {
    // The server gets its empty buffers only now, since DPDK's zeroes the heads as it connects.
    for (const Ring& ring : unfinished_->rings(to_client)) {
      std::atomic_ref{ring.header->head}.store(ring.size, std::memory_order_release);
    }
    publish(std::move(unfinished_));
    return {};
  }
  return fail(EPROTO, "message {} is out of turn", static_cast<unsigned>(message.type));
}

// One region holds all the rings, and then a buffer for each of their slots.
Result<> Interface::offer_memory(const Hello& hello) {
  if (protocol_version < hello.oldest_version || protocol_version > hello.newest_version) {
    return fail(EPROTO, "only version 2.0 is supported");
  }
  const uint8_t log_size = std::min(options_.log_ring_size, hello.log_ring_size_limit);
  const uint32_t ring_count = 2 * options_.queues;
  const uint32_t ring_bytes =
      align_up(sizeof(RingHeader) + (sizeof(Descriptor) << log_size), alignof(RingHeader));
  const AddRegion region{0,
                         ring_count * (ring_bytes + (uint64_t{options_.buffer_size} << log_size))};
  const FileDescriptor file = RDMADEV_TRY(create_region_file(region.size));
  unfinished_ = std::make_shared<SharedMemory>();
  RDMADEV_TRY(unfinished_->add_region(region, file));
  peer_->send(Message::of(Init{.id = options_.id, .secret = options_.secret}));
  peer_->send(Message::of(region), file.get());

  uint32_t ring_offset = 0;
  uint32_t buffer_offset = ring_count * ring_bytes;
  for (const Direction direction : {to_server, to_client}) {
    for (uint16_t index = 0; index < options_.queues; ++index, ring_offset += ring_bytes) {
      const AddRing added{direction, index, 0, ring_offset, log_size};
      RDMADEV_TRY(unfinished_->add_ring(added, FileDescriptor{eventfd(0, EFD_CLOEXEC)}));
      const Ring& ring = unfinished_->rings(direction).back();
      ring.header->cookie = RingHeader::valid_cookie;
      ring.header->flags = direction == to_client ? RingHeader::receiver_polls : 0;
      for (uint16_t slot = 0; slot < ring.size; ++slot, buffer_offset += options_.buffer_size) {
        ring.slot(slot) = {.length = options_.buffer_size, .offset = buffer_offset};
      }
      peer_->send(Message::of(added), ring.interrupt.get());
    }
  }
  peer_->send(Message::of(Connect{}));
  return {};
}

void Interface::hang_up(const Error& cause) {
  const bool has_left = cause.code == ENOTCONN;
  if (!has_left && cause.code != ECONNREFUSED) {
    peer_->send_disconnect(cause.message);
  }
  // A client that is refused tries again and again.
  const bool is_news = !has_left && std::exchange(last_complaint_, cause.message) != cause.message;
  log(is_news ? LogLevel::warning : LogLevel::debug, "port={} is down: {}", options_.name,
      cause.message);
  peer_.reset();
  unfinished_.reset();
  publish(nullptr);
}

void Interface::publish(std::shared_ptr<const SharedMemory> memory) {
  const std::lock_guard lock{mutex_};
  memory_.swap(memory);
  ++generation_;
}

}  // namespace rdmadev::emu::memif
