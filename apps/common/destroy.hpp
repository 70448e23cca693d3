#pragma once

#include <rdmadev.hpp>

#include "apps/common/failure.hpp"

namespace app {

// Unlike the owner's destructor, it fails if the object cannot be destroyed.
template <class Handle, auto Destroy>
void destroy(rdmadev::Owner<Handle, Destroy>& owner) {
  check(owner ? Destroy(owner.release()) : 0);
}

}  // namespace app
