// The table of QPs and their commands.
#pragma once

#include "pmd/mlx5/emu/verbs/queue_pair.hpp"

namespace rdmadev::mlx5::emu {

inline constexpr unsigned log_max_qps = 18;

// By engine.
using Transports = std::vector<std::unique_ptr<generic::Transport>>;

class Qps {
 public:
  Qps(QueuePair::Surroundings surroundings, const Cqs& cqs, const Transports& transports,
      uint64_t seed);

  QueuePair* find(uint32_t qpn) const { return table_.find(qpn); }

 private:
  Outcome<generic::QpType> type_of(ConstView<hw::Qpc> context) const;
  Outcome<> add_queues(ConstView<hw::Qpc> context, std::span<const std::byte> pages,
                       QueuePair::Parts& parts) const;
  Outcome<> add_receiver(ConstView<hw::Qpc> context, generic::QpType type,
                         QueuePair::Parts& parts) const;
  unsigned engine_for(generic::QpType type, const QueuePair::Parts& parts);

  Outcome<> create(const Call<hw::CreateQpIn, hw::CreateQpOut>& call);
  Outcome<> query(const Call<hw::QueryQpIn, hw::QueryQpOut>& call);
  Outcome<> modify(const Call<hw::ModifyQpIn>& call);
  Outcome<> to_error(const Call<hw::Qp2errIn>& call);
  Outcome<> to_reset(const Call<hw::Qp2rstIn>& call);

  QueuePair::Surroundings surroundings_;
  Hca& hca_;
  const Cqs& cqs_;
  const Transports& transports_;
  unsigned engines_given_ = 0;
  ScatteredTable<QueuePair, log_max_qps> table_;
};

}  // namespace rdmadev::mlx5::emu
