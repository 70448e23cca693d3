// The sending end of one RMPP transfer: which segment goes next, and when to give up.
#pragma once

#include "lib/mad/rmpp.hpp"

namespace rdmadev::mad {

class RmppSender {
 public:
  // The segments hold data_size bytes, and then zeros.
  RmppSender(std::unique_ptr<Segments> segments, size_t data_size, uint8_t mgmt_class);

  // Starts the clocks. Each ACK may take `ack_timeout`, and that again for each retry.
  void start(uint32_t window_last, Duration ack_timeout, uint32_t retries, Time now);

  bool complete() const { return acked_ == count_; }
  bool has_work() const { return missing_ || next_ <= std::min(window_last_, count_); }
  // Fills in what may be sent now, each with its own copy of the header, and returns how many.
  size_t prepare(const MadBytes& header, std::span<std::array<std::byte, 64>> headers,
                 std::span<OutgoingMad> mads) const;
  // The channel took the first of those, and has now taken `total`. Returns how many were resends.
  size_t sent(size_t count, uint64_t total, Time now);

  // False if the ACK names a segment that was never sent.
  [[nodiscard]] bool acknowledge(uint32_t segment, uint32_t window_last, Time now);

  Time deadline() const { return std::min(resend_time_, give_up_time_); }
  // At the deadline. False when the retries are spent.
  [[nodiscard]] bool resend(Time now);

 private:
  void learn_pace(Time now);

  std::unique_ptr<Segments> segments_;
  uint32_t count_;
  uint32_t header_size_;
  uint32_t padding_;

  uint32_t acked_ = 0;
  uint32_t next_ = 1;
  uint32_t highest_sent_ = 0;
  uint32_t window_last_ = 1;
  bool missing_ = false;   // the first that is not acknowledged goes out of turn
  bool repaired_ = false;  // and has done so since the last progress

  Duration ack_timeout_{};
  Duration patience_{};
  Duration pace_{};  // the usual wait for progress
  Duration resend_delay_{};
  bool timed_out_ = false;  // since the last progress
  Time progress_time_;
  Time resend_time_ = never;
  Time give_up_time_ = never;
};

}  // namespace rdmadev::mad
