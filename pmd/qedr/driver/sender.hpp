// The WQE of a transfer: a SEND, WRITE, READ or atomic. rings/posting.hpp drives it.
//
//   header | remote address, or zeros in a SEND | atomic operands | data
//
// The card reads no WQE before the doorbell, so any order of stores does.
#pragma once

#include "lib/rdmadev/rings/recipes.hpp"
#include "pmd/qedr/driver/queue_pair.hpp"

namespace rdmadev::qedr {

// What all WQEs with one opcode and one set of flags have in common.
struct alignas(32) Recipe {
  std::array<uint32_t, 4> remote_mask;  // what the second element takes of the remote address
  uint32_t imm_or_rkey_mask;
  hw::WqeType type;
  uint8_t flags;
  uint8_t wc_opcode;
  Payload payload;
};

constexpr Recipe recipe_for(uint32_t qp_type, uint32_t opcode, uint32_t flags) {
  using enum hw::WqeType;
  // In the order of enum rdmadev_wr_opcode. may_post() refuses those that the card lacks.
  constexpr std::array<hw::WqeType, wr_opcode_limit> types = {
      rdma_wr,    rdma_wr_with_imm, send, send_with_imm,        rdma_rd, atomic_cmp_and_swap,
      atomic_add, local_invalidate, {},   send_with_invalidate, {},      fast_mr};
  const RequestKind kind = request_kind(qp_type, opcode);
  const uint32_t remote = kind.form == RequestForm::message ? 0 : UINT32_MAX;
  return {.remote_mask = {remote, remote, remote, 0},
          .imm_or_rkey_mask = kind.has_imm_or_rkey ? UINT32_MAX : 0,
          .type = types[opcode],
          .flags = static_cast<uint8_t>(
              ((flags & RDMADEV_SEND_FENCE) != 0 ? hw::wqe_flag::rd_fence : 0) |
              ((flags & RDMADEV_SEND_SIGNALED) != 0 ? hw::wqe_flag::comp : 0) |
              ((flags & RDMADEV_SEND_SOLICITED) != 0 ? hw::wqe_flag::se : 0)),
          .wc_opcode = kind.wc_opcode,
          .payload = payload_of(qp_type, opcode, flags)};
}

struct Sender {
  using Qp = QueuePair;
  static constexpr uint32_t qp_type = RDMADEV_QPT_RC;

  static bool write(Qp& qp, auto& requests) {
    const auto first = requests.view();
    if (!first.has_kind()) [[unlikely]] {
      return false;
    }
    const Recipe& recipe = entry_for(recipes, first.kind_times_16());
    const bool is_atomic = recipe.payload == Payload::atomic_result;
    const size_t count = first.elements().size();
    if (recipe.payload == Payload::none ||
        (is_atomic ? count != 1 : count > qp.init.cap.max_send_sge)) [[unlikely]] {
      return false;
    }
    return write_alike(requests, [&](const auto& request) {
      return (!is_atomic || request.elements()[0].length == sizeof(uint64_t)) &&
             write(qp, qp.send.cursor, recipe, request);
    });
  }

  [[gnu::noinline]] static bool write_rare(Qp& qp, const rdmadev_send_wr& request);

  static void ring(Qp& qp) {
    if (qp.send.has_doorbell.load(std::memory_order_relaxed)) [[likely]] {
      qp.send.update_producer();
    }
  }

 private:
  static constexpr auto recipes = recipes_by_kind<recipe_for>(qp_type);

  // What follows the header.
  struct Body {
    void add(const auto& element) {
      ring.add(element);
      ++size;
    }

    // It leaves out the empty ones.
    void add_elements(const auto& elements) {
      static_assert(offsetof(hw::SqSge, addr) == 4 && offsetof(hw::SqSge, l_key) == 12);
      for (const auto& element : elements) {
        if (element.length != 0) [[likely]] {
          length += element.length;
          add(pick_bytes<8, 9, 10, 11, 0, 1, 2, 3, 4, 5, 6, 7, 12, 13, 14, 15>(
              load<Vector8>(&element)));
        }
      }
    }

    // The card wants the bytes of every 8 reversed.
    bool add_inline(const auto& pieces, size_t limit) {
      std::array<std::byte, hw::max_inline_data + hw::wqe_element_size> bytes;
      if (!gather(bytes.data(), length, limit, pieces)) [[unlikely]] {
        return false;
      }
      store(&bytes[length], Vector8{});
      for (size_t offset = 0; offset < length; offset += hw::wqe_element_size) {
        add(pick_bytes<7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8>(
            load<Vector8>(&bytes[offset])));
      }
      return true;
    }

    ElementRing ring;
    size_t length = 0;  // of the message
    uint8_t size = 1;   // of the WQE, in elements
  };

  // It returns false for a message that is too long.
  static bool write(const Qp& qp, SendCursor& cursor, const Recipe& recipe, const auto& request) {
    const auto elements = request.elements();
    Body body{cursor.ring};
    std::byte* const first = body.ring.reserve();
    const auto add_remote = [&](Vector32 remote) {
      body.add(remote & load<Vector32>(recipe.remote_mask.data()));
    };
    uint8_t flags = recipe.flags;
    if (recipe.payload == Payload::elements) [[likely]] {
      add_remote(request.remote());
      body.add_elements(elements);
    } else if (recipe.payload == Payload::inline_data) {
      add_remote(request.remote());
      if (!body.add_inline(elements, qp.init.cap.max_inline_data)) [[unlikely]] {
        return false;
      }
      flags |= body.length != 0 ? hw::wqe_flag::inline_data : 0;
    } else {
      const Vector64 operands = request.atomic_operands();
      add_remote(request.atomic_remote());
      body.add(recipe.type == hw::WqeType::atomic_add ? Vector64{0, operands[0]} : operands);
      body.add_elements(elements.first(1));
    }
    if (body.length > max_message_bytes) [[unlikely]] {
      return false;
    }
    cursor.ring.next = body.ring.next;
    qp.send.close(cursor, first,
                  {.imm_data = request.imm_or_rkey() & recipe.imm_or_rkey_mask,
                   .length = static_cast<uint32_t>(body.length),
                   .req_type = recipe.type,
                   .flags = flags,
                   .wqe_size = body.size},
                  request.id(), recipe.wc_opcode);
    return true;
  }
};

static_assert(offsetof(hw::RemoteElement, r_key) == sizeof(uint64_t));

}  // namespace rdmadev::qedr
