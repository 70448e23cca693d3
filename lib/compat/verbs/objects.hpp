// What stands behind libibverbs' handles. Each derives from the structure that programs see.
#pragma once

#include <infiniband/verbs.h>
#include <rdmadev.h>

#include <atomic>
#include <optional>
#include <span>

#include "lib/compat/verbs/gate.hpp"
#include "lib/compat/verbs/resource.hpp"
#include "lib/rdmadev/objects.hpp"

namespace compat {

class Progress;

struct Context final : verbs_context {
  Context() : verbs_context{} {}

  const DeviceNumber device = selected_device();
  std::optional<DeviceUse> device_use{std::in_place};
  Mailbox<ibv_async_event> events;
  uint64_t last_port_event = 0;  // the serial number of the last that it was given
  ResourceList resources;
};

// A protection domain, or a parent domain that stands for one.
struct Pd final : Resource, ibv_pd {
  void release() override;

  rdmadev_pd* native = nullptr;
  std::optional<ibv_parent_domain_init_attr> parent;
};

struct Mr final : Resource, ibv_mr {
  void release() override;

  rdmadev_mr* native = nullptr;
  uint64_t iova = 0;
  unsigned access = 0;
};

struct Mw final : Resource, ibv_mw {
  void release() override;
  ClosingStage closing_stage() const override { return ClosingStage::windows; }

  rdmadev_mw* native = nullptr;
};

struct Ah final : Resource, ibv_ah {
  void release() override;

  rdmadev_ah* native = nullptr;
};

struct XrcDomain;
struct Xrcd final : Resource, ibv_xrcd {
  void release() override;

  std::shared_ptr<XrcDomain> domain;
  rdmadev_xrcd* native = nullptr;
  rdmadev_pd* pd_for_targets = nullptr;
};

struct Cq;
struct Channel final : Resource, ibv_comp_channel {
  Mailbox<Cq*> events;
  std::atomic<int> armed_cqs = 0;
};

struct Cq final : Resource, ibv_cq_ex {
  void release() override;
  ibv_cq* classic() { return ibv_cq_ex_to_cq(this); }
  void set_armed(bool now);

  rdmadev_cq* native = nullptr;
  Gate gate;
  std::atomic<bool> armed = false;
  Progress* emulators_thread = nullptr;  // null on a card
  unsigned empty_polls = 0;
  int (*poll)(ibv_cq*, int, ibv_wc*) = nullptr;
  Section reading;  // from ibv_start_poll() to ibv_end_poll(), between which programs post
  rdmadev_wc current{};
};

struct Srq final : Resource, ibv_srq {
  void release() override;

  rdmadev_srq* native = nullptr;
  Gate gate;
  int (*post_receives)(ibv_srq*, ibv_recv_wr*, ibv_recv_wr**) = nullptr;
  void* buffer = nullptr;  // from its parent domain's allocator
};

// What lies between ibv_wr_start() and ibv_wr_complete().
struct Batch {
  // What the newest request still takes.
  enum Wants : uint8_t { nothing, atomic_result, elements, any_data };

  Section section;  // it keeps other threads from posting sends
  int error = 0;
  int32_t room = 0;  // how many more requests are sure to fit, if it is positive
  Wants wants = nothing;
  bool lacks_address = false;

  // For DirectBuilder: the newest WQE, in the driver's own terms.
  size_t data_offset = 0;
  alignas(8) std::array<std::byte, 16> wqe{};

  // For CopyingBuilder. Each request has its own part of the last two.
  uint32_t longest_message = 0;
  bool needs_vetting = false;  // a request may be one that the driver refuses
  rdmadev_send_wr* newest = nullptr;
  std::unique_ptr<rdmadev_send_wr[]> requests;
  std::unique_ptr<rdmadev_sge[]> element_copies;
  std::unique_ptr<std::byte[]> inline_data;
};

struct Qp final : Resource, ibv_qp_ex {
  void release() override;
  ClosingStage closing_stage() const override { return ClosingStage::queue_pairs; }

  rdmadev_qp* native = nullptr;
  Gate gate;
  ibv_qp_cap cap{};
  uint64_t operations = 0;  // that it can do: enum ibv_qp_create_send_ops_flags
  bool signals_all = false;
  std::mutex modifier;
  int (*post_sends)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
  int (*post_receives)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**) = nullptr;
  bool has_builder = false;
  Batch batch;
  // For stalls.cpp
  bool is_watched = false;
  bool newest_is_signalled = false;
  uint64_t posts = 0;
};

inline Context& self(ibv_context* context) {
  return static_cast<Context&>(*verbs_get_ctx(context));
}
inline Pd& self(ibv_pd* pd) { return static_cast<Pd&>(*pd); }
inline Mr& self(ibv_mr* mr) { return static_cast<Mr&>(*mr); }
inline Mw& self(ibv_mw* mw) { return static_cast<Mw&>(*mw); }
inline Ah& self(ibv_ah* ah) { return static_cast<Ah&>(*ah); }
inline Xrcd& self(ibv_xrcd* xrcd) { return static_cast<Xrcd&>(*xrcd); }
inline Channel& self(ibv_comp_channel* channel) { return static_cast<Channel&>(*channel); }
inline Cq& self(ibv_cq_ex* cq) { return static_cast<Cq&>(*cq); }
inline Cq& self(ibv_cq* cq) { return self(reinterpret_cast<ibv_cq_ex*>(cq)); }
inline Srq& self(ibv_srq* srq) { return static_cast<Srq&>(*srq); }
inline Qp& self(ibv_qp_ex* qp) { return static_cast<Qp&>(*qp); }
inline Qp& self(ibv_qp* qp) { return self(reinterpret_cast<ibv_qp_ex*>(qp)); }

// It also selects the context's device.
inline void require_own(ibv_context* context) {
  require_own(self(context).events.origin());
  select_device(self(context).device);
}

// These two let a null handle through.
template <class Handle>
auto* maybe(Handle* handle) {
  return handle != nullptr ? &self(handle) : nullptr;
}
template <class Handle>
auto* native_of(Handle* handle) {
  return handle != nullptr ? self(handle).native : nullptr;
}

// Hands a new object to its context.
template <class T>
T* adopt(std::unique_ptr<T> resource, ibv_context* owner, const Uses& uses = {}) {
  T* const object = resource.get();
  enlist(std::move(resource), self(owner).resources, uses);
  if constexpr (requires { object->qp_base; }) {
    object->qp_base.handle = object->kernel_handle;
  } else if constexpr (requires { object->handle; }) {
    object->handle = object->kernel_handle;
  }
  return object;
}

// As self(), for a call that Linux would serve. It finds an object by its `handle` field. This
// selects the object's device.
template <class Handle>
auto& checked(Handle* object) {
  require_own(self(object).origin);
  select_device(self(object).device);
  require(object->handle == self(object).kernel_handle, ENOENT,
          "the object's handle field has been overwritten");
  return self(object);
}

// For an object that another is made with, which may be null. Each context has its own handles.
template <class Handle>
auto* checked_in(const ibv_context* context, Handle* object) {
  require(object == nullptr || object->context == context, ENOENT,
          "it names an object of another context");
  return object != nullptr ? &checked(object) : nullptr;
}

// For --verbose.
inline Call call_on(const ibv_qp* qp, const char* function = __builtin_FUNCTION()) {
  return {function, "QP", qp->qp_num};
}
template <class Handle>
Call call_on(const Handle* object, const char* function = __builtin_FUNCTION()) {
  return {function, "handle", object->handle};
}

// The bodies of the calls that destroy an object, with a `handle` field and without.
template <class Handle>
int destroy_checked(Handle* object, const char* function = __builtin_FUNCTION()) {
  const Call call = call_on(object, function);
  return errno_of_cleanup(self(object).origin, [&] { destroy(checked(object), call); }, call);
}
inline int destroy_plain(Resource& resource, const Call& call = {__builtin_FUNCTION()}) {
  return errno_of_cleanup(resource.origin, [&] { destroy(resource, call); }, call);
}

// The calls that verbs.h makes through a context's tables.
void add_query_calls(verbs_context& table);
void add_memory_calls(verbs_context& table);
void add_completion_calls(verbs_context& table);
void add_shared_queue_calls(verbs_context& table);
void add_queue_pair_calls(verbs_context& table);
void add_post_calls(verbs_context& table);
void add_unsupported_calls(verbs_context& table);

// These give a new queue the calls that post or poll, which depend on its driver.
void choose_calls(Qp& qp);
void choose_calls(Srq& srq);
void choose_calls(Cq& cq);

// For --verbose. The progress thread looks.
void look_for_stalls();
void watch_for_stalls(Qp& qp);
void stop_watching_for_stalls(Qp& qp);

// For a caller that has entered the QP's gate. `flags` are those of the last request that it took.
inline void note_post(Qp& qp, unsigned flags) {
  ++qp.posts;
  qp.newest_is_signalled = qp.signals_all || (flags & IBV_SEND_SIGNALED) != 0;
}

void listen_to_port(Context& context, bool listening);
bool forward_events(rdmadev_device* device);
// After an object has left the device: drops its events that the program has not taken.
void drop_events(ibv_context* context, const void* handle);

inline void check_port(uint32_t number) {
  require(number == only_port, EINVAL, "the device has one port, whose number is 1");
}
rdmadev_path path_to(const ibv_ah_attr& address);

// Makes the request a bind. Of `key` only the low byte counts.
inline void fill_bind(rdmadev_send_wr& request, ibv_mw* window, uint32_t key,
                      const ibv_mw_bind_info& info) {
  constexpr uint32_t low_byte = 0xff;
  constexpr uint32_t ignored = IBV_ACCESS_LOCAL_WRITE | uint32_t{IBV_ACCESS_OPTIONAL_RANGE};
  const uint32_t index = self(window).native->key.value & ~low_byte;
  request.new_rkey = index | (key & low_byte);
  request.wr.bind = {.mw = self(window).native,
                     .mr = native_of(info.mr),
                     .addr = info.addr,
                     .length = info.length,
                     .access = info.mw_access_flags & ~ignored,
                     .old_rkey = index | (window->rkey & low_byte)};
}

// libmlx5 takes each element of an atomic as 8 bytes long, unless it is empty. rdmadev wants one
// element, so this gives one of the same total length. The card fails any total but 8.
inline rdmadev_sge atomic_element(std::span<const rdmadev_sge> elements) {
  rdmadev_sge joined{};
  for (const rdmadev_sge& element : elements) {
    if (element.length != 0) {
      joined = {element.addr, joined.length + uint32_t{sizeof(uint64_t)}, element.lkey};
    }
  }
  return joined;
}
inline bool is_atomic(const rdmadev_send_wr& request) {
  return request.opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP ||
         request.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
}

}  // namespace compat
