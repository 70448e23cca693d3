// The commands that take a QP from state to state, and the fields that each of them takes.
#pragma once

#include "pmd/mlx5/emu/verbs/queue_pair.hpp"

namespace rdmadev::mlx5::emu {

// Those that carry a context.
inline constexpr std::array transition_opcodes{hw::Opcode::rst2init_qp, hw::Opcode::init2init_qp,
                                               hw::Opcode::init2rtr_qp, hw::Opcode::rtr2rts_qp,
                                               hw::Opcode::rts2rts_qp,  hw::Opcode::sqerr2rts_qp,
                                               hw::Opcode::sqd_rts_qp};

// A refused command leaves the QP as it was.
Outcome<> run_transition(const Hca& hca, QueuePair& qp, const Call<hw::ModifyQpIn>& call);

}  // namespace rdmadev::mlx5::emu
