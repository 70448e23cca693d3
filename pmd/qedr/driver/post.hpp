// The burst functions that post to a QP.
#pragma once

#include "lib/rdmadev/objects.hpp"

namespace rdmadev::qedr {

// A send queue that the firmware does not have has no doorbell.
enum class Ringing : uint8_t { mapped, trapped, never };

SendBurst::Function choose_post_send(Ringing ringing);
ReceiveBurst::Function choose_post_receive(bool mapped_doorbell);

}  // namespace rdmadev::qedr
