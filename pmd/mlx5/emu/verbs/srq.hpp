// Shared receive queues of all four kinds, XRC domains, and their commands.
#pragma once

#include "pmd/mlx5/emu/verbs/cq.hpp"
#include "pmd/mlx5/emu/verbs/receive_queue.hpp"
#include "pmd/mlx5/emu/verbs/tag_list.hpp"
#include "pmd/mlx5/hw/srq.hpp"

namespace rdmadev::mlx5::emu {

inline constexpr unsigned log_max_srqs = 16;

struct XrcDomain : Object {
  using Object::Object;
};

// By the command that made it. Under ISSI 0 the first is the only one, and serves XRC too.
RDMADEV_NAMED_ENUM(SrqKind, uint8_t, (srq, 0) (xrc_srq, 1) (rmp, 2) (xrq, 3));

class Srq : public ScatteredObject {
 public:
  struct Parts {
    SrqKind kind;
    ReceiveQueue queue;
    Use<ProtectionDomain> pd;
    Use<XrcDomain> xrcd;  // if XRC QPs may use it
    Use<Cq> cq;           // for XRC and tag matching, in place of the QP's
    uint32_t user_index;
    std::optional<TagList> tags;
    bool rendezvous_offload;
    std::vector<std::byte> context;  // as it was created
  };

  Srq(uint32_t slot, uint32_t prefix, Hca& hca, Parts parts)
      : ScatteredObject(slot, prefix), hca_(hca), parts_(std::move(parts)) {}

  // Sets the PD too.
  generic::Take take(generic::ReceiveWqe& wqe);

  // Asks for one event when fewer WQEs than this are left. 0 takes the request back.
  void arm(uint16_t limit) { limit_ = limit; }
  uint16_t limit() const { return limit_; }

  const Parts& parts() const { return parts_; }
  TagList* tags() { return parts_.tags ? &*parts_.tags : nullptr; }

 private:
  Hca& hca_;
  Parts parts_;
  uint16_t limit_ = 0;
  generic::SharedObjectLock lock_{hca_.engines()};
};

class Srqs {
 public:
  Srqs(Hca& hca, const Cqs& cqs, uint64_t seed);

  const ObjectTable<XrcDomain>& domains() const { return domains_; }
  // The kinds share one range of numbers.
  const ScatteredTable<Srq, log_max_srqs>& table() const { return table_; }

 private:
  struct Request;

  void add_xrcd_commands();
  void add_srq_commands();
  void add_xrc_srq_commands();
  void add_rmp_commands();
  void add_xrq_commands();
  template <class In>
  void add_destroy(hw::Opcode opcode, SrqKind kind, Field<In> number);

  Outcome<ReceiveQueue> queue_of(const Request& request, std::span<const std::byte> pages) const;
  Outcome<uint32_t> create(const Request& request, std::span<const std::byte> pages);
  Outcome<Srq*> get(SrqKind kind, uint32_t number) const;
  Outcome<> arm(SrqKind kind, uint32_t number, uint16_t limit) const;
  Outcome<Srq*> query(SrqKind kind, uint32_t number, std::span<std::byte> context) const;

  Hca& hca_;
  const Cqs& cqs_;
  ObjectTable<XrcDomain> domains_;
  ScatteredTable<Srq, log_max_srqs> table_;
};

}  // namespace rdmadev::mlx5::emu
