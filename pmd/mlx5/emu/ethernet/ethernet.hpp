// The card as a plain NIC: raw queues, and the way between them and the port.
#pragma once

#include "pmd/mlx5/emu/ethernet/steering.hpp"

namespace rdmadev::mlx5::emu {

class Ethernet {
 public:
  // SQs and RQs share the QPs' numbers, above any that a QP takes.
  static constexpr uint32_t first_sq = 0xf00000;
  static constexpr uint32_t first_rq = 0xf80000;

  Ethernet(Hca& hca, Verbs& verbs);
  ~Ethernet();

  static void advertise(Capabilities& capabilities);

  void ring_send(uint32_t uar, uint32_t sq);

  bool step(Time now) {
    now_ = now;
    return (!rung_.empty() || !unsent_.empty()) && transmit();
  }
  Time next_deadline() const;

 private:
  void add_commands(CommandTable& commands);
  Outcome<> create_tis(const Call<hw::CreateTisIn, hw::CreateTisOut>& call);
  Outcome<> create_sq(const Call<hw::CreateSqIn, hw::CreateSqOut>& call);
  Outcome<> modify_sq(const Call<hw::ModifySqIn>& call);
  Outcome<> create_rq(const Call<hw::CreateRqIn, hw::CreateRqOut>& call);
  Outcome<> modify_rq(const Call<hw::ModifyRqIn>& call);

  void schedule(uint32_t sq);
  bool transmit();
  void receive(std::span<const std::byte> frame, const TransportDomain* sender);

  Hca& hca_;
  Verbs& verbs_;
  ObjectTable<TransportDomain> domains_;
  ObjectTable<Tis> tises_;
  ObjectTable<RawSendQueue> sqs_;
  ObjectTable<RawReceiveQueue> rqs_;
  Tirs tirs_;
  Steering steering_;

  // The SQs that may have work, in turn.
  reserve::Deque<uint32_t> rung_;
  // The frames of one WQE, for which the link had no room yet.
  reserve::Deque<Frame> unsent_;
  Time now_;
};

}  // namespace rdmadev::mlx5::emu
