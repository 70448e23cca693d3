// Shared receive queues, and the XRC domains that hold some of them.
#include <fcntl.h>
#include <sys/stat.h>

#include <map>

#include "lib/base/host_page.hpp"
#include "lib/compat/verbs/objects.hpp"

namespace compat {

namespace {

using Inode = std::pair<dev_t, ino_t>;

struct XrcFiles {
  std::recursive_mutex mutex;  // a domain that fails half made is destroyed under it
  std::map<Inode, std::weak_ptr<XrcDomain>> domains;
};

XrcFiles& xrc_files() { return per_device<XrcFiles>(); }

}  // namespace

// Handles that were opened on the same file share one.
struct XrcDomain {
  XrcDomain() = default;
  XrcDomain(const XrcDomain&) = delete;
  ~XrcDomain() {
    rdmadev_dealloc_xrcd(native);
    rdmadev_dealloc_pd(pd);
    if (inode) {
      const std::lock_guard lock{xrc_files().mutex};
      auto& domains = xrc_files().domains;
      // Another thread may have given the file a new domain meanwhile.
      if (const auto own = domains.find(*inode); own != domains.end() && own->second.expired()) {
        domains.erase(own);
      }
    }
    close(file);
  }

  rdmadev_xrcd* native = nullptr;
  rdmadev_pd* pd = nullptr;  // rdmadev wants one for an XRC target, and libibverbs gives none
  int file = -1;             // keeps the inode's number from being used again
  std::optional<Inode> inode;
};

namespace {

// What a parent domain's allocator is told that the memory is for.
constexpr uint64_t srq_resource_type = 3;

std::shared_ptr<XrcDomain> make_xrc_domain(int file) {
  auto domain = std::make_shared<XrcDomain>();
  check(rdmadev_alloc_xrcd(device(), &domain->native));
  check(rdmadev_alloc_pd(device(), &domain->pd));
  domain->file = fcntl(file, F_DUPFD_CLOEXEC, 0);
  return domain;
}

std::shared_ptr<XrcDomain> find_xrc_domain(int file, int flags) {
  if (file == -1) {
    return make_xrc_domain(file);
  }
  struct stat status{};
  require(fstat(file, &status) == 0, EBADF, "the XRC domain's fd is not open");
  const Inode inode{status.st_dev, status.st_ino};
  const std::lock_guard lock{xrc_files().mutex};
  const auto known = xrc_files().domains.find(inode);
  std::shared_ptr<XrcDomain> domain =
      known != xrc_files().domains.end() ? known->second.lock() : nullptr;
  if (domain) {
    require((flags & O_EXCL) == 0, EINVAL, "the file has an XRC domain already");
  } else {
    require((flags & O_CREAT) != 0, EAGAIN, "the file has no XRC domain in this process");
    domain = make_xrc_domain(file);
    domain->inode = inode;
    xrc_files().domains[inode] = domain;
  }
  return domain;
}

ibv_xrcd* open_xrcd(ibv_context* context, const ibv_xrcd_init_attr& attr) {
  require_own(context);
  require(attr.comp_mask == (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS), EINVAL,
          "an XRC domain needs fd and oflags");
  auto xrcd = std::make_unique<Xrcd>();
  xrcd->context = context;
  xrcd->domain = find_xrc_domain(attr.fd, attr.oflags);
  xrcd->native = xrcd->domain->native;
  xrcd->pd_for_targets = xrcd->domain->pd;
  return adopt(std::move(xrcd), context);
}

// Null leaves the memory to the driver.
void* borrow_buffer(Pd& pd, const rdmadev_srq_attr& attr) {
  if (!pd.parent || pd.parent->alloc == nullptr) {
    return nullptr;
  }
  size_t bytes = 0;
  check(rdmadev_srq_buffer_size(device(), &attr, &bytes));
  void* const buffer = pd.parent->alloc(&pd, pd.parent->pd_context, bytes,
                                        rdmadev::host_page().bytes(), srq_resource_type);
  require(buffer != nullptr, ENOMEM, "the parent domain's allocator has no memory");
  return buffer == IBV_ALLOCATOR_USE_DEFAULT ? nullptr : buffer;
}

void return_buffer(const Srq& srq) {
  if (const auto& parent = self(srq.pd).parent; srq.buffer != nullptr) {
    parent->free(srq.pd, parent->pd_context, srq.buffer, srq_resource_type);
  }
}

rdmadev_srq_info query_native_srq(ibv_srq* srq) {
  rdmadev_srq_info info{.size = sizeof info};
  check(rdmadev_query_srq(checked(srq).native, &info));
  return info;
}

ibv_srq* make_srq(ibv_srq_init_attr_ex& attr) {
  const auto has = [&](uint32_t bit) { return (attr.comp_mask & bit) != 0; };
  require(has(IBV_SRQ_INIT_ATTR_PD) && attr.comp_mask < IBV_SRQ_INIT_ATTR_RESERVED, EINVAL,
          "an SRQ needs a pd, and a comp_mask of known bits");
  ibv_cq* const cq = has(IBV_SRQ_INIT_ATTR_CQ) ? attr.cq : nullptr;
  ibv_xrcd* const xrcd = has(IBV_SRQ_INIT_ATTR_XRCD) ? attr.xrcd : nullptr;
  const ibv_tm_cap tags = has(IBV_SRQ_INIT_ATTR_TM) ? attr.tm_cap : ibv_tm_cap{};

  if (xrcd != nullptr) {
    require_own(xrcd->context);
  }
  const Uses uses{&checked(attr.pd), checked_in(attr.pd->context, cq), maybe(xrcd)};
  auto srq = std::make_unique<Srq>();
  srq->context = attr.pd->context;
  srq->srq_context = attr.srq_context;
  srq->pd = attr.pd;
  if (cq != nullptr) {
    srq->gate = self(cq).gate;
  }
  rdmadev_srq_attr wanted{.size = sizeof wanted,
                          .srq_type = has(IBV_SRQ_INIT_ATTR_TYPE) ? attr.srq_type : IBV_SRQT_BASIC,
                          .max_wr = std::max(attr.attr.max_wr, 1U),
                          .max_sge = attr.attr.max_sge,
                          .cq = native_of(cq),
                          .xrcd = native_of(xrcd),
                          .max_tags = tags.max_num_tags,
                          .max_ops = tags.max_ops,
                          .context = static_cast<ibv_srq*>(srq.get())};
  wanted.buffer = srq->buffer = borrow_buffer(self(attr.pd), wanted);
  if (const int result = rdmadev_create_srq(native_of(attr.pd), &wanted, &srq->native)) {
    return_buffer(*srq);
    check(result);
  }
  choose_calls(*srq);
  Srq* const made = adopt(std::move(srq), attr.pd->context, uses);
  if (ibv_srq_attr granted; ibv_query_srq(made, &granted) == 0) {
    attr.attr.max_wr = granted.max_wr;
    attr.attr.max_sge = granted.max_sge;
  }
  return made;
}

}  // namespace

void Xrcd::release() { domain.reset(); }

void Srq::release() {
  {
    const auto lock = gate.enter();
    check(rdmadev_destroy_srq(native));
  }
  drop_events(context, static_cast<ibv_srq*>(this));
  return_buffer(*this);
}

void add_shared_queue_calls(verbs_context& table) {
  table.open_xrcd = [](ibv_context* context, ibv_xrcd_init_attr* attr) {
    return result_or_null([&] { return open_xrcd(context, *attr); }, {"ibv_open_xrcd"});
  };
  table.close_xrcd = [](ibv_xrcd* xrcd) { return destroy_plain(self(xrcd), {"ibv_close_xrcd"}); };
  table.create_srq_ex = [](ibv_context*, ibv_srq_init_attr_ex* attr) {
    return result_or_null([&] { return make_srq(*attr); }, {"ibv_create_srq_ex"});
  };
  table.get_srq_num = [](ibv_srq* srq, uint32_t* number) {
    return errno_of([&] { *number = query_native_srq(srq).srq_num; },
                    call_on(srq, "ibv_get_srq_num"));
  };
}

}  // namespace compat

using namespace compat;

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return result_or_null([&] {
    ibv_srq_init_attr_ex attr{.srq_context = srq_init_attr->srq_context,
                              .attr = srq_init_attr->attr,
                              .comp_mask = IBV_SRQ_INIT_ATTR_PD,
                              .pd = pd};
    ibv_srq* const srq = make_srq(attr);
    srq_init_attr->attr = attr.attr;
    return srq;
  });
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  const auto modify = [&] {
    require((srq_attr_mask & ~IBV_SRQ_LIMIT) == 0, EINVAL, "an SRQ cannot be resized");
    if (srq_attr_mask != 0) {
      check(rdmadev_modify_srq(checked(srq).native, srq_attr->srq_limit));
    }
  };
  return errno_of(modify, call_on(srq));
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  const auto query = [&] {
    const rdmadev_srq_info info = query_native_srq(srq);
    *srq_attr = {info.max_wr, info.max_sge, info.srq_limit};
  };
  return errno_of(query, call_on(srq));
}

int ibv_destroy_srq(ibv_srq* srq) { return destroy_checked(srq); }
