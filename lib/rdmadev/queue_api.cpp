// Completion queues, XRC domains, shared receive queues and address handles.
#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/qp_rules.hpp"

namespace rdmadev {
namespace {

Result<rdmadev_srq_attr> read_srq_attr(const Device& device, const rdmadev_srq_attr& from) {
  rdmadev_srq_attr attr = RDMADEV_TRY(read_sized(from));
  const rdmadev_info& info = device.info();
  RDMADEV_TRY(require(device, RDMADEV_CAP_SRQ, "shared receive queues"));
  RDMADEV_TRY(check_range("srq_type", attr.srq_type, RDMADEV_SRQT_BASIC, RDMADEV_SRQT_TM));
  RDMADEV_TRY(check_range("max_wr", attr.max_wr, 1, info.max_srq_wr));
  RDMADEV_TRY(check_range("max_sge", attr.max_sge, 0, info.max_srq_sge));
  if (attr.srq_type == RDMADEV_SRQT_XRC) {
    RDMADEV_TRY(require(device, RDMADEV_CAP_XRC, "XRC"));
  } else {
    attr.xrcd = nullptr;
  }
  if (attr.srq_type == RDMADEV_SRQT_TM) {
    RDMADEV_TRY(require(device, RDMADEV_CAP_TAG_MATCHING, "tag matching"));
    RDMADEV_TRY(check_range("max_tags", attr.max_tags, 1, info.max_tags));
    RDMADEV_TRY(check_range("max_ops", attr.max_ops, 1, info.max_tag_ops));
  }
  if (attr.srq_type == RDMADEV_SRQT_BASIC) {
    attr.cq = nullptr;
  }
  return attr;
}

}  // namespace
}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_create_cq(rdmadev_device* dev, const rdmadev_cq_attr* attr, rdmadev_cq** cq) {
  return api_call(__func__, {dev, attr, cq}, [&]() -> Result<> {
    const rdmadev_cq_attr wanted = RDMADEV_TRY(read_sized(*attr));
    RDMADEV_TRY(check_range("cqe", wanted.cqe, 1, dev->info().max_cqe));
    RDMADEV_TRY(check_same_device(*dev, {wanted.channel}));
    const auto lock = dev->lock();
    *cq = dev->adopt(RDMADEV_TRY(dev->hca().create_cq(wanted.cqe)), {wanted.channel});
    (*cq)->record->channel = wanted.channel;
    (*cq)->context = wanted.context;
    return {};
  });
}

int rdmadev_resize_cq(rdmadev_cq* cq, uint32_t cqe) {
  return api_call(__func__, {cq}, [&]() -> Result<> {
    RDMADEV_TRY(require(cq->device, RDMADEV_CAP_RESIZE_CQ, "resizing of completion queues"));
    RDMADEV_TRY(check_range("cqe", cqe, 1, cq->device.info().max_cqe));
    const auto lock = cq->device.lock();
    return cq->resize(cqe);
  });
}

// A card may raise no second event for entries that were already there at its last one. So after an
// event, this checks the CQ itself.
int rdmadev_req_notify_cq(rdmadev_cq* cq, int solicited_only) {
  const bool follows_event = !cq->wants_event.exchange(true) && cq->was_armed;
  if (follows_event && cq->holds_completion(solicited_only != 0)) {
    const auto lock = cq->device.lock();
    cq->device.report(RDMADEV_EVENT_COMPLETION, *cq);
    return 0;
  }
  return rdmadev_arm_cq(cq, solicited_only);
}

int rdmadev_arm_cq(rdmadev_cq* cq, int solicited_only) {
  cq->wants_event = true;
  cq->was_armed = true;
  if (!cq->arm(solicited_only != 0)) {
    return rdmadev_errno();
  }
  if (cq->device.has_failed() || cq->expects_software_completions) {
    const auto lock = cq->device.lock();
    cq->announce_software_completions();
  }
  return 0;
}

int rdmadev_destroy_cq(rdmadev_cq* cq) { return destroy_object(__func__, cq); }

int rdmadev_destroy_cq_async(rdmadev_cq* cq, rdmadev_op** op) {
  return destroy_object_async(__func__, cq, op);
}

int rdmadev_alloc_xrcd(rdmadev_device* dev, rdmadev_xrcd** xrcd) {
  return api_call(__func__, {dev, xrcd}, [&]() -> Result<> {
    RDMADEV_TRY(require(*dev, RDMADEV_CAP_XRC, "XRC"));
    const auto lock = dev->lock();
    *xrcd = dev->adopt(RDMADEV_TRY(dev->hca().alloc_xrcd()));
    return {};
  });
}

int rdmadev_dealloc_xrcd(rdmadev_xrcd* xrcd) { return destroy_object(__func__, xrcd); }

int rdmadev_dealloc_xrcd_async(rdmadev_xrcd* xrcd, rdmadev_op** op) {
  return destroy_object_async(__func__, xrcd, op);
}

int rdmadev_srq_buffer_size(rdmadev_device* dev, const rdmadev_srq_attr* attr, size_t* bytes) {
  return api_call(__func__, {dev, attr, bytes}, [&]() -> Result<> {
    *bytes = dev->hca().srq_buffer_size(RDMADEV_TRY(read_srq_attr(*dev, *attr)));
    return {};
  });
}

int rdmadev_create_srq(rdmadev_pd* pd, const rdmadev_srq_attr* attr, rdmadev_srq** srq) {
  return api_call(__func__, {pd, attr, srq}, [&]() -> Result<> {
    Device& device = pd->device;
    const rdmadev_srq_attr wanted = RDMADEV_TRY(read_srq_attr(device, *attr));
    if (wanted.srq_type != RDMADEV_SRQT_BASIC && wanted.cq == nullptr) {
      return fail(EINVAL, "an XRC or tag-matching queue needs a cq");
    }
    if (wanted.srq_type == RDMADEV_SRQT_XRC && wanted.xrcd == nullptr) {
      return fail(EINVAL, "an XRC queue needs an xrcd");
    }
    RDMADEV_TRY(check_same_device(device, {wanted.cq, wanted.xrcd, wanted.channel}));
    const auto lock = device.lock();
    *srq = device.adopt(RDMADEV_TRY(device.hca().create_srq(*pd, wanted)),
                        {pd, wanted.cq, wanted.xrcd, wanted.channel});
    (*srq)->record->channel = wanted.channel;
    return {};
  });
}

int rdmadev_modify_srq(rdmadev_srq* srq, uint32_t srq_limit) {
  return api_call(__func__, {srq}, [&]() -> Result<> {
    RDMADEV_TRY(check_range("srq_limit", srq_limit, 0, srq->attr.max_wr));
    const auto lock = srq->device.lock();
    return srq->arm(srq_limit);
  });
}

int rdmadev_query_srq(rdmadev_srq* srq, rdmadev_srq_info* info) {
  return api_call(__func__, {srq, info}, [&]() -> Result<> {
    const auto lock = srq->device.lock();
    return write_sized(*info, RDMADEV_TRY(srq->query()));
  });
}

int rdmadev_destroy_srq(rdmadev_srq* srq) { return destroy_object(__func__, srq); }

int rdmadev_destroy_srq_async(rdmadev_srq* srq, rdmadev_op** op) {
  return destroy_object_async(__func__, srq, op);
}

int rdmadev_create_ah(rdmadev_pd* pd, const rdmadev_path* path, rdmadev_ah** ah) {
  return api_call(__func__, {pd, path, ah}, [&]() -> Result<> {
    Device& device = pd->device;
    RDMADEV_TRY(require(device, RDMADEV_CAP_UD, "UD"));
    const auto lock = device.lock();
    RDMADEV_TRY(check_path(*path, device.port()));
    *ah = device.adopt(RDMADEV_TRY(device.hca().create_ah(*path)), {pd});
    (*ah)->pd = pd;
    (*ah)->sgid_index = path->sgid_index;
    return {};
  });
}

int rdmadev_destroy_ah(rdmadev_ah* ah) { return destroy_object(__func__, ah); }
