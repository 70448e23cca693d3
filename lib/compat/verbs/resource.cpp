#include "lib/compat/verbs/resource.hpp"

#include <utility>

#include "lib/compat/verbs/reporting.hpp"

namespace compat {
namespace {

struct Registry {
  void set_uses(Resource& resource, const Uses& uses) {
    for (Resource* used : std::exchange(resource.uses, uses)) {
      if (used != nullptr) {
        --used->users;
      }
    }
    for (Resource* used : uses) {
      if (used != nullptr) {
        ++used->users;
      }
    }
  }

  void move(Resource& resource, ResourceList& to) {
    to.splice(to.begin(), resource.owner != nullptr ? *resource.owner : resource.unlisted,
              resource.node);
    resource.owner = &to;
  }

  std::mutex mutex;  // guards every list, and each resource's uses and users
  uint32_t next_handle = 0;
  // What closed contexts have left. A garbage collector may still destroy these, so their handles
  // stay valid, as libibverbs' do.
  ResourceList orphans;
};

Registry& registry() { return process_wide<Registry>(); }

// Releases the unused resources of one stage, newest first. Says whether there were any.
bool release_unused(ResourceList& owner, ClosingStage stage) {
  bool released = false;
  std::unique_lock lock{registry().mutex};
  for (auto next = owner.begin(); next != owner.end();) {
    Resource& resource = **next++;
    if (resource.users == 0 && resource.closing_stage() == stage) {
      lock.unlock();
      resource.release();
      lock.lock();
      registry().set_uses(resource, {});
      registry().move(resource, registry().orphans);
      released = true;
    }
  }
  return released;
}

}  // namespace

// The registry is made now, while a full heap can still be reported.
Resource::Resource() { registry(); }

void enlist(std::unique_ptr<Resource> resource, ResourceList& owner, const Uses& uses) {
  const std::lock_guard lock{registry().mutex};
  reporting::count_object(*resource, true);
  resource->kernel_handle = registry().next_handle++;
  registry().set_uses(*resource, uses);
  registry().move(*resource.release(), owner);
}

void set_uses(Resource& resource, const Uses& uses) {
  const std::lock_guard lock{registry().mutex};
  registry().set_uses(resource, uses);
}

void destroy(Resource& resource, const Call& call) {
  select_device(resource.device);
  std::unique_lock lock{registry().mutex};
  require(resource.users == 0, EBUSY, "other objects still use it: destroy those first");
  if (resource.owner != &registry().orphans) {
    lock.unlock();
    resource.release();
    resource.held_events.await_none(call);
    lock.lock();
  }
  registry().set_uses(resource, {});
  resource.owner->erase(resource.node);
  lock.unlock();
  reporting::count_object(resource, false);
  delete &resource;
}

void destroy_all_of(ResourceList& owner) {
  release_unused(owner, ClosingStage::queue_pairs);
  release_unused(owner, ClosingStage::windows);
  // An object is newer than those that it uses, except for a region that has changed its domain.
  // So this takes two rounds at most.
  while (release_unused(owner, ClosingStage::others)) {
  }
  require(owner.empty(), EBUSY, "another context's objects still use this one's");
}

}  // namespace compat
