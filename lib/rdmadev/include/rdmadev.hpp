/// @file
/// C++17 owners for rdmadev's handles. Everything else is the C interface, on get().
///
/// An object must outlive those that use it, so declare owners in the order of their creation.
#pragma once

#include <memory>
#include <stdexcept>
#include <system_error>

#include "rdmadev.h"
#include "rdmadev_cm.h"
#include "rdmadev_mad.h"

namespace rdmadev {
inline namespace v0 {

/// A failed call. what() is the sentence of rdmadev_error().
class Exception : public std::runtime_error {
 public:
  explicit Exception(int negative_errno)
      : std::runtime_error(rdmadev_error()), code_(-negative_errno, std::generic_category()) {}
  const std::error_code& code() const noexcept { return code_; }

 private:
  std::error_code code_;
};

/// Throws Exception if a call has failed.
/// @param result  What a C function has just returned.
/// @threads The one that made the call.
inline void check(int result) {
  if (result < 0) {
    throw Exception(result);
  }
}

/// If the object cannot be destroyed, it stays until its device closes. To get the error, pass
/// release() to the C function yourself.
template <class Handle, auto Destroy>
struct Destroyer {
  void operator()(Handle* handle) const noexcept { Destroy(handle); }
};

template <class Handle, auto Destroy>
using Owner = std::unique_ptr<Handle, Destroyer<Handle, Destroy>>;

using Device = Owner<rdmadev_device, rdmadev_close>;
using EventChannel = Owner<rdmadev_event_channel, rdmadev_destroy_event_channel>;
using Pd = Owner<rdmadev_pd, rdmadev_dealloc_pd>;
using Mr = Owner<rdmadev_mr, rdmadev_dereg_mr>;
using Mw = Owner<rdmadev_mw, rdmadev_dealloc_mw>;
using Cq = Owner<rdmadev_cq, rdmadev_destroy_cq>;
using Srq = Owner<rdmadev_srq, rdmadev_destroy_srq>;
using Qp = Owner<rdmadev_qp, rdmadev_destroy_qp>;
using Ah = Owner<rdmadev_ah, rdmadev_destroy_ah>;
using Xrcd = Owner<rdmadev_xrcd, rdmadev_dealloc_xrcd>;
using CmChannel = Owner<rdmadev_cm_channel, rdmadev_cm_destroy_channel>;
using CmId = Owner<rdmadev_cm_id, rdmadev_cm_destroy_id>;
using MadAgent = Owner<rdmadev_mad_agent, rdmadev_mad_unregister>;
using MadMessage = Owner<rdmadev_mad_message, rdmadev_mad_free>;

namespace detail {

template <class Made, class Create, class... Arguments>
Made make(Create create, Arguments... arguments) {
  typename Made::pointer handle = nullptr;
  check(create(arguments..., &handle));
  return Made(handle);
}

template <class Attributes>
const Attributes* sized(Attributes& attributes) {
  attributes.size = sizeof attributes;
  return &attributes;
}

}  // namespace detail

/// @name Creating objects
/// Each calls the C function of its name, and has its parameters and thread rule. It sets `size`
/// for you, returns the new object's owner, and throws Exception in place of an error.
/// @{

inline Device open(const char* spec) { return detail::make<Device>(rdmadev_open, spec); }

inline EventChannel create_event_channel(rdmadev_device* dev) {
  return detail::make<EventChannel>(rdmadev_create_event_channel, dev);
}

inline Pd alloc_pd(rdmadev_device* dev) { return detail::make<Pd>(rdmadev_alloc_pd, dev); }

inline Mr reg_mr(rdmadev_pd* pd, void* addr, size_t length, uint32_t access) {
  return detail::make<Mr>(rdmadev_reg_mr, pd, addr, length, access);
}

inline Mr alloc_mr(rdmadev_pd* pd, uint32_t max_pages) {
  return detail::make<Mr>(rdmadev_alloc_mr, pd, max_pages);
}

inline Mr alloc_indirect_mr(rdmadev_pd* pd, uint32_t max_ranges) {
  return detail::make<Mr>(rdmadev_alloc_indirect_mr, pd, max_ranges);
}

inline Mw alloc_mw(rdmadev_pd* pd, rdmadev_mw_type type) {
  return detail::make<Mw>(rdmadev_alloc_mw, pd, type);
}

inline Cq create_cq(rdmadev_device* dev, rdmadev_cq_attr attr) {
  return detail::make<Cq>(rdmadev_create_cq, dev, detail::sized(attr));
}

inline Srq create_srq(rdmadev_pd* pd, rdmadev_srq_attr attr) {
  return detail::make<Srq>(rdmadev_create_srq, pd, detail::sized(attr));
}

inline Qp create_qp(rdmadev_pd* pd, rdmadev_qp_init_attr attr) {
  return detail::make<Qp>(rdmadev_create_qp, pd, detail::sized(attr));
}

inline Ah create_ah(rdmadev_pd* pd, const rdmadev_path& path) {
  return detail::make<Ah>(rdmadev_create_ah, pd, &path);
}

inline Xrcd alloc_xrcd(rdmadev_device* dev) { return detail::make<Xrcd>(rdmadev_alloc_xrcd, dev); }

inline CmChannel cm_create_channel(rdmadev_device* dev) {
  return detail::make<CmChannel>(rdmadev_cm_create_channel, dev);
}

inline CmId cm_create_id(rdmadev_cm_channel* channel, uint32_t port_space = RDMADEV_CM_PS_TCP,
                         void* context = nullptr) {
  return detail::make<CmId>(rdmadev_cm_create_id, channel, port_space, context);
}

inline MadAgent mad_register(rdmadev_device* dev, rdmadev_mad_agent_attr attr) {
  return detail::make<MadAgent>(rdmadev_mad_register, dev, detail::sized(attr));
}
/// @}

}  // namespace v0
}  // namespace rdmadev
