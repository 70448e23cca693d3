// An LD_AUDIT library (see rtld-audit(7)) that makes the dynamic loader take our three libraries
// from this library's folder. LD_LIBRARY_PATH alone loses to a program's RPATH, and LD_PRELOAD
// would load them into every shell, and ahead of AddressSanitizer's runtime, which then refuses to
// start. It runs in every process under rdmadev-run, so it uses nothing but the C library.
#include "lib/compat/loader_hook.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr std::array replaced{"libibverbs.so.1", "librdmacm.so.1", "libibumad.so.3"};

char** arguments = nullptr;
bool program_has_started = false;
size_t libraries_tls = 0;

// glibc passes main()'s arguments to constructors.
[[gnu::constructor]] void keep_arguments(int /*count*/, char** words) { arguments = words; }

// With or without the version, since programs that call dlopen() use both.
bool names(const char* wanted, const char* library) {
  const size_t length = std::strlen(wanted);
  return std::strcmp(wanted, library) == 0 || (library + length == std::strrchr(library, '.') &&
                                               std::strncmp(wanted, library, length) == 0);
}

char* path_beside_this_library(const char* file) {
  static std::array<char, PATH_MAX> path;
  Dl_info own{};
  dladdr(&path, &own);
  const auto folder_length = static_cast<int>(std::strrchr(own.dli_fname, '/') - own.dli_fname);
  std::snprintf(path.data(), path.size(), "%.*s/%s", folder_length, own.dli_fname, file);
  return path.data();
}

size_t tls_of(link_map* library) {
  const ElfW(Phdr)* segments = nullptr;
  const int count = dlinfo(library, RTLD_DI_PHDR, static_cast<void*>(&segments));
  for (int index = 0; index < count; ++index) {
    if (segments[index].p_type == PT_TLS) {
      return segments[index].p_memsz + segments[index].p_align;
    }
  }
  return 0;
}

const char* tunables() {
  const char* const text = std::getenv("GLIBC_TUNABLES");
  return text != nullptr ? text : "";
}

// The last setting counts.
size_t spare_tls() {
  constexpr size_t glibc_default = 512;
  size_t bytes = glibc_default;
  for (const char* at = tunables(); (at = std::strstr(at, compat::spare_tls_tunable)) != nullptr;) {
    at += std::strlen(compat::spare_tls_tunable);
    bytes = std::strtoul(at, nullptr, 0);
  }
  return bytes;
}

// GCC's ThreadSanitizer, for one, has 768 KiB. None of the program's code has run yet.
void restart_with_spare_tls(size_t bytes) {
  std::array<char, PATH_MAX> program{};
  char* setting = nullptr;
  if (readlink("/proc/self/exe", program.data(), program.size() - 1) > 0 &&
      asprintf(&setting, "%s:%s%zu", tunables(), compat::spare_tls_tunable, bytes) > 0 &&
      setenv("GLIBC_TUNABLES", setting, 1) == 0) {
    execv(program.data(), arguments);
  }
}

// With any LD_AUDIT library, Valgrind watches that library's copy of the C library: it reports
// errors that are none, and misses the program's. So its launcher must not pass the variable on.
void keep_out_of_valgrind() {
  const char* const program = basename(arguments[0] != nullptr ? arguments[0] : "");
  if (std::strcmp(program, "valgrind") == 0 || std::strcmp(program, "valgrind.bin") == 0) {
    unsetenv("LD_AUDIT");
  }
}

}  // namespace

// link.h declares these, with parameter names that are reserved.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
unsigned la_version(unsigned /*loaders*/) {
  keep_out_of_valgrind();
  return LAV_CURRENT;
}

char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned flag) {
  for (const char* library : replaced) {
    if (flag == LA_SER_ORIG && names(name, library)) {
      return path_beside_this_library(library);
    }
  }
  return const_cast<char*>(name);
}

unsigned la_objopen(link_map* library, Lmid_t /*namespace_id*/, uintptr_t* /*cookie*/) {
  const bool is_the_program = *library->l_name == '\0';
  // There is no interpreter when the loader itself was started, as by ldd.
  if (!program_has_started && !is_the_program && getauxval(AT_BASE) != 0) {
    libraries_tls += tls_of(library);
    if (libraries_tls > spare_tls()) {
      restart_with_spare_tls(libraries_tls + compat::usual_spare_tls);
    }
  }
  return 0;
}

// This comes before the constructors, which may call dlopen().
void la_activity(uintptr_t* /*cookie*/, unsigned flag) {
  program_has_started = program_has_started || flag == LA_ACT_CONSISTENT;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
