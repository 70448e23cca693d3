#include "pmd/qedr/emu/statistics.hpp"

#include "pmd/qedr/hw/statistics.hpp"

namespace rdmadev::qedr::emu {

void update_statistics_at(Card& card, uint32_t address) {
  using generic::Status;
  using hw::RdmaRcvStats, hw::RdmaSentStats, hw::RoceCqeStats, hw::RoceErrorStats,
      hw::RoceEventsStats;
  Registers& registers = card.registers;
  const generic::PortCounters& counts = card.port.counters();
  if (address == hw::rdma_sent_stats(0)) {
    registers.view<RdmaSentStats>(address)
        .set(RdmaSentStats::sent_bytes, counts.rdma_sent.bytes)
        .set(RdmaSentStats::sent_pkts, counts.rdma_sent.packets);
  } else if (address == hw::rdma_rcv_stats(0)) {
    registers.view<RdmaRcvStats>(address)
        .set(RdmaRcvStats::rcv_bytes, counts.rdma_received.bytes)
        .set(RdmaRcvStats::rcv_pkts, counts.rdma_received.packets);
  } else if (address == hw::roce_events_stats(0)) {
    registers.view<RoceEventsStats>(address)
        .set(RoceEventsStats::rnr_naks_sent, counts.out_of_buffer)
        .set(RoceEventsStats::icrc_error_count, counts.bad_icrc)
        .set(RoceEventsStats::implied_nak_seq_err, counts.implied_naks)
        .set(RoceEventsStats::duplicate_request, counts.duplicate_requests)
        .set(RoceEventsStats::local_ack_timeout_err, counts.ack_timeouts)
        .set(RoceEventsStats::out_of_sequence, counts.out_of_sequence)
        .set(RoceEventsStats::packet_seq_err, counts.sequence_naks_received)
        .set(RoceEventsStats::rnr_nak_retry_err, counts.rnr_naks_received);
  } else if (address == hw::roce_error_stats(0)) {
    registers.view<RoceErrorStats>(address).set(RoceErrorStats::resp_remote_access_errors,
                                                counts.refused_accesses);
  } else if (address == hw::roce_cqe_stats(0)) {
    registers.view<RoceCqeStats>(address)
        .set(RoceCqeStats::req_cqe_error, counts.failed_sends.total())
        .set(RoceCqeStats::req_remote_access_errors, counts.failed_sends[Status::remote_access])
        .set(RoceCqeStats::req_remote_invalid_request,
             counts.failed_sends[Status::remote_invalid_request])
        .set(RoceCqeStats::resp_cqe_error, counts.failed_receives.total())
        .set(RoceCqeStats::resp_local_length_error, counts.failed_receives[Status::local_length]);
  }
}

}  // namespace rdmadev::qedr::emu
