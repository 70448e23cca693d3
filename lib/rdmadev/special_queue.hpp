// One of the QPs behind a MAD channel, with a header of its own for each request in flight.
#pragma once

#include "lib/rdmadev/device.hpp"
#include "lib/rdmadev/mad_port.hpp"

namespace rdmadev {

// Its functions take the device's lock when they need it.
class SpecialQueue {
 public:
  static constexpr uint32_t send_depth = 128;
  static constexpr uint32_t grh_size = 40;
  static constexpr uint32_t buffer_size = grh_size + RDMADEV_MAD_SIZE;

  struct Shape {
    uint32_t type;  // of special_qp
    uint16_t pkey_index;
    uint32_t receive_depth;
    rdmadev_cq* send_cq;
    rdmadev_cq* receive_cq;
  };

  static Result<std::unique_ptr<SpecialQueue>> create(rdmadev_pd& pd, const Shape& shape);
  SpecialQueue(rdmadev_pd& pd, const Shape& shape) : pd_(pd), shape_(shape) {}
  SpecialQueue(const SpecialQueue&) = delete;
  ~SpecialQueue();

  uint32_t number() const { return qp_->number; }

  size_t buffers_wanted() const { return broken_ ? 0 : shape_.receive_depth - posted_; }
  void supply(std::span<const MadBuffer> buffers);
  // False if it is not that of the oldest receive, as a card that misbehaves may report.
  bool complete_receive(const rdmadev_wc& completion);

  // The channel has taken `serial` MADs before these. Returns how many there was room for.
  Result<size_t> send(const rdmadev_mad_address& to, std::span<const OutgoingMad> mads,
                      uint64_t serial);
  void complete_send(const rdmadev_wc& completion);
  // The serial of the oldest MAD that the device may still read.
  std::optional<uint64_t> oldest_in_flight() const;

  // After an error, brings the QP back to RTS once it has flushed.
  void recover();

 private:
  Result<> move_to(uint32_t state, uint32_t mask);
  Result<> bring_up();
  Result<> aim(const rdmadev_path& path);

  rdmadev_pd& pd_;
  Shape shape_;
  // Not in the device's list of objects, so that the application gets no events for them.
  std::unique_ptr<rdmadev_qp> qp_;
  std::unique_ptr<rdmadev_ah> ah_;
  rdmadev_path ah_path_{};
  DmaBuffer headers_;
  rdmadev_mr* header_region_ = nullptr;

  bool broken_ = false;
  uint32_t posted_ = 0;
  std::vector<uint64_t> posted_ids_ = std::vector<uint64_t>(shape_.receive_depth);  // a ring
  size_t oldest_posted_ = 0;
  uint64_t sent_ = 0;
  uint64_t completed_ = 0;
  std::array<uint64_t, send_depth> serials_{};
};

// The failure of a public function, as a Result.
inline Result<> result_of(int status) {
  return status == 0 ? Result<>{} : fail(-status, "{}", rdmadev_error());
}

}  // namespace rdmadev
