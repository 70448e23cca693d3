// Deciding at start-up whether a ConnectX takes WQEs by BlueFlame: written to the card itself,
// through a write-combined mapping, which saves the card the DMA read that a doorbell causes.
#pragma once

#include <functional>

#include "lib/rdmadev/device.hpp"

namespace rdmadev {

struct BlueFlameArea {
  unsigned bar;
  uint64_t start;      // the registers lie between here and the BAR's end
  uint32_t wqe_bytes;  // the most that one takes; 0 if the card has none
};

// Maps the area write-combined, and keeps it so if `prove` succeeds. It says in `info` what came of
// that, and returns whether BlueFlame is in use.
bool start_blueflame(Device& device, BlueFlameArea area, rdmadev_info& info,
                     const std::function<Result<>()>& prove);

// Owns an object that a driver creates for the test, and destroys it in the firmware afterwards.
template <class T>
class OwnObject {
 public:
  explicit OwnObject(std::unique_ptr<T> object) : object_(std::move(object)) {}
  OwnObject(const OwnObject&) = delete;
  ~OwnObject() { object_->device.abandon(*object_); }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_.get(); }

 private:
  std::unique_ptr<T> object_;
};

// Which copies of a NOP ask for a completion. The value is its wr_id.
enum class TestNop : uint8_t { signalled, signalled_only_by_blueflame };
inline constexpr uint32_t most_test_nops = 256;

// A mapping may be uncached although it was asked to combine, as under some hypervisors. The card
// then fetches each WQE from the ring, so only the last NOP completes. Linux's mlx5_ib_test_wc() is
// the same test. The QP is in RTS, has room for most_test_nops, and is alone on its CQ.
Result<> prove_write_combining(rdmadev_cq& cq, const std::function<void(TestNop)>& post);

}  // namespace rdmadev
