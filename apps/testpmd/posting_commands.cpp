// Posting single requests by hand, and polling for them.
#include <endian.h>

#include <cstring>

#include "apps/testpmd/session.hpp"

namespace testpmd {
namespace {

// A size past the region's end is allowed: it shows how the device refuses it.
rdmadev_sge element_of(Session& session, const Call& call, size_t index) {
  const Mr& mr = session.objects.get<Mr>(call[index]);
  const uint32_t size = call.option("size", mr.memory->bytes().size(), 0, UINT32_MAX);
  return {mr.memory->address(), size, rdmadev_mr_lkey(mr.handle)};
}

void report_posting(uint16_t taken, uint64_t id) {
  if (taken == 0) {
    fail("{}", rdmadev_error());
  }
  fmt::print("Posted request {}.\n", id);
}

void post_request(Session& session, const Qp& qp, rdmadev_send_wr request,
                  const rdmadev_sge& sge = {}) {
  request.wr_id = session.objects.next_id();
  request.sg_list = &sge;
  request.num_sge = sge.length != 0;
  report_posting(rdmadev_post_send(qp.handle, &request, 1), request.wr_id);
}

uint32_t remote_srq(Session& session, const Call& call, const Qp& qp) {
  const std::optional<std::string> name = call.option("srq");
  if (name.has_value() != (qp.type == RDMADEV_QPT_XRC_SEND)) {
    fail("a request names the peer's SRQ, as in 'srq srq0', on an xrc-send QP and on no other");
  }
  return name ? app::query(rdmadev_query_srq, session.objects.get<Srq>(*name).handle).srq_num : 0;
}

void post_send(Session& session, const Call& call) {
  const Qp& qp = session.objects.get<Qp>(call[0]);
  const rdmadev_sge sge = element_of(session, call, 1);
  rdmadev_send_wr request{.opcode = RDMADEV_WR_SEND, .remote_srqn = remote_srq(session, call, qp)};
  if (qp.type == RDMADEV_QPT_UD) {
    if (qp.peer == nullptr) {
      fail("{} has no peer: connect it first", call[0]);
    }
    request.wr.ud = {qp.peer, qp.peer_number, app::datagram_qkey};
  }
  if (call.option("tag")) {
    const rdmadev_tmh header{.opcode = RDMADEV_TMH_EAGER,
                             .tag = htobe64(call.option("tag", 0, 0, UINT64_MAX))};
    const std::span<std::byte> bytes = session.objects.get<Mr>(call[1]).memory->bytes();
    if (std::min<size_t>(bytes.size(), sge.length) < sizeof header) {
      fail("a tagged message begins with a header of {} bytes, so it must be that long",
           sizeof header);
    }
    std::memcpy(bytes.data(), &header, sizeof header);
  }
  post_request(session, qp, request, sge);
}

void post_remote(Session& session, const Call& call) {
  const Qp& qp = session.objects.get<Qp>(call[1]);
  rdmadev_sge sge = element_of(session, call, 2);
  rdmadev_send_wr request{.remote_srqn = remote_srq(session, call, qp)};
  const Object& remote = session.objects.find(call[3]);
  const Mr* mr = std::get_if<Mr>(&remote.body);
  const Mw* mw = std::get_if<Mw>(&remote.body);
  const uint64_t address = mr != nullptr ? mr->memory->address() : mw->address;
  const uint32_t key = mr != nullptr ? rdmadev_mr_rkey(mr->handle) : rdmadev_mw_rkey(mw->handle);
  if (call[0] == "atomic") {
    sge.length = sizeof(uint64_t);
    request.opcode = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = {address, key, 1};
  } else {
    request.opcode = call[0] == "read" ? RDMADEV_WR_RDMA_READ : RDMADEV_WR_RDMA_WRITE;
    request.wr.rdma = {address, key};
  }
  post_request(session, qp, request, sge);
}

void post_bind(Session& session, const Call& call) {
  const Qp& qp = session.objects.get<Qp>(call[0]);
  Mw& mw = session.objects.get<Mw>(call[1]);
  const rdmadev_sge range = element_of(session, call, 2);
  const rdmadev_bind bind{mw.handle, session.objects.get<Mr>(call[2]).handle, range.addr,
                          range.length, parse_rights(call.option("access").value_or("read,write"))};
  if (mw.type == RDMADEV_MW_TYPE_1) {
    const uint64_t id = session.objects.next_id();
    report_posting(rdmadev_bind_mw(qp.handle, &bind, id, 0) == 0, id);
  } else {
    post_request(session, qp,
                 {.opcode = RDMADEV_WR_BIND_MW,
                  .new_rkey = rdmadev_inc_rkey(rdmadev_mw_rkey(mw.handle)),
                  .wr = {.bind = bind}});
  }
  mw.address = range.addr;
}

void post_invalidate(Session& session, const Call& call) {
  post_request(session, session.objects.get<Qp>(call[0]),
               {.opcode = RDMADEV_WR_LOCAL_INV,
                .invalidate_rkey = rdmadev_mw_rkey(session.objects.get<Mw>(call[1]).handle)});
}

void post_receive(Session& session, const Call& call) {
  const rdmadev_sge sge = element_of(session, call, 1);
  const rdmadev_recv_wr request{session.objects.next_id(), &sge, sge.length != 0};
  report_posting(call[0].starts_with("qp")
                     ? rdmadev_post_recv(session.objects.get<Qp>(call[0]).handle, &request, 1)
                     : rdmadev_post_srq_recv(session.objects.get<Srq>(call[0]).handle, &request, 1),
                 request.wr_id);
}

void post_tag(Session& session, const Call& call) {
  const uint64_t id = session.objects.next_id();
  rdmadev_tag_op add{.wr_id = id,
                     .opcode = RDMADEV_TAG_ADD,
                     .flags = RDMADEV_TAG_SIGNALED,
                     .recv_wr_id = id,
                     .sge = element_of(session, call, 1),
                     .tag = call.number(2, 0, UINT64_MAX),
                     .mask = UINT64_MAX};
  report_posting(rdmadev_post_tag_ops(session.objects.get<Srq>(call[0]).handle, &add, 1), id);
}

std::string completion_text(const rdmadev_wc& wc) {
  static const std::map<uint8_t, std::string_view> operations = {
      {RDMADEV_WC_SEND, "send"},      {RDMADEV_WC_RDMA_WRITE, "write"},
      {RDMADEV_WC_RDMA_READ, "read"}, {RDMADEV_WC_FETCH_ADD, "atomic"},
      {RDMADEV_WC_BIND_MW, "bind"},   {RDMADEV_WC_LOCAL_INV, "invalidation"},
      {RDMADEV_WC_TM_ADD, "tag"}};
  if (wc.status != RDMADEV_WC_SUCCESS) {
    return rdmadev_wc_explain(&wc);
  }
  if (const auto operation = operations.find(wc.opcode); operation != operations.end()) {
    return fmt::format("Request {}: the {} is done.", wc.wr_id, operation->second);
  }
  const bool matched = (wc.wc_flags & RDMADEV_WC_TM_MATCH) != 0;
  return fmt::format("Request {}: received {} bytes on QP {}{}.", wc.wr_id, wc.byte_len, wc.qp_num,
                     matched ? fmt::format(", with tag {}", wc.tm_tag) : "");
}

void poll_cq(Session& session, const Call& call) {
  rdmadev_cq* const cq = session.objects.get<Cq>(call[0]).handle;
  const uint64_t wanted = call.option("count", 1, 0, UINT32_MAX);
  const uint64_t timeout_ms = call.option("timeout", 1000, 0, UINT32_MAX);
  uint64_t taken = 0;
  const bool all_came = session.wait_until(std::chrono::milliseconds(timeout_ms), [&] {
    for (rdmadev_wc wc{}; rdmadev_poll(cq, &wc, 1) == 1; ++taken) {
      fmt::print("{}\n", completion_text(wc));
    }
    return taken >= wanted;
  });
  if (!all_came) {
    fail("{} of {} completions came in {} ms", taken, wanted, timeout_ms);
  }
}

void fill_region(Session& session, const Call& call) {
  const std::string& text = call[1];
  for (size_t at = 0; std::byte & byte : session.objects.get<Mr>(call[0]).memory->bytes()) {
    byte = text.empty() ? std::byte{} : static_cast<std::byte>(text[at++ % text.size()]);
  }
}

}  // namespace

std::span<const Command> posting_commands() {
  static const Command commands[] = {
      {"fill MR TEXT", "Repeat a text over a region", fill_region},
      {"post recv QP|SRQ MR [size BYTES]", "Offer a region for one message", post_receive},
      {"post tag SRQ MR N", "Likewise, for a message with tag N", post_tag},
      {"post send QP MR [size BYTES] [srq SRQ] [tag N]", "Send a region", post_send},
      {"post write|read|atomic QP MR MR|MW [size BYTES] [srq SRQ]",
       "Local memory, then remote; atomic adds 1", post_remote},
      {"post bind QP MW MR [size BYTES] [access RIGHTS]", "Open a window on a region", post_bind},
      {"post invalidate QP MW", "Close a type 2 window", post_invalidate},
      {"poll CQ [count N] [timeout MS]", "Wait for completions, and explain them", poll_cq},
  };
  return commands;
}

}  // namespace testpmd
