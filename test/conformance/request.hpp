// Work requests written as expressions, and a queue pair that posts them.
#pragma once

#include <initializer_list>

#include "test/conformance/buffer.hpp"

namespace conformance {

using Sges = std::vector<rdmadev_sge>;

// Signalled unless told otherwise.
struct Request {
  Request(rdmadev_wr_opcode opcode, Sges list = {}, Remote remote = {});

  Request id(uint64_t wr_id) const;
  Request with(uint8_t flags) const;
  Request unsignalled() const;
  Request immediate(uint32_t value) const;    // on a SEND or a WRITE
  Request invalidating(uint32_t rkey) const;  // on a SEND
  Request to_srq(uint32_t number) const;
  Request to(rdmadev_ah* ah, uint32_t qpn, uint32_t qkey) const;

  // Points into this object.
  rdmadev_send_wr wr() const;

  rdmadev_send_wr fields;
  Sges sges;
};

Request send(Sges from);
Request write(Sges from, Remote to);
Request read(Sges to, Remote from);
Request fetch_add(rdmadev_sge result, Remote word, uint64_t addend);
Request compare_swap(rdmadev_sge result, Remote word, uint64_t compare, uint64_t swap);
Request register_region(rdmadev_mr* mr, uint32_t key, uint32_t access);
Request bind_window(const rdmadev_bind& bind, uint32_t key);
Request invalidate(uint32_t key);

// Waits for one completion.
rdmadev_wc next(rdmadev_cq* cq);
testing::AssertionResult stays_empty(rdmadev_cq* cq);
// Waits for one, and checks it.
testing::AssertionResult completes(rdmadev_cq* cq, uint64_t wr_id,
                                   rdmadev_wc_status status = RDMADEV_WC_SUCCESS);

void post_receive(rdmadev_srq* srq, const Sges& to, uint64_t wr_id = 0);

struct Qp {
  rdmadev_qp* qp = nullptr;
  rdmadev_cq* cq = nullptr;  // of both queues
  rdmadev_qp_type type = RDMADEV_QPT_RC;

  uint32_t number() const { return rdmadev_qp_num(qp); }
  rdmadev_qp_attr query() const;
  uint32_t state() const { return query().qp_state; }
  int try_move(rdmadev_qp_state state, rdmadev_qp_attr attr = {}, uint32_t mask = 0) const;
  void move(rdmadev_qp_state state) const;

  // One burst; gives how many were taken.
  size_t try_post(const std::vector<Request>& requests) const;
  void post(const std::vector<Request>& requests) const;
  void post(const Request& request) const;
  // The errno of a request that is refused, or else 0.
  int refusal(const Request& request) const;
  // Posts, and gives the status of the next completion.
  rdmadev_wc_status run(const Request& request) const;

  bool try_receive(const Sges& to, uint64_t wr_id = 0) const;
  void receive(const Sges& to, uint64_t wr_id = 0) const;
};

}  // namespace conformance

void PrintTo(rdmadev_wc_status status, std::ostream* stream);
