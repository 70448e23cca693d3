// What tells a file or a block device from every other, whatever its path or device number.
//
// Nothing is stored: an extended attribute would be copied with the file, and cannot be put on a
// device, a read-only file or some file systems. Hosts know namespaces by UUIDs that are hashes of
// these texts, so a change to their wording changes every user's UUIDs.
#pragma once

#include <string>

namespace nvmf {

struct Identity {
  enum class Lifetime { permanent, until_reboot, unknown };

  std::string text;  // empty if the lifetime is unknown
  Lifetime lifetime = Lifetime::unknown;
};

Identity identity_of(int descriptor);

}  // namespace nvmf
