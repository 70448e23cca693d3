#include "lib/rdmadev/memory_rules.hpp"

namespace rdmadev {
namespace {

bool may_cover(const rdmadev_bind& bind) {
  const rdmadev_mr& region = *bind.mr;
  if (region.pd != bind.mw->pd) {
    return refused(EPERM, "bind: the region and the window are in different protection domains");
  }
  if ((region.access & RDMADEV_ACCESS_MW_BIND) == 0) {
    return refused(EINVAL, "bind: the region was registered without RDMADEV_ACCESS_MW_BIND");
  }
  if ((bind.access & changing_access) != 0 && (region.access & RDMADEV_ACCESS_LOCAL_WRITE) == 0) {
    return refused(EINVAL, "bind: remote writes need a region with RDMADEV_ACCESS_LOCAL_WRITE");
  }
  const uint64_t offset = bind.addr - region.address;
  if (bind.length != 0 && (offset > region.length || bind.length > region.length - offset)) {
    return refused(EINVAL, "bind: the range is not inside the region");
  }
  return true;
}

}  // namespace

bool may_bind(const rdmadev_qp& qp, const rdmadev_send_wr& request) {
  const rdmadev_bind& bind = request.wr.bind;
  if (bind.mw == nullptr) {
    return refused(EINVAL, "bind: there is no window");
  }
  const bool type_1 = bind.mw->type == RDMADEV_MW_TYPE_1;
  if (type_1 != bind.mw->binding_by_verb) {
    return refused(EINVAL, "bind: type 1 takes rdmadev_bind_mw(), and type 2 RDMADEV_WR_BIND_MW");
  }
  if (bind.mw->pd != qp.pd) {
    return refused(EPERM, "bind: the window and the QP are in different protection domains");
  }
  if (!differs_only_in_low_byte(request.new_rkey, bind.mw->key.value)) {
    return refused(EINVAL, "bind: new_rkey must be the window's key with a new low byte");
  }
  if (type_1 && (bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0) {
    return refused(EINVAL, "bind: only a type 2 window can be zero-based");
  }
  if (!type_1 && bind.length == 0) {
    return refused(EINVAL, "bind: a type 2 window is unbound by invalidating its key");
  }
  if (bind.mr == nullptr) {
    return (bind.addr == 0 && bind.length == 0) ||
           refused(EINVAL, "bind: with no region, the address and the length must be 0");
  }
  return may_cover(bind);
}

}  // namespace rdmadev
