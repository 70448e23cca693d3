// Agents, their sends and their messages.
#include "lib/mad/agent.hpp"
#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/qp_rules.hpp"

namespace rdmadev::mad {
namespace {

// Copying a large message lets go of the lock between batches of this many segments.
constexpr size_t copy_batch = 1024;

// Reads a scatter list from its start.
class Gatherer {
 public:
  explicit Gatherer(std::span<const iovec> pieces) : pieces_(pieces) {}

  Result<size_t> total() const {
    size_t sum = 0;
    for (const iovec& piece : pieces_) {
      if ((piece.iov_base == nullptr && piece.iov_len != 0) ||
          __builtin_add_overflow(sum, piece.iov_len, &sum)) {
        return fail(EINVAL, "a piece of the message is NULL, or their lengths overflow");
      }
    }
    return sum;
  }

  // Past the end it gives zeros.
  void read(std::span<std::byte> to) {
    while (!to.empty() && !pieces_.empty()) {
      const iovec& piece = pieces_.front();
      const size_t count = std::min(to.size(), piece.iov_len - offset_);
      std::copy_n(static_cast<const std::byte*>(piece.iov_base) + offset_, count, to.data());
      to = to.subspan(count);
      offset_ += count;
      if (offset_ == piece.iov_len) {
        pieces_ = pieces_.subspan(1);
        offset_ = 0;
      }
    }
    std::ranges::fill(to, std::byte{});
  }

 private:
  std::span<const iovec> pieces_;
  size_t offset_ = 0;
};

Result<> check_address(const rdmadev_mad_address& to, const rdmadev_port_info& port) {
  RDMADEV_TRY(check_range("qp_num", to.qp_num, 0, 0xffffff));
  RDMADEV_TRY(check_range("path_bits", to.path_bits, 0, 0x7f));
  RDMADEV_TRY(check_range("reserved", to.reserved, 0, 0));
  rdmadev_path path = to.path;
  path.dmac[0] |= 2;  // it may be left for the lookup
  return check_path(path, port);
}

Result<> copy_segments(rdmadev_mad_agent& agent, Gatherer& data, size_t each, size_t count,
                       Segments& segments) {
  std::array<MadBuffer, copy_batch> batch;
  segments.buffers.resize(count);
  for (auto place = segments.buffers.begin(); place != segments.buffers.end();) {
    std::span<MadBuffer> taken =
        std::span{batch}.first(std::min<size_t>(segments.buffers.end() - place, batch.size()));
    {
      const auto lock = agent.management().lock();
      taken = taken.first(RDMADEV_TRY(segments.pool.take(taken)));
    }
    for (const MadBuffer& buffer : taken) {
      *place++ = buffer.data;
      data.read({buffer.data, each});
    }
  }
  return {};
}

Result<> send_rmpp(rdmadev_mad_agent& agent, Outgoing& outgoing, Gatherer& data, size_t size) {
  const uint8_t mgmt_class = class_of(header_of(outgoing.mad));
  if ((agent.flags & RDMADEV_MAD_AGENT_RMPP) == 0 || !wire::mad_class::has_rmpp(mgmt_class)) {
    return fail(EINVAL, "RMPP needs an agent with RDMADEV_MAD_AGENT_RMPP, and a class that has it");
  }
  Dispatcher& dispatcher = agent.manager.dispatcher();
  {
    const auto lock = agent.management().lock();
    if (size > dispatcher.limits().max_transfer) {
      return fail(EMSGSIZE, "the message has {} bytes of data, and max_transfer is {}", size,
                  dispatcher.limits().max_transfer);
    }
  }
  const size_t each = data_per_segment(mgmt_class);
  auto held = std::make_unique<Segments>(dispatcher.pool());
  const Result<> copied = catch_bad_alloc([&] {
    return copy_segments(agent, data, each, std::max<size_t>(divide_up(size, each), 1), *held);
  });
  // From here the segments go back to the pool, if they do, with the lock.
  const auto lock = agent.management().lock();
  auto segments = std::move(held);
  RDMADEV_TRY(Result<>{copied});
  outgoing.rmpp = std::make_unique<RmppSender>(std::move(segments), size, mgmt_class);
  return dispatcher.send(std::move(outgoing), Clock::now());
}

Result<> send(rdmadev_mad_agent& agent, const rdmadev_mad_send_attr& attr) {
  RDMADEV_TRY(check_range("flags", attr.flags, 0, RDMADEV_MAD_SEND_RMPP));
  RDMADEV_TRY(check_address(attr.to, agent.manager.device().port()));
  Gatherer data{{attr.iov, attr.iov != nullptr ? attr.iov_count : 0}};
  const size_t size = RDMADEV_TRY(data.total());
  Outgoing outgoing{
      .to = attr.to,
      .ticket = {agent.id, attr.wr_id, std::chrono::milliseconds{attr.timeout_ms}, attr.retries}};
  Gatherer{data}.read(outgoing.mad);
  const uint8_t mgmt_class = class_of(header_of(outgoing.mad));
  const size_t header_size = wire::mad_class::header_size(mgmt_class);
  if (size < header_size) {
    return fail(EINVAL, "the message has {} bytes, and the header of class {:#x} alone has {}",
                size, mgmt_class, header_size);
  }
  if (attr.flags == RDMADEV_MAD_SEND_RMPP) {
    data.read(std::span{outgoing.mad}.first(header_size));
    return send_rmpp(agent, outgoing, data, size - header_size);
  }
  if (size > wire::mad_size) {
    return fail(EINVAL, "the message has {} bytes, and without RDMADEV_MAD_SEND_RMPP at most 256",
                size);
  }
  const auto lock = agent.management().lock();
  return agent.manager.dispatcher().send(std::move(outgoing), Clock::now());
}

}  // namespace
}  // namespace rdmadev::mad

using namespace rdmadev;

rdmadev_mad_agent::rdmadev_mad_agent(mad::Manager& owner, uint32_t agent_flags)
    : manager(owner), flags(agent_flags) {
  rte_ring_init(&ring, "mad_events", capacity, RING_F_SP_ENQ | RING_F_SC_DEQ);
}

rdmadev_mad_agent::~rdmadev_mad_agent() {
  for (rdmadev_mad_event event; rte_ring_sc_dequeue_elem(&ring, &event, sizeof event) == 0;) {
    rdmadev_mad_free(event.message);
  }
}

bool rdmadev_mad_agent::push(mad::Event& event) {
  if (event.message) {
    event.message->management = &management();
  }
  rdmadev_mad_event given{.wr_id = event.wr_id,
                          .message = event.message.get(),
                          .status = -event.ending.code,
                          .type = static_cast<uint8_t>(event.type),
                          .rmpp_status = to_underlying(event.ending.rmpp_status)};
  if (rte_ring_sp_enqueue_elem(&ring, &given, sizeof given) != 0) {
    return false;
  }
  std::ignore = event.message.release();
  return true;
}

uint32_t rdmadev_mad_header_size(uint8_t mgmt_class) {
  return wire::mad_class::header_size(mgmt_class);
}

int rdmadev_mad_register(rdmadev_device* dev, const rdmadev_mad_agent_attr* attr,
                         rdmadev_mad_agent** agent) {
  return api_call(__func__, {dev, attr, agent}, [&]() -> Result<> {
    const rdmadev_mad_agent_attr wanted = RDMADEV_TRY(read_sized(*attr));
    const auto lock = dev->management().lock();
    mad::Manager& manager = *RDMADEV_TRY(mad::Manager::start(*dev));
    // The handler owns the agent, so closing the device frees it too.
    const auto made = std::make_shared<rdmadev_mad_agent>(manager, wanted.flags);
    made->id = RDMADEV_TRY(manager.dispatcher().add_agent(
        wanted, [made](mad::Event& event, Time) { return made->push(event); }));
    *agent = made.get();
    return {};
  });
}

int rdmadev_mad_unregister(rdmadev_mad_agent* agent) {
  return api_call(__func__, {agent}, [&]() -> Result<> {
    const auto lock = agent->management().lock();
    agent->manager.dispatcher().remove_agent(agent->id, Clock::now());
    return {};
  });
}

int rdmadev_mad_send(rdmadev_mad_agent* agent, const rdmadev_mad_send_attr* attr) {
  return api_call(__func__, {agent, attr},
                  [&]() -> Result<> { return mad::send(*agent, RDMADEV_TRY(read_sized(*attr))); });
}

int rdmadev_mad_cancel(rdmadev_mad_agent* agent, uint64_t wr_id) {
  return api_call(__func__, {agent}, [&]() -> Result<> {
    const auto lock = agent->management().lock();
    if (agent->manager.dispatcher().cancel(agent->id, wr_id, Clock::now()) == 0) {
      return fail(ENOENT, "no send with wr_id {} is under way", wr_id);
    }
    return {};
  });
}

uint16_t rdmadev_mad_poll(rdmadev_mad_agent* agent, rdmadev_mad_event* events, uint16_t count) {
  agent->manager.device().progress();
  return rte_ring_sc_dequeue_burst_elem(&agent->ring, events, sizeof *events, count, nullptr);
}

size_t rdmadev_mad_length(const rdmadev_mad_message* message) { return message->length; }

const rdmadev_mad_address* rdmadev_mad_source(const rdmadev_mad_message* message) {
  return &message->source;
}

const void* rdmadev_mad_piece(const rdmadev_mad_message* message, size_t offset, size_t* length) {
  const std::span<const std::byte> piece = message->piece(offset);
  *length = piece.size();
  return piece.data();
}

size_t rdmadev_mad_read(const rdmadev_mad_message* message, size_t offset, void* to,
                        size_t length) {
  return message->read(offset, {static_cast<std::byte*>(to), length});
}

void rdmadev_mad_free(rdmadev_mad_message* message) {
  const std::unique_ptr<rdmadev_mad_message> owned{message};
  if (owned && owned->segments) {
    const auto lock = owned->management->lock();
    owned->segments.reset();
  }
}
