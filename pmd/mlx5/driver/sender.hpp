// The WQE of a transfer: a SEND, WRITE, READ or atomic. rings/posting.hpp drives it.
//
//   RC, UC   control |     | remote address | atomic operands | data
//   XRC      control | SRQ | remote address | atomic operands | data
//   UD       control | address vector                         | data
//
// A request has only the segments that its opcode needs. Its data is a segment for each element, or
// one inline segment.
#pragma once

#include "lib/rdmadev/mad_port.hpp"
#include "lib/rdmadev/rings/recipes.hpp"
#include "pmd/mlx5/driver/post.hpp"

namespace rdmadev::mlx5 {

// What all WQEs with one opcode and one set of flags have in common.
struct alignas(64) Recipe {
  Control keep;  // the bits that it takes from the queue's head and the request's word
  Control set;   // with the size of a WQE that has one element
  size_t data_offset;
  Payload payload = Payload::none;  // none: it is no transfer that the QP can do
};

constexpr uint8_t control_flags(uint32_t send_flags) {
  return ((send_flags & RDMADEV_SEND_FENCE) != 0 ? hw::control::small_and_fence : 0) |
         ((send_flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::control::cq_update : 0) |
         ((send_flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::control::solicited : 0);
}

// The caller's fence includes the small one, and takes its place.
constexpr uint8_t kept_queue_flags(uint32_t send_flags) {
  return (send_flags & RDMADEV_SEND_FENCE) != 0 ? UINT8_MAX ^ hw::control::fence_mask : UINT8_MAX;
}

// Where the segments that depend on the opcode start.
constexpr size_t header_bytes(uint32_t type) {
  return sizeof(hw::ControlSegment) + (type == RDMADEV_QPT_UD         ? sizeof(hw::AddressVector)
                                       : type == RDMADEV_QPT_XRC_SEND ? sizeof(hw::XrcSegment)
                                                                      : 0);
}

// An opcode that the type lacks gets the layout of a SEND.
constexpr Recipe recipe_for(uint32_t type, uint32_t opcode, uint32_t flags) {
  using enum hw::WqeOpcode;
  // In the order of enum rdmadev_wr_opcode.
  constexpr std::array<hw::WqeOpcode, wr_opcode_limit> opcodes = {
      rdma_write, rdma_write_imm, send, send_imm, rdma_read,
      atomic_cs,  atomic_fa,      nop,  nop,      send_inval};
  const RequestKind kind = request_kind(type, opcode);
  const bool is_atomic = kind.form == RequestForm::atomic;
  const size_t data_offset =
      header_bytes(type) +
      (is_atomic || kind.form == RequestForm::remote ? sizeof(hw::RemoteAddressSegment) : 0) +
      (is_atomic ? sizeof(hw::AtomicSegment) : 0);
  return {.keep = {.summary = {.block = UINT16_MAX,
                               .request = UINT16_MAX,
                               .flags = kept_queue_flags(flags)},
                   .qpn = UINT32_MAX,
                   .word = kind.has_word ? UINT32_MAX : 0},
          .set = {.summary = {.units = static_cast<uint8_t>(data_offset / hw::wqe_unit_size + 1),
                              .wc_opcode = kind.wc_opcode,
                              .opcode = opcodes[opcode],
                              .flags = control_flags(flags)}},
          .data_offset = data_offset,
          .payload = payload_of(type, opcode, flags)};
}

template <uint32_t type>
inline constexpr auto recipes = recipes_by_kind<recipe_for>(type);

template <uint32_t type>
struct Sender {
  using Qp = QueuePair;
  using OpenWqe = mlx5::OpenWqe;
  static constexpr uint32_t qp_type = type;

  static bool write(const Qp& qp, SendCursor& cursor, auto& requests) {
    const auto first = requests.view();
    return first.has_kind() &&
           write(qp, cursor, entry_for(recipes<type>, first.kind_times_16()), requests);
  }

  [[gnu::noinline]] static bool write_rare(Qp& qp, const rdmadev_send_wr& request);

  static void ring(Qp& qp) { qp.send.ring_doorbell(); }

  // The steps of write(). The drop-in's ibv_wr_*() calls take them one by one.

  static const Recipe& recipe(uint32_t opcode, uint32_t flags) {
    return recipes<type>[kind_of(opcode, flags)];
  }

  static OpenWqe open(const SendCursor& cursor, const Recipe& recipe, uint64_t wr_id,
                      uint32_t word) {
    return open(cursor, vector_of(recipe.keep), vector_of(recipe.set), wr_id, word);
  }

  static void set_srq(const OpenWqe& wqe, uint32_t number) {
    if constexpr (type == RDMADEV_QPT_XRC_SEND) {
      store(wqe.start + sizeof(hw::ControlSegment), hw::XrcSegment{.xrc_srqn = number});
    }
  }

  static void set_remote(const OpenWqe& wqe, Vector32 remote) {
    store(wqe.start + header_bytes(type), remote_segment_of(remote));
  }

  // The operands are compare_add and swap.
  static void set_operands(const OpenWqe& wqe, const Recipe& recipe, Vector64 operands) {
    store(wqe.start + header_bytes(type) + sizeof(hw::RemoteAddressSegment),
          atomic_segment_of(operands, recipe.set.summary.opcode == hw::WqeOpcode::atomic_fa));
  }

  static bool set_destination(const Qp& qp, const OpenWqe& wqe, const Destination& to) {
    if (!is_valid_destination(qp, to.ah, to.qpn)) [[unlikely]] {
      return false;
    }
    auto& vector = *reinterpret_cast<hw::AddressVector*>(wqe.start + sizeof(hw::ControlSegment));
    vector = static_cast<const AddressHandle*>(to.ah)->vector;
    vector.qkey = to.qkey;
    vector.dqp_dct = to.qpn | hw::av_extended;
    if (qp.special_type != 0) [[unlikely]] {
      vector.fl_mlid = to.for_special_qp >> special_qp::path_bits_shift;
    }
    return true;
  }

  // The element is not empty, and has a length that a segment can hold.
  static void close_with_element(SendCursor& cursor, const OpenWqe& wqe, size_t data_offset,
                                 Vector8 segment) {
    if constexpr (type == RDMADEV_QPT_UD) {
      data_offset = header_bytes(type);
    }
    store(wqe.start + data_offset, segment);
    if (header_bytes(type) == sizeof(hw::ControlSegment) || data_offset < hw::wqe_block_size) {
      cursor.close(wqe);
    } else {
      cursor.close(wqe, wqe.start + data_offset + sizeof segment);
    }
  }

  // The caller has checked their number.
  static bool close_with_elements(SendCursor& cursor, const OpenWqe& wqe, size_t data_offset,
                                  const auto& elements) {
    std::byte* end = wqe.start + data_offset;
    if (!add_scatter_entries(end, elements)) [[unlikely]] {
      return false;
    }
    cursor.close(wqe, end);
    return true;
  }

  // Each piece has `addr` and `length`.
  static bool close_with_inline_data(const Qp& qp, SendCursor& cursor, const OpenWqe& wqe,
                                     size_t data_offset, const auto& pieces) {
    std::byte* const segment = wqe.start + data_offset;
    std::byte* const data = segment + sizeof(hw::InlineSegment);
    uint32_t total = 0;
    for (const auto& piece : pieces) {
      if (piece.length > qp.init.cap.max_inline_data - total) [[unlikely]] {
        return false;
      }
      copy_bytes(data + total, reinterpret_cast<const std::byte*>(piece.addr), piece.length);
      total += piece.length;
    }
    store(segment, hw::InlineSegment{total | hw::inline_segment_flag});
    cursor.close(wqe, total != 0 ? data + total : segment);
    return true;
  }

 private:
  static OpenWqe open(const SendCursor& cursor, Vector8 keep, Vector8 set, uint64_t wr_id,
                      uint32_t word) {
    auto control = std::bit_cast<Vector32>(cursor.head);
    control[3] = word;
    return cursor.open((std::bit_cast<Vector8>(control) & keep) | set, wr_id);
  }

  static bool address(const Qp& qp, const OpenWqe& wqe, const auto& request) {
    if constexpr (type == RDMADEV_QPT_UD) {
      return set_destination(qp, wqe, request.destination());
    } else {
      set_srq(wqe, request.srq_number());
      // In a SEND the data then takes this segment's place, which costs less than a branch.
      set_remote(wqe, request.remote());
      return true;
    }
  }

  static bool write(const Qp& qp, SendCursor& cursor, const Recipe& recipe, auto& requests) {
    // Stores to the ring could alias the table, so the loops work on copies.
    const Vector8 keep = vector_of(recipe.keep);
    const Vector8 set = vector_of(recipe.set);
    const size_t offset = recipe.data_offset;
    const size_t count = requests.view().elements().size();
    const auto write_each = [&](const auto& close) {
      return write_alike(requests, [&](const auto& request) {
        const OpenWqe wqe = open(cursor, keep, set, request.id(), request.word());
        return address(qp, wqe, request) && close(wqe, request, request.elements().data());
      });
    };

    if (count == 1 && recipe.payload == Payload::elements) [[likely]] {
      return write_each([&](const OpenWqe& wqe, const auto& /*request*/, const auto* element) {
        return fits_segment(element->length) &&
               (close_with_element(cursor, wqe, offset, scatter_entry_of(*element)), true);
      });
    }
    if (count == 1 && recipe.payload == Payload::inline_data) {
      return write_each([&](const OpenWqe& wqe, const auto& /*request*/, const auto* element) {
        return close_with_inline_data(qp, cursor, wqe, offset, std::span{element, 1});
      });
    }
    if (count == 1 && recipe.payload == Payload::atomic_result && type != RDMADEV_QPT_UD) {
      return write_each([&](const OpenWqe& wqe, const auto& request, const auto* element) {
        set_remote(wqe, request.atomic_remote());
        set_operands(wqe, recipe, request.atomic_operands());
        return element->length == qp.send.atomic_bytes &&
               (close_with_element(cursor, wqe, offset, scatter_entry_of(*element)), true);
      });
    }
    if (recipe.payload == Payload::elements && count <= qp.init.cap.max_send_sge) {
      return write_each([&](const OpenWqe& wqe, const auto& /*request*/, const auto* elements) {
        return close_with_elements(cursor, wqe, offset, std::span{elements, count});
      });
    }
    return false;
  }
};

template <uint32_t type>
bool Sender<type>::write_rare(Qp& qp, const rdmadev_send_wr& request) {
  constexpr uint32_t allowed = opcodes_of(type);
  const RequestForm form = request.opcode < wr_opcode_limit && (allowed >> request.opcode & 1) != 0
                               ? kinds_by_opcode[request.opcode].form
                               : RequestForm::absent;
  if (!may_post(qp, request, form) || (type == RDMADEV_QPT_UD && !may_address(qp, request))) {
    return false;
  }
  SendCursor& cursor = qp.send.cursor;
  if (form == RequestForm::key_change) {
    const uint32_t flags = request.send_flags;
    return write_umr(qp, request,
                     (cursor.flags() & kept_queue_flags(flags)) | control_flags(flags));
  }
  // What is left is inline data in several pieces, an empty element, and what the card is to fail:
  // an opcode that the QP lacks, or an atomic of another length.
  const SendView view{request};
  const Recipe& shape = recipe(request.opcode, request.send_flags);
  const OpenWqe wqe = open(cursor, shape, view.id(), view.word());
  address(qp, wqe, view);
  if (form == RequestForm::atomic) {
    set_operands(wqe, shape, view.atomic_operands());
  }
  return is_inline(request)
             ? close_with_inline_data(qp, cursor, wqe, shape.data_offset, view.elements())
             : close_with_elements(cursor, wqe, shape.data_offset, view.elements());
}

}  // namespace rdmadev::mlx5
