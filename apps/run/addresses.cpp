#include "apps/run/addresses.hpp"

#include <sys/stat.h>

#include <cstring>

#include "apps/common/failure.hpp"
#include "lib/compat/fabric_sockets.hpp"

namespace run {
namespace {

namespace sockets = compat::fabric_sockets;

// Each fabric has its own part of 127.128.0.0/9, so that their members can bind the same ports.
std::string stand_in_for(const Place& place) {
  struct stat folder{};
  stat(std::filesystem::path{place.fabric}.c_str(), &folder);
  return fmt::format("127.{}.{}.{}", 128 + folder.st_ino / 256 % 128, folder.st_ino % 256,
                     place.number + 1);
}

// To a list whose parts are separated by colons. A run inside a run has the part already.
void append_once(const char* variable, const std::string& part) {
  const char* const others = std::getenv(variable);
  if (others == nullptr || *others == '\0') {
    setenv(variable, part.c_str(), 1);
  } else if (std::strstr(others, part.c_str()) == nullptr) {
    setenv(variable, fmt::format("{}:{}", others, part).c_str(), 1);
  }
}

}  // namespace

void serve_addresses(const Place& place, const std::filesystem::path& libraries) {
  const std::string library = libraries / sockets::file;
  // A space would end the path. The folder is on LD_LIBRARY_PATH too.
  append_once("LD_PRELOAD", library.find(' ') == std::string::npos ? library : sockets::file);
  append_once("ASAN_OPTIONS", sockets::sanitizer_option);
  setenv(sockets::variable, stand_in_for(place).c_str(), 1);
}

}  // namespace run
