// What rdmadev-run and its hook in the dynamic loader agree on.
#pragma once

#include <cstddef>

namespace compat {

inline constexpr const char* loader_hook_file = "libloader-hook.so";

// With any LD_AUDIT library, glibc sizes the static thread-local storage before it loads the
// program's libraries, so theirs must fit into the spare room that this tunable sets.
inline constexpr const char* spare_tls_tunable = "glibc.rtld.optional_static_tls=";
// Enough for DPDK and jemalloc together.
inline constexpr size_t usual_spare_tls = 8192;

}  // namespace compat
