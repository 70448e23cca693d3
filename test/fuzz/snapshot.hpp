// Takes this thread's heap blocks and anonymous mappings back to an earlier state. So every input
// can start from the same running card, and none sees what another has done. It does not cover
// static variables or open files.
#pragma once

#include <functional>

namespace fuzz::snapshot {

// Once in a process. What `build` allocates and leaves becomes the snapshot.
void take(const std::function<void()>& build);

// Afterwards the snapshot is as it was, and whatever `use` has allocated is gone.
void run_and_roll_back(const std::function<void()>& use);

}  // namespace fuzz::snapshot
