// TIRs, which hand a frame to an RQ: a fixed one, or that of an RQT which its hash picks.
#pragma once

#include "pmd/mlx5/emu/ethernet/raw_queue.hpp"

namespace rdmadev::mlx5::emu {

struct Rqt : Object {
  Rqt(uint32_t number, uint32_t most, std::vector<Use<RawReceiveQueue>> members)
      : Object(number), max_size(most), queues(std::move(members)) {}

  uint32_t max_size;
  std::vector<Use<RawReceiveQueue>> queues;
};

class Tir : public Object {
 public:
  // It takes a queue or a table.
  Tir(uint32_t number, ConstView<hw::Tirc> context, Use<TransportDomain> domain,
      Use<RawReceiveQueue> queue, Use<Rqt> table);

  void set_hash(ConstView<hw::Tirc> from) { hashing_ = Record<hw::Tirc>{from}; }
  void set_self_loopback(ConstView<hw::Tirc> from) {
    self_loopback_ = from.get(hw::Tirc::self_lb_block);
  }

  void receive(ReceivedFrame frame) const;

 private:
  void hash(ReceivedFrame& frame) const;

  Record<hw::Tirc> hashing_;
  uint32_t self_loopback_;
  Use<TransportDomain> domain_;
  Use<RawReceiveQueue> queue_;
  Use<Rqt> table_;
};

// The commands for TIRs and RQTs.
class Tirs {
 public:
  static constexpr unsigned log_max_objects = 16;
  static constexpr unsigned log_max_rqt_size = 9;

  Tirs(Hca& hca, const ObjectTable<TransportDomain>& domains,
       const ObjectTable<RawReceiveQueue>& queues);

  const ObjectTable<Tir>& table() const { return tirs_; }

 private:
  Outcome<std::vector<Use<RawReceiveQueue>>> members_of(ConstView<hw::Rqtc> context,
                                                        size_t list_bytes, uint32_t max_size) const;
  Outcome<> create_rqt(const Call<hw::CreateRqtIn, hw::CreateRqtOut>& call);
  Outcome<> modify_rqt(const Call<hw::ModifyRqtIn>& call);
  Outcome<> create_tir(const Call<hw::CreateTirIn, hw::CreateTirOut>& call);
  Outcome<> modify_tir(const Call<hw::ModifyTirIn>& call);

  const ObjectTable<TransportDomain>& domains_;
  const ObjectTable<RawReceiveQueue>& queues_;
  ObjectTable<Rqt> rqts_;
  ObjectTable<Tir> tirs_;
};

}  // namespace rdmadev::mlx5::emu
