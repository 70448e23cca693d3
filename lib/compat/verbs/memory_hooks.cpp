// free() reaches munmap() without the dynamic linker, so defining that name would not do. Instead
// each function's first instruction is overwritten with a jump.
//
// UCX, libfabric and Open MPI overwrite the same functions, before or after we do. Theirs stay,
// since all three end in syscall(), which only we divert.
#include "lib/compat/verbs/memory_hooks.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <span>

#include "lib/base/host_page.hpp"
#include "lib/compat/verbs/machine_code.hpp"

// The C library's record of the heap's end, which sbrk() reads.
extern "C" void* __curbrk;

namespace compat {

long SystemCall::make() const { return machine::system_call(number, arguments); }

namespace {

using Word = unsigned long;

long as_the_c_library_returns(long result) {
  constexpr long largest_errno = 4095;
  if (result < 0 && result >= -largest_errno) {
    errno = static_cast<int>(-result);
    return -1;
  }
  return result;
}

template <long number>
long our_function(Word a, Word b, Word c, Word d, Word e, Word f) {
  return as_the_c_library_returns(on_memory_call({number, {a, b, c, d, e, f}}));
}

// The fifth argument is there only with MREMAP_FIXED or MREMAP_DONTUNMAP.
long our_mremap(Word start, Word length, Word new_length, unsigned flags, Word place) {
  const bool has_place = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0;
  return our_function<SYS_mremap>(start, length, new_length, flags, has_place ? place : 0, 0);
}

long our_mmap(Word start, Word length, unsigned protection, unsigned flags, int file, Word offset) {
  return our_function<SYS_mmap>(start, length, protection, flags, file, offset);
}

long our_mprotect(Word start, Word length, unsigned protection) {
  return our_function<SYS_mprotect>(start, length, protection, 0, 0, 0);
}

long our_pkey_mprotect(Word start, Word length, unsigned protection, int key) {
  return key == -1 ? our_mprotect(start, length, protection)
                   : our_function<SYS_pkey_mprotect>(start, length, protection, key, 0, 0);
}

int our_brk(Word end) {
  const Word new_end = on_memory_call({SYS_brk, {end}});
  __curbrk = reinterpret_cast<void*>(new_end);
  return static_cast<int>(as_the_c_library_returns(new_end < end ? -ENOMEM : 0));
}

long our_syscall(long number, Word a, Word b, Word c, Word d, Word e, Word f) {
  const SystemCall call{number, {a, b, c, d, e, f}};
  switch (number) {
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_madvise:
    case SYS_brk:
    case SYS_shmat:
    case SYS_shmdt:
    case SYS_truncate:
    case SYS_ftruncate:
    case SYS_fallocate:
      return as_the_c_library_returns(on_memory_call(call));
    default:
      return as_the_c_library_returns(call.make());
  }
}

struct Hook {
  template <class Function>
  Hook(void* c_library, const char* name, Function* ours)
      : entry(static_cast<uint8_t*>(dlsym(c_library, name))),
        replacement(reinterpret_cast<uintptr_t>(ours)) {}

  uint8_t* entry;
  uintptr_t replacement;
};

using machine::FarJump;

// By us, or by another monitor. A breakpoint counts too: its debugger will put the old instruction
// back, which would break a jump written over it.
bool is_diverted(const uint8_t* code) { return machine::opens_with_jump_or_breakpoint(code); }

// In a page near the C library. Half of the reach is left for that library's own length.
const FarJump* make_far_jumps(std::span<const Hook> hooks) {
  constexpr intptr_t reach = machine::near_jump_reach / 2;
  constexpr intptr_t stride = reach / 64;
  const size_t size = rdmadev::host_page().bytes();
  const auto centre = static_cast<intptr_t>(
      rdmadev::host_page().round_down(reinterpret_cast<uintptr_t>(hooks[0].entry)));
  for (intptr_t distance = -reach; distance <= reach; distance += stride) {
    void* const page = mmap(reinterpret_cast<void*>(centre + distance), size,
                            PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
      break;
    }
    if (std::abs(reinterpret_cast<intptr_t>(page) - centre) <= reach) {
      auto* const jumps = static_cast<FarJump*>(page);
      std::ranges::transform(hooks, jumps,
                             [](const Hook& hook) { return FarJump{.target = hook.replacement}; });
      machine::publish_code(jumps, hooks.size() * sizeof(FarJump));
      return mprotect(page, size, PROT_READ | PROT_EXEC) == 0 ? jumps : nullptr;
    }
    munmap(page, size);
  }
  return nullptr;
}

bool divert(uint8_t* entry, const FarJump* target) {
  const uintptr_t page = rdmadev::host_page().round_down(reinterpret_cast<uintptr_t>(entry));
  const auto protect = [&](Word rights) {
    return SystemCall{SYS_mprotect, {page, rdmadev::host_page().bytes(), rights}}.make() == 0;
  };
  if (!protect(PROT_READ | PROT_WRITE | PROT_EXEC)) {
    return false;
  }
  machine::write_near_jump(entry, target);
  machine::publish_code(entry, sizeof(uint64_t));
  return protect(PROT_READ | PROT_EXEC);
}

}  // namespace

bool hook_memory_calls() {
  static void* const c_library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  static const std::array hooks{Hook{c_library, "syscall", our_syscall},
                                Hook{c_library, "mmap", our_mmap},
                                Hook{c_library, "munmap", our_function<SYS_munmap>},
                                Hook{c_library, "mremap", our_mremap},
                                Hook{c_library, "mprotect", our_mprotect},
                                Hook{c_library, "pkey_mprotect", our_pkey_mprotect},
#ifndef __SANITIZE_THREAD__  // an ending thread calls it once instrumented code can no longer run
                                Hook{c_library, "madvise", our_function<SYS_madvise>},
#endif
                                Hook{c_library, "brk", our_brk},
                                Hook{c_library, "shmat", our_function<SYS_shmat>},
                                Hook{c_library, "shmdt", our_function<SYS_shmdt>},
                                Hook{c_library, "truncate", our_function<SYS_truncate>},
                                Hook{c_library, "ftruncate", our_function<SYS_ftruncate>},
                                Hook{c_library, "fallocate", our_function<SYS_fallocate>}};
  static const FarJump* const far_jumps = make_far_jumps(hooks);
  if (std::ranges::all_of(hooks, is_diverted, &Hook::entry)) {
    return true;
  }
  static std::mutex patching;
  const std::lock_guard lock{patching};
  for (size_t index = 0; index < hooks.size(); ++index) {
    if (!is_diverted(hooks[index].entry) &&
        (far_jumps == nullptr || !divert(hooks[index].entry, &far_jumps[index]))) {
      return false;
    }
  }
  return true;
}

}  // namespace compat
