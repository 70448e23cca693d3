#include "lib/rdmadev/rings/key_changes.hpp"

namespace rdmadev {

void KeyChanges::retire(uint16_t tail, uint16_t head, bool last_failed) {
  if (last_failed) {
    retire_successes(tail - 1, head);
    if (!empty() && is_done(at(ended_), tail, head) && !at(ended_).undone) {
      undo_all();
    }
  }
  retire_successes(tail, head);
}

// After a failure every later request is flushed, so all that are left are undone, newest first.
void KeyChanges::undo_all() {
  for (uint16_t counter = begun_; counter != ended_;) {
    Change& change = at(--counter);
    change.key->value = change.value_before;
    change.undone = true;
  }
}

}  // namespace rdmadev
