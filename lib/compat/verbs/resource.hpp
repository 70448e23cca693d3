// What a program has made, so that closing a context can destroy what it has left, as the kernel
// does.
#pragma once

#include <infiniband/verbs.h>

#include <initializer_list>
#include <memory>
#include <vector>

#include "lib/compat/mailbox.hpp"

namespace compat {

struct Resource {
  Resource() = default;
  Resource(const Resource&) = delete;
  virtual ~Resource() = default;

  // Gives the object back to the device. After a Failure it is still whole.
  virtual void release() {}

  Unacknowledged held_events;
};

// Those that it uses, null ones apart, cannot go before it does.
void enlist(std::unique_ptr<Resource> resource, ibv_context* owner,
            std::initializer_list<Resource*> uses);
void set_uses(Resource& resource, std::initializer_list<Resource*> uses);
int destroy(Resource& resource);
void destroy_all_of(ibv_context* owner);

template <class T>
T* adopt(std::unique_ptr<T> resource, ibv_context* owner,
         std::initializer_list<Resource*> uses = {}) {
  T* const handle = resource.get();
  enlist(std::move(resource), owner, uses);
  return handle;
}

}  // namespace compat
