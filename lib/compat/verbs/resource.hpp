// What a program has made, so that closing a context can destroy what it has left, as the kernel
// does. Nothing here allocates once a Resource exists, so a full heap cannot strand a device
// object.
#pragma once

#include <array>
#include <list>
#include <memory>

#include "lib/compat/mailbox.hpp"

namespace compat {

struct Resource;
using ResourceList = std::list<Resource*>;

// The objects that one depends on, which cannot go before it does. Unused places are null.
using Uses = std::array<Resource*, 5>;

// When a context is closed, QPs go first, since their requests may name windows and regions. Then
// windows, since a card may refuse to give up a region that has one bound.
enum class ClosingStage : uint8_t { queue_pairs, windows, others };

struct Resource {
  Resource();
  Resource(const Resource&) = delete;
  virtual ~Resource() = default;

  // Gives the object back to the device. After a Failure it is still whole.
  virtual void release() {}
  virtual ClosingStage closing_stage() const { return ClosingStage::others; }

  Origin origin;
  const DeviceNumber device = selected_device();
  Unacknowledged held_events;
  // What the kernel would know it by. Programs see it in the `handle` field.
  uint32_t kernel_handle = 0;
  bool is_in_run_report = false;

  // The rest belongs to resource.cpp.
  ResourceList* owner = nullptr;
  ResourceList unlisted{this};  // holds its node until it has an owner
  ResourceList::iterator node = unlisted.begin();
  Uses uses{};
  uint64_t users = 0;
};

// From now on the list owns the resource.
void enlist(std::unique_ptr<Resource> resource, ResourceList& owner, const Uses& uses);
void set_uses(Resource& resource, const Uses& uses);
// These two throw a Failure.
void destroy(Resource& resource, const Call& call);
void destroy_all_of(ResourceList& owner);

}  // namespace compat
