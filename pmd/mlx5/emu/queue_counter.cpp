#include "pmd/mlx5/emu/queue_counter.hpp"

#include "lib/wire/opcode.hpp"
#include "pmd/mlx5/hw/counters.hpp"

namespace rdmadev::mlx5::emu {
namespace {

void report_counts(const QueueCounter& set, View<hw::QueryQCounterOut> out) {
  using Out = hw::QueryQCounterOut;
  using enum rdmadev::emu::Status;
  rdmadev::emu::QpCounters counts;
  for (const auto& engine : *set.rdma) {
    counts = combine_counters(counts, engine, std::plus{});
  }
  const auto& sends = counts.failed_sends;
  const auto& receives = counts.failed_receives;
  out.set(Out::rx_write_requests, counts.requests[to_underlying(wire::Kind::write)])
      .set(Out::rx_read_requests, counts.requests[to_underlying(wire::Kind::read)])
      .set(Out::rx_atomic_requests, counts.requests[to_underlying(wire::Kind::atomic)])
      .set(Out::out_of_buffer, set.out_of_buffer + counts.out_of_buffer)
      .set(Out::out_of_sequence, counts.out_of_sequence)
      .set(Out::duplicate_request, counts.duplicate_requests)
      .set(Out::rnr_nak_retry_err, counts.rnr_naks_received)
      .set(Out::packet_seq_err, counts.sequence_naks_received)
      .set(Out::implied_nak_seq_err, counts.implied_naks)
      .set(Out::local_ack_timeout_err, counts.ack_timeouts)
      .set(Out::resp_local_length_error, receives[local_length])
      .set(Out::resp_cqe_error, receives.total())
      .set(Out::resp_cqe_flush_error, receives[flushed])
      .set(Out::resp_remote_access_errors, receives[local_access] + counts.refused_accesses)
      .set(Out::req_cqe_error, sends.total())
      .set(Out::req_cqe_flush_error, sends[flushed])
      .set(Out::req_remote_invalid_request, sends[remote_invalid_request])
      .set(Out::req_remote_access_errors, sends[remote_access]);
}

}  // namespace

void add_counter_commands(CommandTable& commands, ObjectTable<QueueCounter>& sets) {
  using In = hw::QueryQCounterIn;
  using Out = hw::QueryQCounterOut;
  add_alloc_command(commands, hw::Opcode::alloc_q_counter, sets,
                    hw::AllocQCounterOut::counter_set_id);
  add_destroy_command(commands, hw::Opcode::dealloc_q_counter, sets,
                      hw::DeallocQCounterIn::counter_set_id);
  commands.add<In, Out>(hw::Opcode::query_q_counter, [&sets](const Call<In, Out>& call) {
    return sets.get(call.in.get(In::counter_set_id)).map([&](QueueCounter* set) {
      report_counts(*set, call.out);
      if (call.in.get<bool>(In::clear)) {
        set->out_of_buffer = 0;
        *set->rdma = {};
      }
    });
  });
}

}  // namespace rdmadev::mlx5::emu
