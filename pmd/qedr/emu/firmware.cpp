#include "pmd/qedr/emu/firmware.hpp"

#include "pmd/qedr/hw/doorbell.hpp"

namespace rdmadev::qedr::emu {
namespace {

using hw::Protocol;
using hw::SlowPathElement;

constexpr uint16_t ramrod_code(Protocol protocol, uint8_t command) {
  return 0x8000 | to_underlying(protocol) << 8 | command;
}

unsigned context_shift(const Card& card) {
  return 2 + card.registers.get(hw::reg::dorq_pf_icid_bit_shift_norm) % 8;
}

// An event has its ramrod's name, and often another number.
template <class Event, class Command>
uint8_t event_number(uint8_t command) {
  for (uint8_t event = 0; event != UINT8_MAX; ++event) {
    if (name_of(Event{event}) == name_of(Command{command})) {
      return event;
    }
  }
  return command;
}

uint8_t event_of(const Ramrod& ramrod) {
  switch (ramrod.protocol) {
    case Protocol::common:
      return event_number<hw::CommonEvent, hw::CommonRamrod>(ramrod.command);
    case Protocol::core:
      return event_number<hw::CoreEvent, hw::CoreRamrod>(ramrod.command);
    case Protocol::eth:
      return event_number<hw::EthEvent, hw::EthRamrod>(ramrod.command);
    default:
      return ramrod.command;
  }
}

}  // namespace

std::string_view command_name(uint16_t code) {
  // Ethernet's have the same names.
  constexpr std::array<std::string_view, 5> light_l2{"", "ll2_rx_queue_start", "ll2_tx_queue_start",
                                                     "ll2_rx_queue_stop", "ll2_tx_queue_stop"};
  const auto command = static_cast<uint8_t>(code);
  switch (code - command) {
    case ramrod_code(Protocol::common, 0):
      return name_of(hw::CommonRamrod{command});
    case ramrod_code(Protocol::core, 0):
      return command < light_l2.size() ? light_l2[command] : "";
    case ramrod_code(Protocol::eth, 0):
      return name_of(hw::EthRamrod{command});
    case ramrod_code(Protocol::roce, 0):
      return name_of(hw::RdmaRamrod{command});
    default:
      return name_of(hw::MfwCommand{code});
  }
}

Result<> Firmware::start(uint64_t doorbell) {
  using hw::CoreContext;
  if (!management_.has_driver() || card_.registers.get(hw::reg::dorq_pf_db_enable) == 0) {
    return fail(EINVAL, "the function is not loaded, or its doorbells are not enabled");
  }
  const auto cid = static_cast<uint16_t>(doorbell >> context_shift(card_));
  Record<CoreContext> record;
  const auto context = record.view();
  if (!card_.dma.read(RDMADEV_TRY(card_.registers.connection_context(cid)), context.bytes()) ||
      !context.get<bool>(CoreContext::dq_cf_en) || !context.get<bool>(CoreContext::dq_cf_active)) {
    return fail(EINVAL, "context {:#x} does not let a doorbell wake the slow-path queue", cid);
  }
  cid_ = cid;
  queue_ = Iova{context.get(CoreContext::spq_base_addr)};
  context_shift_ = context_shift(card_);
  first_dpi_ = uint64_t{card_.registers.get(hw::reg::dorq_pf_min_addr_reg1)} << 12;
  dpi_shift_ = 12 + card_.registers.get(hw::reg::dorq_pf_dpi_bit_shift) % 16;
  // The parser gives RoCE to no Ethernet queue.
  card_.port.on_raw_frame([this](std::span<const std::byte> frame) {
    if (card_.crashed) {
      return;
    }
    wire::Packet packet;
    const wire::Parsed parsed = wire::parse_ethernet(frame, packet);
    if (parsed == wire::Parsed::other_protocol) {
      ethernet_.receive(frame);
    } else if (parsed == wire::Parsed::packet) {
      light_l2_.receive(packet);
    }
  });
  return {};
}

Firmware::Firmware(Card& card, Management& management)
    : card_(card),
      management_(management),
      keys_(card),
      transport_(generic::make_transport(card.port, keys_)),
      light_l2_(card),
      ethernet_(card) {}

Firmware::~Firmware() { card_.port.on_raw_frame({}); }

bool Firmware::ring(uint64_t offset, uint64_t value, unsigned size) {
  if (offset >= first_dpi_) [[likely]] {
    return roce_ &&
           roce_->ring((offset - first_dpi_) >> dpi_shift_, offset % hw::dpi::stride, value, size);
  }
  const auto doorbell = load<hw::ContextDoorbell>(&value);
  const auto cid = static_cast<uint16_t>(offset >> context_shift_);
  if (size != sizeof doorbell || (doorbell.agg_flags & hw::doorbell_wakes_queue) == 0) {
    return false;
  }
  if (cid == cid_) {
    produced_ = doorbell.producer;
    return true;
  }
  return light_l2_.ring(cid, doorbell.producer) || ethernet_.ring(cid, doorbell.producer);
}

void Firmware::flush_events() {
  if (events_) {
    events_->flush();
  }
  if (roce_) {
    roce_->flush_notifications();
  }
}

bool Firmware::step(Time now) {
  bool worked = has_ramrod() && run_ramrod(now);
  worked |= light_l2_.transmit();
  worked |= ethernet_.transmit();
  worked |= roce_ && roce_->step(now);
  return transport_->step(now) || worked;
}

Time Firmware::next_deadline() const {
  if (light_l2_.has_frames() || ethernet_.has_frames()) {
    return Time{};
  }
  return std::min({has_ramrod() ? due_.value_or(Time{}) : never,
                   roce_ ? roce_->next_deadline() : never, transport_->next_deadline()});
}

bool Firmware::run_ramrod(Time now) {
  due_ = due_.value_or(now + std::chrono::microseconds{card_.whim.below(200)});
  if (now < *due_) {
    return false;
  }
  due_.reset();
  transport_->catch_up(now);
  Record<SlowPathElement> record;
  const auto element = record.view();
  const uint32_t place = consumed_++ * SlowPathElement::size_bytes % hw::ring_page_size;
  if (!card_.dma.read(Iova{to_underlying(queue_) + place}, element.bytes())) {
    complain(card_.log, "a ramrod: the slow-path queue cannot be read");
    stalled_ = true;
    return true;
  }
  Ramrod ramrod{card_,
                element.get<Protocol>(SlowPathElement::protocol_id),
                element.get<uint8_t>(SlowPathElement::cmd_id),
                element.get<uint16_t>(SlowPathElement::cid),
                element.get<uint16_t>(SlowPathElement::echo),
                Iova{element.get(SlowPathElement::data_ptr)}};
  const uint16_t code = ramrod_code(ramrod.protocol, ramrod.command);
  const auto fault = card_.options.faults.strike(code);
  const auto name = [&] {
    return fmt::format("ramrod {} cid={:#x}", command_name(code), ramrod.cid);
  };
  if (fault && fault != generic::CommandFault::fail) {
    card_.log.write_if_enabled([&] { return name() + " -> stalled"; });
    stalled_ = true;
    if (fault == generic::CommandFault::crash) {
      management_.crash();
    }
    return true;
  }
  const Result<> result =
      fault ? fail(EAGAIN, "planned") : catch_bad_alloc([&] { return execute(ramrod); });
  const hw::RdmaReturn answer = result ? hw::RdmaReturn::ok : ramrod.code_if_refused;
  card_.log.write_if_enabled(
      [&] { return fmt::format("{}{} -> {}", name(), card_.log.take_detail(), name_of(answer)); });
  if (!result && result.error().code != EAGAIN && result.error().code != ENOMEM) {
    complain(card_.log, "{}: {}", name(), result.error().message);
  }
  complete(ramrod, answer);
  return true;
}

void Firmware::complete(const Ramrod& ramrod, hw::RdmaReturn code) {
  using hw::EventRingEntry;
  if (events_ && ramrod.completes_with_event) {
    Record<EventRingEntry> entry;
    entry.view()
        .set(EventRingEntry::protocol_id, ramrod.protocol)
        .set(EventRingEntry::opcode, event_of(ramrod))
        .set(EventRingEntry::echo, ramrod.echo)
        .set(EventRingEntry::fw_return_code, code);
    events_->post(entry);
  }
}

Result<> Firmware::execute(Ramrod& ramrod) {
  const auto is = [&](Protocol protocol, auto command) {
    return ramrod.protocol == protocol && ramrod.command == to_underlying(command);
  };
  if (is(Protocol::common, hw::CommonRamrod::pf_start) == started_) {
    return fail(EINVAL, "pf_start comes first, and once");
  }
  // RDMA's own ramrods, and those of tasks and SRQs, name no context.
  if (ramrod.protocol != Protocol::roce || is(Protocol::roce, hw::RdmaRamrod::create_cq) ||
      is(Protocol::roce, hw::RdmaRamrod::create_qp)) {
    RDMADEV_TRY(card_.registers.connection_context(ramrod.cid));
  }
  if (!started_) {
    return start_function(ramrod);
  }
  if (is(Protocol::common, hw::CommonRamrod::pf_stop)) {
    if (roce_ || light_l2_.in_use() || ethernet_.in_use()) {
      return fail(EBUSY, "RDMA, a light-L2 queue or a vport is still open");
    }
    started_ = false;
    return {};
  }
  if (is(Protocol::roce, hw::RdmaRamrod::func_init) && !roce_) {
    auto queues = RDMADEV_TRY(make_notification_queues(ramrod));
    roce_.emplace(card_, *events_, keys_, *transport_, std::move(queues));
    return {};
  }
  switch (ramrod.protocol) {
    case Protocol::common:
      return name_of(hw::CommonRamrod{ramrod.command}).empty() ? unknown_ramrod() : Result<>{};
    case Protocol::core:
      return light_l2_.execute(ramrod);
    case Protocol::eth:
      return ethernet_.execute(ramrod);
    case Protocol::roce:
      RDMADEV_TRY(roce_ ? roce_->execute(ramrod) : fail(EINVAL, "func_init comes first"));
      if (is(Protocol::roce, hw::RdmaRamrod::func_close)) {
        roce_.reset();
      }
      return {};
    default:
      return unknown_ramrod();
  }
}

Result<> Firmware::start_function(const Ramrod& ramrod) {
  using hw::PfStart;
  const auto record = RDMADEV_TRY(ramrod.input<PfStart>());
  const auto request = record.view();
  const auto ring = RDMADEV_TRY(
      PagedRing::create(card_.dma, request.get(PfStart::event_ring_pbl_addr),
                        request.get(PfStart::event_ring_num_pages), DmaDirection::write));
  const auto status = RDMADEV_TRY(StatusIndex::of(request.get(PfStart::event_ring_sb_id),
                                                  request.get(PfStart::event_ring_sb_index)));
  events_.emplace(card_, ring, status, hw::eq_consumer(0));
  RDMADEV_TRY(PagedRing::create(card_.dma, request.get(PfStart::consolid_q_pbl_base_addr),
                                request.get(PfStart::consolid_q_num_pages), DmaDirection::write));
  if (request.get<hw::Personality>(PfStart::personality) != hw::Personality::rdma_and_eth) {
    return fail(EOPNOTSUPP, "the function's personality is RDMA and Ethernet");
  }
  started_ = true;
  return {};
}

}  // namespace rdmadev::qedr::emu
