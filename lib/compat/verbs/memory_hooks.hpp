// Diverts the C library's calls that change the address space, as UCX and libfabric do.
#pragma once

#include <array>

namespace compat {

struct SystemCall {
  long number;
  std::array<unsigned long, 6> arguments;

  // Goes straight to the kernel. A failure is a negative errno.
  long make() const;
};

// Takes each mmap, munmap, mremap, mprotect, madvise, brk, shmat and shmdt, and must make it. It
// runs inside malloc() too. The memory monitor defines it.
long on_memory_call(const SystemCall& call);

// It may be called again, to divert a function that another monitor has given back. False if the
// system does not let a process change its own code.
bool hook_memory_calls();

}  // namespace compat
