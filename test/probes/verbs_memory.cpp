// Domains and regions.
#include <sys/mman.h>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

std::string write_through(Rig& rig, uint32_t key, uint64_t address) {
  const Pair pair = rig.connect();
  ibv_send_wr request = rig.request(pair, IBV_WR_RDMA_WRITE);
  request.wr.rdma = {address, key};
  return run(pair.a, request);
}

}  // namespace

PROBE(mr, rights) {
  const Rig rig;
  const auto ask = [&](const std::string& question, unsigned access) {
    ibv_mr* const region = ibv_reg_mr(rig.pd, rig.memory, 4096, access);
    answer(question, region == nullptr ? created(region) : returned(ibv_dereg_mr(region)));
  };
  for (unsigned access = 0; access < 2 * IBV_ACCESS_MW_BIND; ++access) {
    ask("access " + std::to_string(access), access);
  }
  ask("relaxed ordering", IBV_ACCESS_RELAXED_ORDERING);
  ask("unknown optional bit", 1 << 25);
  ask("unknown bit", 1 << 15);
  ask("huge pages", IBV_ACCESS_HUGETLB);
  ask("on demand", IBV_ACCESS_ON_DEMAND);
}

PROBE(mr, ranges) {
  const Rig rig;
  const auto ask = [&](const char* question, void* address, size_t length, unsigned access) {
    ibv_mr* const region = ibv_reg_mr(rig.pd, address, length, access);
    answer(question, region == nullptr ? created(region) : returned(ibv_dereg_mr(region)));
  };
  constexpr size_t page = 4096;
  auto* const pages =
      static_cast<char*>(mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  must(mprotect(pages + page, page, PROT_NONE));
  ask("one byte", rig.memory + 1, 1, all_rights);
  ask("no bytes, inside a page", rig.memory + 16, 0, all_rights);
  ask("no bytes, at a page's start", rig.memory, 0, all_rights);
  ask("null", nullptr, page, 0);
  ask("read-only memory, for reading", pages, page, IBV_ACCESS_REMOTE_READ);
  ask("read-only memory, for writing", pages, page, IBV_ACCESS_LOCAL_WRITE);
  ask("partly inaccessible", pages, 3 * page, 0);
  ask("past the end of the address space", rig.memory, SIZE_MAX, 0);
  must(munmap(pages, 3 * page));
  const ibv_mr* const region = rig.mr;
  answer_whether("fields", region->context == rig.context && region->pd == rig.pd &&
                               region->addr == rig.memory && region->length == 2 * Rig::half);
  answer_whether("twice gives two keys", rig.make_mr(all_rights)->rkey != region->rkey);
}

PROBE(mr, iova) {
  Rig rig;
  uint8_t* const start = rig.memory + Rig::half;
  const ibv_mr* const moved = must(ibv_reg_mr_iova(rig.pd, start, 4096, 0x7000, all_rights));
  answer("by its iova", write_through(rig, moved->rkey, 0x7008));
  answer("the byte there", start[8]);
  answer("by its address", write_through(rig, moved->rkey, rig.address(Rig::half)));
  answer("another offset in the page",
         created(ibv_reg_mr_iova(rig.pd, start, 64, 0x7010, all_rights)));
  const ibv_mr* const zero = ibv_reg_mr(rig.pd, start, 4096, all_rights | IBV_ACCESS_ZERO_BASED);
  answer("zero based", zero == nullptr ? created(zero) : write_through(rig, zero->rkey, 16));
}

PROBE(mr, reregister) {
  Rig rig;
  ibv_mr* const region = rig.make_mr(IBV_ACCESS_LOCAL_WRITE);
  const auto change = [&](const char* question, int flags, ibv_pd* pd, void* address, size_t length,
                          int access) {
    const int result = ibv_rereg_mr(region, flags, pd, address, length, access);
    needs(result == 0 || errno != EOPNOTSUPP, "registering again");
    answer(question, returned(result));
  };
  const uint64_t target = rig.address(Rig::half);
  change("unknown flag", 1 << 9, nullptr, nullptr, 0, 0);
  change("empty range", IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, rig.memory, 0, 0);
  change("null range", IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, nullptr, 8, 0);
  change("rights without their flag", IBV_REREG_MR_CHANGE_PD, rig.pd, nullptr, 0, all_rights);
  change("more rights", IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_rights);
  answer("write after that", write_through(rig, region->rkey, target));
  change("the first half", IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, rig.memory, Rig::half, 0);
  answer("its length", static_cast<int64_t>(region->length));
  answer("write to the second half", write_through(rig, region->rkey, target));
  answer("write to the first half", write_through(rig, region->rkey, rig.address(64)));
  ibv_pd* const other = must(ibv_alloc_pd(rig.context));
  change("another PD", IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0);
  answer("write from the old PD", write_through(rig, region->rkey, rig.address(64)));
  answer("freeing the new PD", returned(ibv_dealloc_pd(other)));
  change("no flags", 0, nullptr, nullptr, 0, 0);
  change("remote writes alone", IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
         IBV_ACCESS_REMOTE_WRITE);
  answer("deregister", returned(ibv_dereg_mr(region)));
}

PROBE(pd, in_use) {
  Rig rig;
  const auto ask = [&](const std::string& user, const auto& make, const auto& destroy) {
    ibv_pd* const pd = must(ibv_alloc_pd(rig.context));
    auto* const object = must(make(pd));
    answer("with " + user, returned(ibv_dealloc_pd(pd)));
    must(destroy(object));
    answer("after " + user, returned(ibv_dealloc_pd(pd)));
  };
  ibv_srq_init_attr shared{.attr = {1, 1}};
  ibv_qp_init_attr_ex queues = rig.init_attr(IBV_QPT_RC);
  ask("a region", [&](ibv_pd* pd) { return rig.make_mr(0, pd); }, ibv_dereg_mr);
  ask("an SRQ", [&](ibv_pd* pd) { return ibv_create_srq(pd, &shared); }, ibv_destroy_srq);
  ask("a QP", [&](ibv_pd* pd) { return queues.pd = pd, rig.make_qp(queues); }, ibv_destroy_qp);
  queues.pd = rig.pd;
  queues.srq = rig.make_srq();
  rig.make_qp(queues);
  answer("a QP's CQ", returned(ibv_destroy_cq(queues.send_cq)));
  answer("a QP's SRQ", returned(ibv_destroy_srq(queues.srq)));
}

PROBE(pd, parent_domain) {
  Rig rig;
  ibv_parent_domain_init_attr attr{};
  const ibv_pd* const refused = ibv_alloc_parent_domain(rig.context, &attr);
  needs(refused != nullptr || errno != EOPNOTSUPP, "parent domains");
  answer("without a PD", created(refused));
  ibv_td_init_attr options{.comp_mask = 1};
  answer("thread domain with an unknown bit", created(ibv_alloc_td(rig.context, &options)));
  ibv_pd* const pd = attr.pd = must(ibv_alloc_pd(rig.context));
  ibv_pd* const parent = must(ibv_alloc_parent_domain(rig.context, &attr));
  answer("freeing its PD", returned(ibv_dealloc_pd(pd)));
  ibv_qp_init_attr_ex queues = rig.init_attr(IBV_QPT_RC);
  queues.pd = parent;
  ibv_qp* const qp = rig.make_qp(queues);
  answer("freeing it under a QP", returned(ibv_dealloc_pd(parent)));
  must(ibv_destroy_qp(qp));
  answer("freeing it", returned(ibv_dealloc_pd(parent)));
  answer("then its PD", returned(ibv_dealloc_pd(pd)));
}

}  // namespace probe
