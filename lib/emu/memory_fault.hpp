// An emulated card in this process cannot pin pages, so its access to a user's memory may fault:
// for example when the file behind a region has been truncated. The drop-in libibverbs turns that
// signal into an exception, which costs nothing until it is thrown.
#pragma once

namespace rdmadev::emu {

struct MemoryFault {};

// False if the access has faulted. It must touch the user's memory only inside functions that the
// compiler cannot prove not to throw: those called through a pointer, or marked RDMADEV_MAY_FAULT.
template <class Access>
[[nodiscard]] bool survives(const Access& access) {
  try {
    access();
    return true;
  } catch (const MemoryFault&) {
    return false;
  }
}

}  // namespace rdmadev::emu

// The linker may replace a weak function, so the compiler assumes nothing about its body.
#define RDMADEV_MAY_FAULT gnu::weak, gnu::noinline
