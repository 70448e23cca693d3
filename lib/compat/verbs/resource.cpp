#include "lib/compat/verbs/resource.hpp"

#include <unordered_map>
#include <utility>

namespace compat {
namespace {

struct Registry {
  struct Entry {
    std::unique_ptr<Resource> resource;
    ibv_context* owner = nullptr;  // null once that has been closed
    std::vector<Resource*> uses;
    uint64_t users = 0;
  };

  void set_uses(Resource& resource, std::initializer_list<Resource*> uses) {
    std::vector<Resource*>& list = entries.at(&resource).uses;
    for (Resource* used : list) {
      --entries.at(used).users;
    }
    list = uses;
    std::erase(list, nullptr);
    for (Resource* used : list) {
      ++entries.at(used).users;
    }
  }

  void erase(Resource& resource) {
    const std::lock_guard lock{mutex};
    set_uses(resource, {});
    entries.erase(&resource);
  }

  // A garbage collector may still destroy it, so the handle stays valid, as libibverbs' does.
  void orphan(Resource& resource) {
    const std::lock_guard lock{mutex};
    set_uses(resource, {});
    entries.at(&resource).owner = nullptr;
  }

  std::vector<Resource*> unused_of(ibv_context* owner) {
    const std::lock_guard lock{mutex};
    std::vector<Resource*> unused;
    for (const auto& [resource, entry] : entries) {
      if (entry.owner == owner && entry.users == 0) {
        unused.push_back(resource);
      }
    }
    return unused;
  }

  std::mutex mutex;
  std::unordered_map<Resource*, Entry> entries;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void enlist(std::unique_ptr<Resource> resource, ibv_context* owner,
            std::initializer_list<Resource*> uses) {
  const std::lock_guard lock{registry().mutex};
  Resource& added = *resource;
  registry().entries[&added] = {std::move(resource), owner};
  registry().set_uses(added, uses);
}

void set_uses(Resource& resource, std::initializer_list<Resource*> uses) {
  const std::lock_guard lock{registry().mutex};
  registry().set_uses(resource, uses);
}

int destroy(Resource& resource) {
  return errno_of_cleanup([&] {
    std::unique_lock lock{registry().mutex};
    const auto found = registry().entries.find(&resource);
    require(found != registry().entries.end(), EINVAL, "it has been destroyed already");
    require(found->second.users == 0, EBUSY, "other objects still use it: destroy those first");
    const bool is_orphan = found->second.owner == nullptr;
    lock.unlock();
    if (!is_orphan) {
      resource.release();
      resource.held_events.await_none();
    }
    registry().erase(resource);
  });
}

// A region may have to wait for a QP or a window, which only the device knows of.
void destroy_all_of(ibv_context* owner) {
  for (bool advanced = true; std::exchange(advanced, false);) {
    for (Resource* resource : registry().unused_of(owner)) {
      if (errno_of([&] { resource->release(); }) == 0) {
        registry().orphan(*resource);
        advanced = true;
      }
    }
  }
}

}  // namespace compat
