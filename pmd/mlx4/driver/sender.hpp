// The WQE of a transfer: a SEND, WRITE, READ or atomic. rings/posting.hpp drives it.
//
//   RC, UC, XRC   control | remote address | atomic operands | data
//   UD            control | datagram segment                 | data
//
// A request has only the segments that its opcode needs. Its data is a segment for each element, or
// inline segments.
#pragma once

#include "lib/rdmadev/rings/recipes.hpp"
#include "pmd/mlx4/driver/memory_keys.hpp"
#include "pmd/mlx4/driver/post.hpp"

namespace rdmadev::mlx4 {

// What all WQEs with one opcode and one set of flags have in common.
struct alignas(32) Recipe {
  // With the size of a WQE that has one element, or of a key change. `imm` masks imm_or_rkey().
  hw::ControlSegment control;
  uint64_t slot_end;  // the second half of a SendSlot
  uint32_t data_offset;
  Payload payload;
};

// An opcode that the type lacks gets the layout of a SEND.
constexpr Recipe recipe_for(uint32_t type, uint32_t opcode, uint32_t flags) {
  using enum hw::WqeOpcode;
  struct Layout {
    hw::WqeOpcode opcode;
    size_t segment_bytes;  // between the control segment and the data
  };
  constexpr size_t remote = sizeof(hw::RemoteAddressSegment);
  // In the order of enum rdmadev_wr_opcode.
  constexpr std::array<Layout, wr_opcode_limit> layouts = {{
      {rdma_write, remote},
      {rdma_write_imm, remote},
      {send, 0},
      {send_imm, 0},
      {rdma_read, remote},
      {atomic_cs, remote + sizeof(hw::AtomicSegment)},
      {atomic_fa, remote + sizeof(hw::AtomicSegment)},
      {local_inval, sizeof(hw::LocalInvalidateSegment)},
      {bind_mw, sizeof(hw::BindSegment)},
      {send_inval, 0},
      {nop, 0},
      {fmr, sizeof(hw::FastRegisterSegment)},
      {masked_atomic_cs, remote + sizeof(hw::MaskedAtomicSegment)},
      {masked_atomic_fa, remote + sizeof(hw::AtomicSegment)},
  }};
  const RequestKind kind = request_kind(type, opcode);
  const bool changes_key = kind.form == RequestForm::key_change;
  const uint32_t data_offset =
      type == RDMADEV_QPT_UD
          ? header_bytes(type)
          : sizeof(hw::ControlSegment) +
                (kind.form != RequestForm::absent ? layouts[opcode].segment_bytes : 0);
  const uint8_t units = data_offset / hw::wqe_unit_size + (changes_key ? 0 : 1);
  const auto bit_for = [&](uint32_t flag, uint32_t bit) { return (flags & flag) != 0 ? bit : 0; };
  return {
      .control = {.owner_opcode = to_underlying(layouts[opcode].opcode),
                  .fence_size =
                      static_cast<uint8_t>(bit_for(RDMADEV_SEND_FENCE, hw::control::fence) | units),
                  // Neither may a key change overtake earlier requests, nor later ones it.
                  .srcrb_flags = bit_for(RDMADEV_SEND_SIGNALED, hw::control::cq_update) |
                                 bit_for(RDMADEV_SEND_SOLICITED, hw::control::solicited) |
                                 (changes_key ? hw::control::strong_order : 0),
                  .imm = kind.has_imm_or_rkey ? UINT32_MAX : 0},
      .slot_end = std::bit_cast<std::array<uint64_t, 2>>(SendSlot{.wc_opcode = kind.wc_opcode})[1],
      .data_offset = data_offset,
      .payload = payload_of(type, opcode, flags)};
}

template <uint32_t type>
struct Sender {
  using Qp = QueuePair;
  static constexpr uint32_t qp_type = type;

  static bool write(Qp& qp, auto& requests) {
    SendCursor& cursor = qp.send.cursor;
    const auto first = requests.view();
    if (!first.has_kind()) [[unlikely]] {
      return false;
    }
    const Recipe& recipe = entry_for(recipes, first.kind_times_16());
    const size_t count = first.elements().size();
    const auto write_each = [&](const auto& close) {
      return write_alike(requests, [&](const auto& request) {
        open(qp, cursor, recipe, request);
        return address(qp, cursor, request) &&
               close(request, std::span{request.elements().data(), count});
      });
    };

    if (count == 1 && recipe.payload == Payload::elements) [[likely]] {
      return write_each([&](const auto& /*request*/, const auto& elements) {
        return fits_segment(elements[0].length)
                   ? close_with_element(qp, cursor, recipe, elements[0])
                   : close_with_data(qp, cursor, recipe, elements.first(1), false);
      });
    }
    if (count == 1 && recipe.payload == Payload::atomic_result && type != RDMADEV_QPT_UD) {
      return write_each([&](const auto& request, const auto& elements) {
        set_remote(cursor, request.atomic_remote());
        store(cursor.wqe + operands_offset,
              atomic_segment_of(request.atomic_operands(),
                                recipe.control.opcode() == hw::WqeOpcode::atomic_fa));
        return elements[0].length == qp.send.atomic_bytes &&
               close_with_element(qp, cursor, recipe, elements[0]);
      });
    }
    if (count == 1 && recipe.payload == Payload::inline_data) {
      return write_each([&](const auto& /*request*/, const auto& pieces) {
        return close_with_data(qp, cursor, recipe, pieces.first(1), true);
      });
    }
    if (recipe.payload > Payload::inline_data || count > qp.init.cap.max_send_sge) [[unlikely]] {
      return is_invalidation(qp, recipe) &&
             write_each([&](const auto& request, const auto& /*elements*/) {
               store(cursor.wqe + sizeof(hw::ControlSegment),
                     hw::LocalInvalidateSegment{.mem_key = request.imm_or_rkey()});
               qp.send.close(cursor, recipe.control);
               return true;
             });
    }
    return write_each([&](const auto& /*request*/, const auto& elements) {
      return close_with_data(qp, cursor, recipe, elements, recipe.payload == Payload::inline_data);
    });
  }

  [[gnu::noinline, gnu::flatten]] static bool write_rare(Qp& qp, const rdmadev_send_wr& request) {
    const RequestForm form = form_of<type>(request.opcode);
    if (!may_post(qp, request, form) || (type == RDMADEV_QPT_UD && !may_address(qp, request))) {
      return false;
    }
    const SendView view{request};
    SendCursor& cursor = qp.send.cursor;
    const Recipe& recipe = recipes[kind_of(request.opcode, request.send_flags)];
    open(qp, cursor, recipe, view);
    if (form == RequestForm::key_change) {
      write_key_change(qp, request);
      qp.send.close(cursor, recipe.control);
      return true;
    }
    // A masked atomic; or, for the card to fail, an opcode that the QP lacks or an odd atomic.
    address(qp, cursor, view);
    if (form == RequestForm::atomic) {
      set_any_operands(cursor, request);
    }
    return close_with_data(qp, cursor, recipe, view.elements(), is_inline(request));
  }

  static void ring(Qp& qp) { qp.send.ring_doorbell(); }

 protected:
  static constexpr auto recipes = recipes_by_kind<recipe_for>(type);

  static void open(const Qp& qp, const SendCursor& cursor, const Recipe& recipe,
                   const auto& request) {
    store(cursor.slot, Vector64{request.id(), recipe.slot_end});
    qp.send.open(cursor, recipe.control, request.imm_or_rkey());
    if constexpr (type == RDMADEV_QPT_XRC_SEND) {
      Be32& flags = cursor.control().srcrb_flags;
      flags = flags | request.srq_number() << hw::control::xrc_srqn_shift;
    }
  }

 private:
  static constexpr size_t operands_offset = header_bytes(RDMADEV_QPT_RC);

  // The card judges the key, so this is all that there is to check.
  static bool is_invalidation(const Qp& qp, const Recipe& recipe) {
    constexpr bool is_allowed =
        request_kind(type, RDMADEV_WR_LOCAL_INV).form != RequestForm::absent;
    return is_allowed && recipe.control.opcode() == hw::WqeOpcode::local_inval &&
           (qp.init.flags & RDMADEV_QP_CREATE_MEMORY_OPS) != 0;
  }

  static void set_remote(const SendCursor& cursor, Vector32 remote) {
    store(cursor.wqe + sizeof(hw::ControlSegment), remote_segment_of(remote));
  }

  static void set_any_operands(const SendCursor& cursor, const rdmadev_send_wr& request) {
    const auto& atomic = request.wr.atomic;
    const bool is_masked_add = request.opcode == RDMADEV_WR_MASKED_ATOMIC_FETCH_AND_ADD;
    const bool adds = is_masked_add || request.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
    // The data of an atomic that has no masks then takes their place.
    store(cursor.wqe + operands_offset,
          adds ? hw::MaskedAtomicSegment{atomic.compare_add,
                                         is_masked_add ? atomic.compare_add_mask : 0}
               : hw::MaskedAtomicSegment{atomic.swap, atomic.compare_add, atomic.swap_mask,
                                         atomic.compare_add_mask});
  }

  static bool address(const Qp& qp, const SendCursor& cursor, const auto& request) {
    if constexpr (type == RDMADEV_QPT_UD) {
      const Destination to = request.destination();
      if (!is_valid_destination(qp, to.ah, to.qpn)) [[unlikely]] {
        return false;
      }
      auto& segment =
          *reinterpret_cast<hw::DatagramSegment*>(cursor.wqe + sizeof(hw::ControlSegment));
      const hw::DatagramSegment& path = static_cast<const AddressHandle*>(to.ah)->segment;
      segment = path;
      segment.av.port_pd = path.av.port_pd | number_of(*qp.pd);
      segment.dqpn = to.qpn;
      segment.qkey = to.qkey;
    } else {
      // In a SEND the data then takes this segment's place, which costs less than a branch.
      set_remote(cursor, request.remote());
    }
    return true;
  }

  // A datagram's element opens the second block, and any other lies in the first.
  static bool close_with_element(const Qp& qp, SendCursor& cursor, const Recipe& recipe,
                                 const auto& element) {
    if constexpr (type == RDMADEV_QPT_UD) {
      std::byte* const block = cursor.wqe + hw::wqe_block_size;
      publish(block, store_but_first_word(block, scatter_entry_of(element)));
    } else {
      store(cursor.wqe + recipe.data_offset, scatter_entry_of(element));
    }
    qp.send.close(cursor, recipe.control);
    return true;
  }

  static bool close_with_data(Qp& qp, SendCursor& cursor, const Recipe& recipe,
                              const auto& elements, bool is_inline) {
    const rdmadev_qp_cap& cap = qp.init.cap;
    DataWriter data = qp.send.data_at(cursor, recipe.data_offset);
    if (!(is_inline ? data.add_inline(elements, cap.max_inline_data) : data.add_elements(elements)))
        [[unlikely]] {
      return false;
    }
    qp.send.close(cursor, recipe.control, data);
    return true;
  }
};

}  // namespace rdmadev::mlx4
