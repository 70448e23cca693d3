// A queue pair: its two rings, and its context in the card.
#pragma once

#include "lib/rdmadev/rings/receive_ring.hpp"
#include "pmd/mlx4/driver/adapter.hpp"
#include "pmd/mlx4/driver/send_queue.hpp"
#include "pmd/mlx4/hw/mpt.hpp"

namespace rdmadev::mlx4 {

struct ReceiveFormat {
  using Segment = hw::DataSegment;
  using Link = hw::SrqNextSegment;
  static constexpr Segment end_of_list{0, hw::invalid_lkey, 0};
};

// A type of QP beside those of special_qp. Its requests are whole frames, with no address.
inline constexpr uint32_t raw_ethernet_qp = 0x200;

class QueuePair final : public rdmadev_qp {
 public:
  // The card hears of it only on its way to INIT. The spare CQ stands in for any that it lacks.
  static Result<std::unique_ptr<QueuePair>> create(Adapter& adapter, rdmadev_pd& pd,
                                                   const rdmadev_qp_init_attr& init,
                                                   uint32_t spare_cq = 0);

  explicit QueuePair(Adapter& owner) : rdmadev_qp(owner.device), adapter(owner) {}
  Result<std::unique_ptr<Job>> start_destroy() override;
  Result<std::unique_ptr<Job>> start_modify(const rdmadev_qp_attr& next, uint32_t mask) override;
  Result<> query(rdmadev_qp_attr& current) override;
  uint32_t send_room() const override { return send.room(); }

  bool builds_headers() const { return special_type != 0; }

  SendQueue send;
  ReceiveRing<ReceiveFormat> receive;
  Adapter& adapter;
  uint32_t special_type = 0;  // init then says UD
  uint32_t next_psn = 0;      // where software builds the headers

 private:
  void size_send_queue();
  Result<> allocate_rings();
  Result<> take_number();
  void forget_work();
  void write_identity(View<hw::QpContext> context) const;
  void write_memory(View<hw::QpContext> context) const;
  // These two return the optional parameters that they have set.
  uint32_t write_attributes(View<hw::QpContext> context, const rdmadev_qp_attr& next,
                            uint32_t mask) const;
  uint32_t write_route(View<hw::QpContext> context, const rdmadev_qp_attr& next,
                       uint32_t mask) const;

  uint32_t spare_cq_ = 0;
  DoorbellPages::Lease doorbell_page_;
  Number number_;
  QueueMemory rings_;
  DmaLinePool::Lease record_;
};

// It lives in the WQEs that use it, and the firmware knows nothing of it.
class AddressHandle final : public rdmadev_ah {
 public:
  AddressHandle(Adapter& adapter, const rdmadev_path& to)
      : rdmadev_ah(adapter.device), segment(adapter.port.datagram_segment(to)), path(to) {}

  const hw::DatagramSegment segment;
  const rdmadev_path path;
};

}  // namespace rdmadev::mlx4
