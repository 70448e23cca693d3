// The tables that the driver lays out for the card.
#pragma once

#include "pmd/mlx4/driver/capabilities.hpp"

namespace rdmadev::mlx4 {

struct Profile {
  static constexpr unsigned log_reads_per_qp = 4;

  static Result<Profile> lay_out(const Capabilities& caps);
  Record<hw::InitHca> request(const Capabilities& caps) const;
  // The part of the cMPT table for one kind of object.
  IcmTable cmpt_for(hw::CmptType type) const {
    return {cmpt.address(hw::cmpt_index(type, 0)), cmpt.entry_size};
  }
  // The first entries are the heads of the hash chains.
  unsigned log_steering_hash() const { return steering.log_count - 1; }

  IcmTable qpc, altc, auxc, rdmarc, srqc, cqc, eqc, dmpt, cmpt, mtt, steering;
  uint64_t size = 0;
};

}  // namespace rdmadev::mlx4
