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
  Control keep;  // the bits that it takes from the queue's head and from imm_or_rkey()
  Control set;   // with the size of a WQE that has one element
  size_t data_offset;
  Payload payload = Payload::none;  // none: left to write_rare()
};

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
                   .imm_or_key = kind.has_imm_or_rkey ? UINT32_MAX : 0},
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
  using DataSegment = hw::DataSegment;
  static constexpr uint32_t qp_type = type;

  static bool write(Qp& qp, auto& requests) {
    const auto first = requests.view();
    return first.has_kind() && write(qp, entry_for(recipes<type>, first.kind_times_16()), requests);
  }

  static bool write_rare(Qp& qp, const rdmadev_send_wr& request) {
    if constexpr ((opcodes_of(type) & opcodes::key_changes) != 0) {
      switch (request.opcode) {
        case RDMADEV_WR_LOCAL_INV:
          return write_invalidation(qp, request);
        case RDMADEV_WR_BIND_MW:
          return write_bind(qp, request);
        case RDMADEV_WR_REG_MR:
          return write_registration(qp, request);
        default:
          break;
      }
    }
    return write_uncommon_transfer(qp, request);
  }

  static void ring(Qp& qp) { qp.send.ring_doorbell(); }

  // The steps of write(). The drop-in's ibv_wr_*() calls take them one by one.

  static const Recipe& recipe(uint32_t opcode, uint32_t flags) {
    return recipes<type>[kind_of(opcode, flags)];
  }

  static OpenWqe open(const Qp& qp, const Recipe& recipe, uint64_t wr_id, auto... imm_or_rkey) {
    auto control = std::bit_cast<Vector32>(qp.send.head);
    ((control[3] = imm_or_rkey), ...);
    return qp.send.open(
        (std::bit_cast<Vector8>(control) & vector_of(recipe.keep)) | vector_of(recipe.set), wr_id);
  }

  static void set_srq(const OpenWqe& wqe, uint32_t number) {
    if constexpr (type == RDMADEV_QPT_XRC_SEND) {
      store(wqe.start + sizeof(hw::ControlSegment), hw::XrcSegment{.xrc_srqn = number});
    }
  }

  static void set_remote(const OpenWqe& wqe, Vector32 remote) {
    store(wqe.start + header_bytes(type), remote_segment_of(remote));
  }

  static void set_remote(const OpenWqe& wqe, uint64_t address, uint32_t rkey) {
    *reinterpret_cast<hw::RemoteAddressSegment*>(wqe.start + header_bytes(type)) = {address, rkey,
                                                                                    0};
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

  // For a WQE whose one data segment has been stored.
  static void close_with_element(Qp& qp, const OpenWqe& wqe, size_t data_offset) {
    if (header_bytes(type) == sizeof(hw::ControlSegment) ||
        (type != RDMADEV_QPT_UD && data_offset < hw::wqe_block_size)) {
      qp.send.close(wqe);
    } else {
      qp.send.close(wqe, hw::wqe_units_per_block + 1);
    }
  }

  // These two return false for an element that is empty or too long. The caller has checked that
  // there are not too many.
  static bool close_with_elements(Qp& qp, const OpenWqe& wqe, size_t data_offset,
                                  const auto* elements, size_t count) {
    if (count != 0 && !write_scatter_entries(wqe.start + data_offset, elements, count))
        [[unlikely]] {
      return false;
    }
    qp.send.close(wqe, data_offset / hw::wqe_unit_size + count);
    return true;
  }

  static bool close_with_piece(Qp& qp, const OpenWqe& wqe, size_t data_offset, const auto& piece) {
    const auto length = piece.length;
    if (length - 1 >= qp.init.cap.max_inline_data) [[unlikely]] {
      return false;
    }
    std::byte* const segment = wqe.start + data_offset;
    copy_payload(segment + sizeof(hw::InlineSegment),
                 reinterpret_cast<const std::byte*>(piece.addr), length);
    close_inline(qp, wqe, data_offset, length);
    return true;
  }

  // These two take any list, and return false only for what is too long.
  static bool close_with_any_elements(Qp& qp, const OpenWqe& wqe, size_t data_offset,
                                      const auto& elements) {
    std::byte* end = wqe.start + data_offset;
    if (!add_scatter_entries(end, elements)) {
      return false;
    }
    qp.send.close(wqe, (end - wqe.start) / hw::wqe_unit_size);
    return true;
  }

  static bool close_with_any_pieces(Qp& qp, const OpenWqe& wqe, size_t data_offset,
                                    const auto& pieces) {
    size_t length = 0;
    if (!gather(wqe.start + data_offset + sizeof(hw::InlineSegment), length,
                qp.init.cap.max_inline_data, pieces)) {
      return false;
    }
    length != 0 ? close_inline(qp, wqe, data_offset, length)
                : qp.send.close(wqe, data_offset / hw::wqe_unit_size);
    return true;
  }

 private:
  static void close_inline(Qp& qp, const OpenWqe& wqe, size_t data_offset, size_t length) {
    store(wqe.start + data_offset,
          hw::InlineSegment{static_cast<uint32_t>(length) | hw::inline_segment_flag});
    qp.send.close(wqe,
                  divide_up(data_offset + sizeof(hw::InlineSegment) + length, hw::wqe_unit_size));
  }

  static bool address(const Qp& qp, const OpenWqe& wqe, const auto& request,
                      bool is_atomic = false) {
    if constexpr (type == RDMADEV_QPT_UD) {
      return set_destination(qp, wqe, request.destination());
    } else {
      set_srq(wqe, request.srq_number());
      // In a SEND the data then takes this segment's place, which costs less than a branch.
      set_remote(wqe, is_atomic ? request.atomic_remote() : request.remote());
      return true;
    }
  }

  static bool write(Qp& qp, const Recipe& recipe, auto& requests) {
    const size_t count = requests.view().elements().size();
    const Payload payload = recipe.payload;
    const auto write_each = [&](const auto& close) {
      const bool is_atomic = payload == Payload::atomic_result;
      const size_t offset = type == RDMADEV_QPT_UD ? header_bytes(type) : recipe.data_offset;
      return write_alike(requests, [&](const auto& request) {
        const OpenWqe wqe = open(qp, recipe, request.id(), request.imm_or_rkey());
        return address(qp, wqe, request, is_atomic) &&
               close(wqe, offset, request, request.elements().data());
      });
    };
    const auto close_with_first = [&](const OpenWqe& wqe, size_t offset, const auto* elements) {
      store(wqe.start + offset, scatter_entry_of(*elements));
      close_with_element(qp, wqe, offset);
      return true;
    };

    if (payload == Payload::elements) [[likely]] {
      if (count == 1) [[likely]] {
        return write_each([&](const OpenWqe& wqe, size_t offset, const auto&, const auto* element) {
          return fits_segment(element->length) && close_with_first(wqe, offset, element);
        });
      }
      return count <= qp.init.cap.max_send_sge &&
             write_each([&](const OpenWqe& wqe, size_t offset, const auto&, const auto* elements) {
               return close_with_elements(qp, wqe, offset, elements, count);
             });
    }
    if (count != 1) {
      return false;
    }
    if (payload == Payload::inline_data) {
      return write_each([&](const OpenWqe& wqe, size_t offset, const auto&, const auto* piece) {
        return close_with_piece(qp, wqe, offset, *piece);
      });
    }
    return type != RDMADEV_QPT_UD && payload == Payload::atomic_result &&
           write_each(
               [&](const OpenWqe& wqe, size_t offset, const auto& request, const auto* element) {
                 set_operands(wqe, recipe, request.atomic_operands());
                 return element->length == qp.send.atomic_bytes &&
                        close_with_first(wqe, offset, element);
               });
  }

  // Inline data in several pieces, an empty element, and what the card is to fail: an
  // opcode that the QP lacks, or an atomic of another length.
  [[gnu::noinline, gnu::flatten]] static bool write_uncommon_transfer(
      Qp& qp, const rdmadev_send_wr& request) {
    const RequestForm form = form_of<type>(request.opcode);
    if (!may_post(qp, request, form) || (type == RDMADEV_QPT_UD && !may_address(qp, request))) {
      return false;
    }
    const SendView view{request};
    const Recipe& shape = recipe(request.opcode, request.send_flags);
    const OpenWqe wqe = open(qp, shape, view.id(), view.imm_or_rkey());
    address(qp, wqe, view);
    if (form == RequestForm::atomic) {
      set_operands(wqe, shape, view.atomic_operands());
    }
    return is_inline(request)
               ? close_with_any_pieces(qp, wqe, shape.data_offset, view.elements())
               : close_with_any_elements(qp, wqe, shape.data_offset, view.elements());
  }
};

}  // namespace rdmadev::mlx5
