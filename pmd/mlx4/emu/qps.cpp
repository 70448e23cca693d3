#include "pmd/mlx4/emu/qps.hpp"

namespace rdmadev::mlx4::emu {
namespace {

using generic::QpType;
using hw::QpContext;

uint32_t qp_number_of(const Command& command) {
  return command.modifier & QpContext::local_qpn.max();
}

}  // namespace

Qps::Qps(const Card& card, const Cqs& cqs, const Srqs& srqs, CommandTable& commands)
    : card_(card),
      cqs_(cqs),
      srqs_(srqs),
      table_(card.icm, card.profile, card.profile.qpc, hw::CmptType::qp) {
  using enum Opcode;
  commands.add(rst2init_qp, this, &Qps::create);
  commands.add(to_rst_qp, this, &Qps::reset);
  commands.add(query_qp, this, &Qps::query);
  commands.add(conf_special_qp, this, &Qps::set_special);
  for (const Opcode opcode : {init2init_qp, init2rtr_qp, rtr2rts_qp, rts2rts_qp, sqerr2rts_qp,
                              rts2sqd_qp, sqd2sqd_qp, sqd2rts_qp, to_err_qp}) {
    commands.add(opcode, [this](Command& command) -> Result<> {
      return RDMADEV_TRY(get(command))->modify(command);
    });
  }
}

bool Qps::do_background_work() {
  bool sent = false;
  for (auto& entries = backlog_.entries; !entries.empty(); entries.pop_front()) {
    const auto& [frame, transport_packet, loop_back, port] = entries.front();
    if (!(transport_packet ? port->send_packet(frame, loop_back)
                           : port->send_raw(frame, loop_back))) {
      break;
    }
    sent = true;
  }
  if (sent) {
    for (const uint32_t number : std::exchange(backlog_.waiting_qps, {})) {
      if (QueuePair* qp = find(number)) {
        qp->look_for_work();
      }
    }
  }
  for (QueuePair* qp : watched_) {
    qp->look_for_work();
  }
  return sent;
}

Time Qps::next_deadline() const {
  using namespace std::chrono_literals;
  if (!backlog_.entries.empty()) {
    return Time{};
  }
  return watched_.empty() ? never : Clock::now() + 1ms;
}

Result<QueuePair*> Qps::get(const Command& command) const {
  RDMADEV_TRY(card_.profile.qpc.check_index(index_of(command.modifier)));
  if (QueuePair* qp = find(qp_number_of(command))) {
    return qp;
  }
  return refuse(CommandStatus::bad_qp_state, "the QP is in state rst");
}

Result<QpType> Qps::type_of(uint32_t number, const PortControl& port,
                            ConstView<QpContext> context) const {
  const auto service = context.get<hw::QpService>(QpContext::st);
  if (is_special(number)) {
    const bool smi = number == hw::special_qp(special_base_, 0, port.number()) && !port.ethernet();
    if (service != hw::QpService::mlx ||
        (!smi && number != hw::special_qp(special_base_, 1, port.number()))) {
      return refuse(CommandStatus::bad_param,
                    "the port has no such special QP, or its service is not mlx");
    }
    return smi ? QpType::smi : QpType::gsi;
  }
  switch (service) {
    case hw::QpService::rc:
      return QpType::rc;
    case hw::QpService::uc:
      return QpType::uc;
    case hw::QpService::ud:
      return QpType::ud;
    case hw::QpService::xrc:
      return (number & hw::qpn_xrc_target) != 0 ? QpType::xrc_target : QpType::xrc_initiator;
    case hw::QpService::mlx:
      if (card_.ports.has_ethernet()) {
        return QpType::local;
      }
  }
  return refuse(CommandStatus::bad_param, "the port has no service {} for this QP",
                to_underlying(service));
}

Result<> Qps::make_queues(uint32_t number, QpType type, ConstView<QpContext> context,
                          QueuePair::Parts& parts) const {
  constexpr unsigned log_unit = log2_floor(hw::wqe_unit_size);
  QueueShape send{0, context.get(QpContext::log_sq_size),
                  log_unit + context.get(QpContext::log_sq_stride)};
  QueueShape receive{0, context.get(QpContext::log_rq_size),
                     log_unit + context.get(QpContext::log_rq_stride)};
  // mlx4_en gives a QP that only sends no memory for its one receive.
  const bool only_sends = context.get(QpContext::mtu) == hw::qp_mtu_raw_ethernet &&
                          receive.bytes() == hw::wqe_unit_size;
  const bool receives =
      !parts.srq && !only_sends && type != QpType::xrc_initiator && type != QpType::xrc_target;
  RDMADEV_TRY(check_limit("page_offset", context.get(QpContext::page_offset), 0));
  RDMADEV_TRY(check_limit("log_sq_size", send.log_size, log_max_queue_size));
  if (send.stride() < hw::wqe_block_size || send.log_stride > log_max_send_stride) {
    return refuse(CommandStatus::bad_param, "a send WQE cannot have {} bytes", send.stride());
  }
  if (receives) {
    RDMADEV_TRY(check_limit("log_rq_size", receive.log_size, log_max_queue_size));
    RDMADEV_TRY(
        check_limit("the log of the receive stride", receive.log_stride, log_max_receive_stride));
    if (receive.log_stride > send.log_stride) {
      send.offset = receive.bytes();
    } else {
      receive.offset = send.bytes();
    }
  }
  const uint64_t size = send.bytes() + (receives ? receive.bytes() : 0);
  const auto buffer =
      RDMADEV_TRY(QueueBuffer::create(card_.profile, card_.icm, context, size, DmaDirection::read));
  parts.send_queue.emplace(card_, number, context, buffer, send);
  if (receives) {
    const auto producer = RDMADEV_TRY(
        doorbell_record_at(card_.icm.dma(), context.get(QpContext::db_rec_addr), sizeof(Be32)));
    parts.receive_queue.emplace(buffer, receive, producer, context.get(QpContext::pd), false);
  }
  return {};
}

Result<> Qps::create(Command& command) {
  const auto mailbox = RDMADEV_TRY(command.input<hw::ModifyQpIn>());
  const auto request = mailbox.view().at(hw::ModifyQpIn::context);
  const uint32_t number = qp_number_of(command);
  const uint32_t index = index_of(number);
  const Profile& profile = card_.profile;
  if (table_.find(index) != nullptr) {
    return refuse(CommandStatus::bad_qp_state, "the QP is not in state rst");
  }
  Icm::Lease lease;
  for (const IcmTable* table : {&profile.altc, &profile.auxc, &profile.rdmarc}) {
    RDMADEV_TRY(table->hold(card_.icm, lease, index));
  }
  auto home = RDMADEV_TRY(table_.reserve<QpContext>(index, std::move(lease)));
  // The special QPs alternate between the ports.
  PortControl* const port = RDMADEV_TRY(card_.ports.find(is_special(number) ? 1 + number % 2 : 1));
  const QpType type = RDMADEV_TRY(type_of(number, *port, request));
  RDMADEV_TRY(profile.check_uar(request.get(QpContext::usr_page)));

  QueuePair::Parts parts;
  parts.send_cq = RDMADEV_TRY(cqs_.table().get(request.get(QpContext::cqn_send)));
  parts.receive_cq = RDMADEV_TRY(cqs_.table().get(request.get(QpContext::cqn_recv)));
  if (request.get<bool>(QpContext::srq_en)) {
    parts.srq = RDMADEV_TRY(srqs_.table().get(request.get(QpContext::srqn)));
  }
  if (!request.get<bool>(QpContext::rss) && type != QpType::xrc_target) {
    RDMADEV_TRY(make_queues(number, type, request, parts));
  }
  auto qp = std::make_shared<QueuePair>(card_, srqs_, backlog_, number, type, std::move(home),
                                        request, std::move(parts));
  if (!qp->join(*port)) {
    return refuse(CommandStatus::bad_res_state, "the port has such a special QP already");
  }
  RDMADEV_TRY(qp->start());
  if (card_.options.early_prefetch && !qp->is_ethernet()) {
    watched_.push_back(qp.get());
  }
  table_.insert(index, std::move(qp));
  return {};
}

Result<> Qps::reset(const Command& command) {
  RDMADEV_TRY(card_.profile.qpc.check_index(index_of(command.modifier)));
  if (command.op_modifier != hw::qp_reset_directly) {
    return refuse(CommandStatus::bad_op, "2RST_QP takes op-modifier {}", hw::qp_reset_directly);
  }
  if (QueuePair* qp = find(qp_number_of(command))) {
    std::erase(watched_, qp);
    table_.erase(index_of(command.modifier));
  }
  return {};
}

Result<> Qps::query(Command& command) const {
  RDMADEV_TRY(card_.profile.qpc.check_index(index_of(command.modifier)));
  Record<hw::ModifyQpIn> reply;
  if (const QueuePair* qp = find(qp_number_of(command))) {
    const auto context = RDMADEV_TRY(qp->query());
    std::ranges::copy(context.view().bytes(),
                      reply.view().at(hw::ModifyQpIn::context).bytes().begin());
  }
  return command.output(reply);
}

Result<> Qps::set_special(const Command& command) {
  if (command.modifier % hw::special_qp_block != 0) {
    return refuse(CommandStatus::bad_param, "the special QPs start at a multiple of 8");
  }
  if (command.modifier != 0) {
    RDMADEV_TRY(card_.profile.qpc.check_index(command.modifier));
  }
  special_base_ = command.modifier;
  return {};
}

}  // namespace rdmadev::mlx4::emu
