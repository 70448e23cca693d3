// Protection, thread and parent domains, regions and windows.
#include "lib/compat/verbs/memory_monitor.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

// Queues get a lock whatever their domain, so it holds nothing.
struct Td final : Resource, ibv_td {};

constexpr unsigned optional_access = IBV_ACCESS_OPTIONAL_RANGE;

// Relaxed ordering is the one hint that is passed on. Huge pages are found anyway.
uint32_t native_access(unsigned access) {
  require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP, "there is no on-demand paging");
  return (access & ~(optional_access | IBV_ACCESS_HUGETLB | IBV_ACCESS_ZERO_BASED)) |
         ((access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? RDMADEV_ACCESS_RELAXED_ORDERING : 0);
}

// Few programs expect a registration to fail for the kind of its memory, so the first such failure
// is explained even without --verbose.
void check_registration(int result) {
  static std::atomic<bool> explained = false;
  if (result == -EFAULT && device()->function().dma().takes_only_hugepages() &&
      !explained.exchange(true)) {
    std::fputs(
        "rdmadev: a card behind no IOMMU registers only writable memory in reserved hugepages: use "
        "the program's option for them, or set GLIBC_TUNABLES=glibc.malloc.hugetlb=2 to put its "
        "heap there\n",
        stderr);
  }
  check(result);
}

void show_region(Mr& region, ibv_pd* pd, void* address, size_t length) {
  static_cast<ibv_mr&>(region) = {.context = pd->context,
                                  .pd = pd,
                                  .addr = address,
                                  .length = length,
                                  .handle = region.kernel_handle,
                                  .lkey = rdmadev_mr_lkey(region.native),
                                  .rkey = rdmadev_mr_rkey(region.native)};
}

ibv_pd* make_parent_domain(ibv_context* context, const ibv_parent_domain_init_attr& attr) {
  constexpr uint32_t allocators = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
  constexpr uint32_t with_context = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
  require(attr.pd != nullptr && (attr.comp_mask & ~(allocators | with_context)) == 0, EINVAL,
          "a parent domain needs a pd, and a comp_mask of known bits");
  require_own(context);
  require_own(attr.pd->context);
  auto domain = std::make_unique<Pd>();
  domain->context = context;
  domain->native = native_of(attr.pd);
  // Older programs pass a structure that ends after comp_mask.
  ibv_parent_domain_init_attr& kept = domain->parent.emplace();
  if ((attr.comp_mask & allocators) != 0) {
    kept.alloc = attr.alloc;
    kept.free = attr.free;
  }
  if ((attr.comp_mask & with_context) != 0) {
    kept.pd_context = attr.pd_context;
  }
  return adopt(std::move(domain), context, {&self(attr.pd), static_cast<Td*>(attr.td)});
}

ibv_mw* make_window(ibv_pd* pd, ibv_mw_type type) {
  const Pd& domain = checked(pd);
  auto window = std::make_unique<Mw>();
  check(rdmadev_alloc_mw(domain.native, type, &window->native));
  static_cast<ibv_mw&>(*window) = {
      .context = pd->context, .pd = pd, .rkey = rdmadev_mw_rkey(window->native), .type = type};
  return adopt(std::move(window), pd->context, {&self(pd)});
}

int bind_type_1(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind) {
  if ((bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0) {
    call_on(qp, "ibv_bind_mw").say("only a type 2 window can be zero-based");
    return errno = EINVAL;
  }
  ibv_send_wr request{
      .wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {window, ibv_inc_rkey(window->rkey), bind->bind_info};
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp, &request, &bad);
  if (error == 0) {
    window->rkey = request.bind_mw.rkey;
  }
  return error;
}

}  // namespace

void Pd::release() {
  if (!parent) {
    check(rdmadev_dealloc_pd(native));
  }
}
void Mr::release() { check(rdmadev_dereg_mr(native)); }
void Mw::release() { check(rdmadev_dealloc_mw(native)); }

void add_memory_calls(verbs_context& table) {
  table.context.ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) {
    return result_or_null([&] { return make_window(pd, type); }, {"ibv_alloc_mw"});
  };
  table.context.ops.dealloc_mw = [](ibv_mw* window) {
    return destroy_checked(window, "ibv_dealloc_mw");
  };
  table.context.ops.bind_mw = bind_type_1;
  table.alloc_parent_domain = [](ibv_context* context, ibv_parent_domain_init_attr* attr) {
    return result_or_null([&] { return make_parent_domain(context, *attr); },
                          {"ibv_alloc_parent_domain"});
  };
  table.alloc_td = [](ibv_context* context, ibv_td_init_attr* attr) {
    return result_or_null(
        [&]() -> ibv_td* {
          require_own(context);
          require(attr->comp_mask == 0, EINVAL, "a thread domain has no options");
          Td* const domain = adopt(std::make_unique<Td>(), context);
          domain->context = context;
          return domain;
        },
        {"ibv_alloc_td"});
  };
  table.dealloc_td = [](ibv_td* domain) {
    return destroy_plain(static_cast<Td&>(*domain), {"ibv_dealloc_td"});
  };
}

}  // namespace compat

using namespace compat;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return result_or_null([&]() -> ibv_pd* {
    require_own(context);
    auto pd = std::make_unique<Pd>();
    pd->context = context;
    check(rdmadev_alloc_pd(device(), &pd->native));
    return adopt(std::move(pd), context);
  });
}

int ibv_dealloc_pd(ibv_pd* pd) { return destroy_checked(pd); }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  return result_or_null(
      [&]() -> ibv_mr* {
        select_device(self(pd).device);
        auto region = std::make_unique<Mr>();
        region->iova = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova;
        region->access = native_access(access);
        memory_monitor::prepare();
        check_registration(rdmadev_reg_mr_iova(checked(pd).native, addr, length, region->iova,
                                               region->access, &region->native));
        show_region(*region, pd, addr, length);
        return adopt(std::move(region), pd->context, {&self(pd)});
      },
      {"ibv_reg_mr"});
}

// The brackets keep verbs.h's macros away.
ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* addr, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

// As in libibverbs, the result tells a refusal of its own from one of the kernel's. Here both leave
// the region as it was.
int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  int failure = IBV_REREG_MR_ERR_INPUT;
  const auto change = [&] {
    const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const bool changes_rights = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    require((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0, EINVAL, "the flags hold an unknown bit");
    require(!moves || (addr != nullptr && length != 0), EINVAL, "the new range is empty");
    require(changes_rights || access == 0, EINVAL, "new rights need IBV_REREG_MR_CHANGE_ACCESS");

    failure = IBV_REREG_MR_ERR_CMD;
    require(flags != 0, EINVAL, "the flags ask for no change");
    Mr& region = checked(mr);
    Pd* const domain = checked_in(mr->context, (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? pd : mr->pd);
    require(domain != nullptr, EINVAL, "the new pd is NULL");
    const uint32_t rights = changes_rights ? native_access(access) : region.access;
    check_registration(rdmadev_rereg_mr(region.native, domain->native, moves ? addr : nullptr,
                                        moves ? length : 0, rights));
    region.iova = moves ? reinterpret_cast<uintptr_t>(addr) : region.iova;
    region.access = rights;
    show_region(region, domain, moves ? addr : mr->addr, moves ? length : mr->length);
    set_uses(region, {domain});
  };
  return errno_of(change, call_on(mr)) == 0 ? 0 : failure;
}

int ibv_dereg_mr(ibv_mr* mr) { return destroy_checked(mr); }
