// What drivers do with a ring of completion entries, whatever their format. A Ring is indexed by a
// counter that runs on past its end, and has:
//   size(), at(counter)
//   written(counter)     the entry, or null unless the device has written it
//   put(counter, entry)  stores one as the device would have
#pragma once

#include <algorithm>
#include <utility>

#include "lib/rdmadev/objects.hpp"

namespace rdmadev {

// One entry is kept for the one that marks a resize.
inline uint32_t ring_size_for(uint32_t completions) { return std::bit_ceil(completions + 1); }

template <class Ring>
uint32_t count_written(const Ring& ring, uint32_t from) {
  uint32_t count = 0;
  while (count < ring.size() && ring.written(from + count) != nullptr) {
    ++count;
  }
  return count;
}

inline Result<> check_waiting_fit(size_t waiting, uint32_t completions) {
  if (waiting > completions) {
    return fail(EINVAL, "{} completions are waiting, which is more than {}", waiting, completions);
  }
  return {};
}

template <class Ring, class Matches>
bool any_written(const Ring& ring, uint32_t from, const Matches& matches) {
  for (uint32_t counter = from; counter != from + ring.size(); ++counter) {
    const auto* const entry = ring.written(counter);
    if (entry == nullptr || matches(*entry)) {
      return entry != nullptr;
    }
  }
  return false;
}

// In a resize the device ends the old ring with a marker, and goes on in the new one at the next
// counter. So what waits moves up by one, and the caller then counts one more as consumed. On
// failure the device may be writing to either ring.
template <class Ring, class IsMarker>
Result<> move_waiting(const Ring& old_ring, const Ring& new_ring, uint32_t from,
                      const IsMarker& is_marker) {
  for (uint32_t counter = from; const auto* entry = old_ring.written(counter);) {
    if (is_marker(*entry)) {
      return {};
    }
    new_ring.put(++counter, *entry);
  }
  return fail(EIO, "the device resized a CQ without marking the old one's end; reopen it");
}

// Drops the matching entries, oldest first, and closes the gaps. Returns where the rest now start.
template <class Ring, class Matches, class Drop>
uint32_t remove_waiting(const Ring& ring, uint32_t from, const Matches& matches, const Drop& drop) {
  const uint32_t end = from + count_written(ring, from);
  for (uint32_t counter = from; counter != end; ++counter) {
    if (matches(ring.at(counter))) {
      drop(ring.at(counter));
    }
  }
  // The device appends at the end, so the others move towards it.
  uint32_t first_kept = end;
  for (uint32_t counter = end; counter-- != from;) {
    if (!matches(ring.at(counter))) {
      ring.put(--first_kept, ring.at(counter));
    }
  }
  return first_kept;
}

// The QP of the list's first queue that has requests to flush, or null. The queues before it leave
// the list, so that no poll looks at them again.
template <class Qp, class HasRequests>
Qp* first_to_flush(IntrusiveList<FlushLink>& queues, const HasRequests& has_requests) {
  for (; !queues.empty(); queues.front().unlink()) {
    if (auto& qp = static_cast<Qp&>(queues.front().qp); has_requests(qp)) {
      return &qp;
    }
  }
  return nullptr;
}

template <class Qp>
Qp* first_with_sends(rdmadev_cq& cq) {
  return first_to_flush<Qp>(cq.sends_to_flush,
                            [](const Qp& qp) { return qp.send.in_flight() != 0; });
}

template <class Qp>
Qp* first_with_receives(rdmadev_cq& cq) {
  return first_to_flush<Qp>(cq.receives_to_flush, [](const Qp& qp) {
    return qp.receive.in_flight() != 0 && !qp.device_flushes_receives();
  });
}

// Flushes the requests of stranded QPs, and returns how many it stored. A Qp has `send`, with
// in_flight() and flush_oldest(), and `receive`, with in_flight() and take_oldest().
template <class Qp>
uint16_t flush_queues(rdmadev_cq& cq, std::span<rdmadev_wc> completions) {
  uint16_t done = 0;
  const auto store = [&](const Qp& qp, uint64_t wr_id) {
    completions[done++] = {.wr_id = wr_id, .qp_num = qp.number, .status = RDMADEV_WC_WR_FLUSH_ERR};
  };
  while (done < completions.size()) {
    if (Qp* const sender = first_with_sends<Qp>(cq)) {
      store(*sender, sender->send.flush_oldest());
    } else if (Qp* const receiver = first_with_receives<Qp>(cq)) {
      store(*receiver, receiver->receive.take_oldest());
    } else {
      break;
    }
  }
  return done;
}

// Whether that would store any.
template <class Qp>
bool any_to_flush(rdmadev_cq& cq) {
  return first_with_sends<Qp>(cq) != nullptr || first_with_receives<Qp>(cq) != nullptr;
}

// Each of a QP's CQs, once.
template <class Cq, class Visit>
void for_each_cq(const rdmadev_qp_init_attr& init, const Visit& visit) {
  rdmadev_cq* const tag_cq = init.srq != nullptr ? init.srq->attr.cq : nullptr;
  const std::array cqs = {init.send_cq, init.recv_cq, tag_cq};
  for (auto cq = cqs.begin(); cq != cqs.end(); ++cq) {
    if (*cq != nullptr && std::find(cqs.begin(), cq, *cq) == cq) {
      visit(static_cast<Cq&>(**cq));
    }
  }
}

// For a device's syndromes, under these names.
template <class Syndrome>
rdmadev_wc_status status_of(Syndrome syndrome) {
  constexpr std::pair<Syndrome, rdmadev_wc_status> statuses[] = {
      {Syndrome::wr_flush_err, RDMADEV_WC_WR_FLUSH_ERR},
      {Syndrome::local_length_err, RDMADEV_WC_LOC_LEN_ERR},
      {Syndrome::local_qp_op_err, RDMADEV_WC_LOC_QP_OP_ERR},
      {Syndrome::local_prot_err, RDMADEV_WC_LOC_PROT_ERR},
      {Syndrome::mw_bind_err, RDMADEV_WC_MW_BIND_ERR},
      {Syndrome::bad_resp_err, RDMADEV_WC_BAD_RESP_ERR},
      {Syndrome::local_access_err, RDMADEV_WC_LOC_ACCESS_ERR},
      {Syndrome::remote_inval_req_err, RDMADEV_WC_REM_INV_REQ_ERR},
      {Syndrome::remote_access_err, RDMADEV_WC_REM_ACCESS_ERR},
      {Syndrome::remote_op_err, RDMADEV_WC_REM_OP_ERR},
      {Syndrome::transport_retry_exc_err, RDMADEV_WC_RETRY_EXC_ERR},
      {Syndrome::rnr_retry_exc_err, RDMADEV_WC_RNR_RETRY_EXC_ERR},
      {Syndrome::remote_aborted_err, RDMADEV_WC_REM_ABORT_ERR},
  };
  for (const auto& [known, status] : statuses) {
    if (known == syndrome) {
      return status;
    }
  }
  return RDMADEV_WC_GENERAL_ERR;
}

// A failed send leaves an unreliable QP receiving; any other failure stops a QP whole. A flush may
// be polled after the QP has been brought back, so only the first error counts.
inline void note_failure(rdmadev_qp& qp, uint32_t status, bool sending) {
  const uint32_t type = qp.init.qp_type;
  if (status == RDMADEV_WC_WR_FLUSH_ERR) {
    return;
  }
  if (type == RDMADEV_QPT_RC || type == RDMADEV_QPT_XRC_SEND || type == RDMADEV_QPT_XRC_RECV) {
    qp.state = RDMADEV_QPS_ERR;
  } else if (auto running = RDMADEV_QPS_RTS; sending) {
    qp.state.compare_exchange_strong(running, RDMADEV_QPS_SQE);
  }
}

}  // namespace rdmadev
