// The receiving end of one RMPP transfer: where each segment goes, and what to acknowledge.
#pragma once

#include "lib/mad/rmpp.hpp"

namespace rdmadev::mad {

struct Limits {
  Duration transfer_timeout = std::chrono::seconds{40};
  uint64_t max_transfer = uint64_t{256} << 20;
  uint64_t max_reassembly = uint64_t{1} << 30;
};

class RmppReceiver {
 public:
  enum class Verdict : uint8_t { kept, duplicate, ignored };
  using Outcome = tl::expected<Verdict, RmppStatus>;

  // The message's segments are empty, and say where they are counted.
  explicit RmppReceiver(std::unique_ptr<Message> message) : message_(std::move(message)) {}

  // Segment 1 comes first. The buffer is the receiver's if it is kept.
  Outcome take(Header mad, std::byte* buffer, const Limits& limits);

  bool complete() const { return in_order_ == count_ && last_payload_.has_value(); }
  uint32_t in_order() const { return in_order_; }
  const Message& message() const { return *message_; }
  std::unique_ptr<Message> finish() { return std::move(message_); }

  // After a burst: how many times to send ack(), which is 0 if none is due.
  unsigned acks_due(Time now);
  // Opens the window to `window` segments past those in order, or past the highest.
  MadBytes ack(uint32_t window);
  // From now on the window counts from the highest segment. Linux mends a gap only after 2 s, but
  // then resends its whole window, so the wider that is, the fewer such waits.
  void look_past_gaps() { looks_past_gaps_ = true; }

 private:
  std::optional<RmppStatus> take_length(Header mad, const Limits& limits);
  bool make_room(uint32_t segments, const Limits& limits);
  uint32_t window_base() const;
  // Of a transfer whose last segment has this payload.
  uint64_t data_size(uint32_t segments, uint32_t last_payload) const;

  std::unique_ptr<Message> message_;
  uint32_t declared_ = 0;  // the first segment's payload length; 0 if the sender does not know it
  uint32_t count_ = 0;     // 0 until it is known
  std::optional<uint32_t> last_payload_;
  uint32_t in_order_ = 0;
  uint32_t acked_ = 0;
  uint32_t acked_base_ = 0;  // where the last ACK's window started
  uint32_t window_last_ = 1;
  unsigned repeats_ = 0;  // of the last ACK
  Time repeat_time_;
  bool saw_duplicate_ = false;
  bool looks_past_gaps_ = false;
};

}  // namespace rdmadev::mad
