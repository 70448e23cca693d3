#include "lib/rdmadev/management.hpp"

namespace rdmadev {

Management::Lock::Lock(Management& owner) : owner_(owner) {
  ++owner_.waiters_;
  owner_.mutex_.lock();
  --owner_.waiters_;
  ++owner_.holds_;
}

Management::Lock::~Lock() {
  --owner_.holds_;
  owner_.mutex_.unlock();
}

Result<> Management::adopt(std::unique_ptr<Task> task) {
  tasks_.reserve(tasks_.size() + 1);
  if (tasks_.empty()) {
    service_ = RDMADEV_TRY(Service::start([this] { return step(); }));
    driven_by_callers_ = !service_;
  }
  tasks_.push_back(std::move(task));
  return {};
}

bool Management::step() {
  if (waiters_.load(std::memory_order_relaxed) != 0) {
    return false;
  }
  const std::unique_lock taken{mutex_, std::try_to_lock};
  if (!taken || holds_ != 0) {
    return false;
  }
  const Lock held = lock();
  const Time now = Clock::now();
  bool worked = false;
  // A step may add a task.
  for (size_t index = 0; index < tasks_.size(); ++index) {  // NOLINT(modernize-loop-convert)
    try {
      worked |= tasks_[index]->step(now);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): see Task::step()
    }
  }
  if (worked && on_work_) {
    on_work_();
  }
  return worked;
}

void Management::stop() {
  service_.reset();
  const Lock held = lock();
  driven_by_callers_ = false;
  while (!tasks_.empty()) {
    const std::unique_ptr<Task> last = std::move(tasks_.back());
    tasks_.pop_back();
  }
}

}  // namespace rdmadev
