// A QP's part in tag matching: list operations from its send queue, and arriving messages.
#include "pmd/mlx5/emu/verbs/queue_pair.hpp"
#include "pmd/mlx5/emu/verbs/wqe_log.hpp"

namespace rdmadev::mlx5::emu {

using generic::Status;
using generic::Take;
using hw::CqeTagOp;
using hw::TagHeaderOpcode;

namespace {

template <class Head>
void set_head(hw::Cqe& cqe, const Head& head, CqeTagOp op) {
  std::memcpy(reinterpret_cast<std::byte*>(&cqe), &head, sizeof head);
  cqe.app = hw::cqe_app_tag_matching;
  cqe.app_op = to_underlying(op);
}

}  // namespace

Status QueuePair::execute_tag_operation(std::span<const std::byte> wqe) {
  WqeReader reader{wqe};
  const auto control = reader.take<hw::ControlSegment>();
  const auto segment = reader.take<hw::TagMatchingSegment>();
  const auto opcode = static_cast<hw::TagOpcode>(segment.opcode >> hw::tag_opcode_shift);
  const auto data =
      opcode == hw::TagOpcode::append ? reader.take<hw::DataSegment>() : hw::DataSegment{};
  TagList* tags = parts_.srq ? parts_.srq->tags() : nullptr;
  if (tags == nullptr || reader.overrun() || name_of(opcode).empty()) {
    return reject_wqe(id(), Status::local_qp_operation,
                      "a list operation is malformed, or its QP has no tag-matching XRQ");
  }

  if ((segment.flags & hw::tag_flag_sw_count) != 0) {
    tags->set_software_count(segment.sw_cnt);
  }
  CqeTagOp op = CqeTagOp::noop;
  bool success = true;
  if (opcode == hw::TagOpcode::append) {
    op = CqeTagOp::append;
    const auto buffer =
        data.lkey == hw::invalid_lkey ? std::nullopt : std::optional{segment_of(data)};
    if (!tags->append(segment.append_tag, segment.append_mask, buffer, segment.index)) {
      return reject_wqe(id(), Status::local_qp_operation, "the tag's entry is in use or no entry");
    }
  } else if (opcode == hw::TagOpcode::remove) {
    op = CqeTagOp::remove;
    success = tags->remove(segment.index);
  }

  if ((segment.flags & hw::tag_flag_cqe_request) != 0) {
    hw::Cqe cqe = receive_cqe(parts_.srq.get(), hw::CqeOpcode::no_packet);
    set_head(cqe, hw::TagCqeHead{success ? hw::tag_cqe_success : 0, tags->hardware_count()}, op);
    cqe.wqe_counter = control.index();
    push_whole(receive_cq(parts_.srq.get()), cqe, false);
  }
  return Status::success;
}

Take QueuePair::take_tagged(Srq& srq, const generic::Arrival& arrival, generic::ReceiveWqe& wqe) {
  const auto header = WqeReader{arrival.payload}.take<hw::TagHeader>();
  const bool tagged =
      header.opcode == TagHeaderOpcode::eager || header.opcode == TagHeaderOpcode::rndv;
  if (const auto index = tagged ? srq.tags()->consume(header) : std::nullopt) {
    return take_match(srq, *index, arrival, wqe);
  }
  const Take result = srq.take(wqe);
  if (tagged && result == Take::taken) {
    srq.tags()->count_unexpected();
  }
  wqe.cookie = ReceiveCookie{.index = static_cast<uint16_t>(wqe.cookie),
                             .tag_op = tagged ? CqeTagOp::unexpected : CqeTagOp::no_tag}
                   .packed();
  return result;
}

// Software must learn of matches in their order, so one whose data comes later has a CQE now too.
Take QueuePair::take_match(Srq& srq, uint16_t index, const generic::Arrival& arrival,
                           generic::ReceiveWqe& wqe) {
  const TagList::Entry& entry = *srq.tags()->entry(index);
  wqe.pd = srq.parts().pd->number();
  wqe.segments.count = entry.buffer ? 1 : 0;
  wqe.segments.items[0] = entry.buffer.value_or(generic::Segment{});

  const bool eager = entry.matched.opcode == TagHeaderOpcode::eager;
  const bool offloaded = !eager && start_rendezvous(srq, arrival, wqe);
  // A rendezvous that is left to software arrives in the buffer with its headers.
  const bool left_to_software = !eager && !offloaded;
  wqe.skip = eager ? sizeof(hw::TagHeader) : 0;

  CqeTagOp last = CqeTagOp::expected;
  if (arrival.whole && !offloaded) {
    last = left_to_software ? CqeTagOp::consumed_msg_sw_rdnv : CqeTagOp::consumed_msg;
  } else if (left_to_software) {
    push_match(srq, receive_cqe(&srq, hw::CqeOpcode::resp_send), index, CqeTagOp::consumed_sw_rdnv,
               false);
  } else {
    push_match(srq, receive_cqe(&srq, hw::CqeOpcode::no_packet), index, CqeTagOp::consumed, false);
  }
  wqe.cookie = ReceiveCookie{.index = index, .tag_op = last}.packed();
  return offloaded ? Take::rendezvous : Take::taken;
}

bool QueuePair::start_rendezvous(const Srq& srq, const generic::Arrival& arrival,
                                 generic::ReceiveWqe& wqe) const {
  generic::Rendezvous& rendezvous = wqe.rendezvous;
  WqeReader reader{arrival.payload};
  reader.skip(sizeof(hw::TagHeader));
  const auto header = reader.take<hw::RendezvousHeader>();
  if (context().get(hw::Qpc::offload_type) != hw::qp_offload_rendezvous ||
      !srq.parts().rendezvous_offload || !arrival.whole || reader.overrun() ||
      arrival.payload.size() > rendezvous.finish.size() ||
      header.len > wqe.segments.items[0].length) {
    return false;
  }
  rendezvous.remote_address = header.va;
  rendezvous.remote_key = header.rkey;
  rendezvous.length = header.len;
  rendezvous.finish_length = static_cast<uint32_t>(arrival.payload.size());
  std::ranges::copy(arrival.payload, rendezvous.finish.begin());
  rendezvous.finish[0] = std::byte{to_underlying(TagHeaderOpcode::fin)};
  return true;
}

bool QueuePair::is_match(CqeTagOp op) {
  return op != CqeTagOp{} && op != CqeTagOp::unexpected && op != CqeTagOp::no_tag;
}

[[gnu::noinline]] void QueuePair::push_match(Srq& srq, hw::Cqe cqe, uint16_t index, CqeTagOp op,
                                             bool solicited) {
  // Only the CQE that reports the match has the message's header.
  const bool follows = op == CqeTagOp::expected || op == CqeTagOp::msg_completion_canceled;
  set_head(cqe, follows ? hw::TagHeader{} : srq.tags()->entry(index)->matched, op);
  cqe.app_info = index;
  push_whole(receive_cq(&srq), cqe, solicited);
}

}  // namespace rdmadev::mlx5::emu
