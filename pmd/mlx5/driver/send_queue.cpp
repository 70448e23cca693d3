#include "pmd/mlx5/driver/send_queue.hpp"

namespace rdmadev::mlx5 {

void SendQueue::note_key_change(PostedKey& key, uint32_t value) {
  key_changes[key_changes_begun++ & (key_changes.size() - 1)] = {&key, key.value, head.request};
  key.value = value;
  ++key.in_flight;
}

void SendQueue::retire_key_changes(bool last_failed) {
  for (; has_key_changes(); ++key_changes_ended) {
    const KeyChange& change = key_changes[key_changes_ended & (key_changes.size() - 1)];
    const auto age = static_cast<uint16_t>(head.request - change.request);
    if (age <= in_flight()) {
      return;
    }
    if (last_failed && age == in_flight() + 1 && !change.undone) {
      undo_key_changes();
    }
    --change.key->in_flight;
  }
}

// After a failure every later request is flushed, so all that are left are undone, newest first.
void SendQueue::undo_key_changes() {
  for (uint16_t index = key_changes_begun; index != key_changes_ended;) {
    KeyChange& change = key_changes[--index & (key_changes.size() - 1)];
    change.key->value = change.value_before;
    change.undone = true;
  }
}

void SendQueue::clear() {
  tail = head;
  retire_key_changes(false);
  head = tail = {};
  next_fence = 0;
}

}  // namespace rdmadev::mlx5
