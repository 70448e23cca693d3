#include "lib/rdmadev/rings/key_changes.hpp"

namespace rdmadev {

void KeyChanges::note(PostedKey& key, uint32_t value, uint16_t request) {
  at(begun_++) = {&key, key.value, request};
  key.value = value;
  ++key.in_flight;
}

void KeyChanges::retire(uint16_t tail, uint16_t head, bool last_failed) {
  const uint16_t in_flight = head - tail;
  for (; !empty(); ++ended_) {
    const Change& change = at(ended_);
    const auto age = static_cast<uint16_t>(head - change.request);
    if (age <= in_flight) {
      return;
    }
    if (last_failed && age == in_flight + 1 && !change.undone) {
      undo_all();
    }
    --change.key->in_flight;
  }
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
