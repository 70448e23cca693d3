// A stream of management messages, which RMPP cuts into MADs on QP1.
#include <rte_byteorder.h>
#include <rte_cycles.h>

#include <rdmadev.hpp>

#include "apps/traffic/bandwidth.hpp"

namespace traffic {
namespace {

constexpr uint8_t vendor_class = 0x30;
// Its first byte marks it as locally administered, so it is no vendor's.
constexpr uint32_t local_oui = 0x027264;
constexpr uint64_t most_bytes_in_flight = 1 << 20;

struct VendorHeader {
  uint8_t base_version = 1;
  uint8_t mgmt_class = vendor_class;
  uint8_t class_version = 1;
  uint8_t method = 0;
  std::array<rte_be32_t, 2> unused{};
  rte_be32_t message = 0;  // the sender's half of the transaction ID
  std::array<rte_be32_t, 5> attribute_and_rmpp{};
  rte_be32_t oui = rte_cpu_to_be_32(local_oui);
};
static_assert(sizeof(VendorHeader) == 40);

class MadSide : public Side, private Link {
 public:
  explicit MadSide(const Setting& setting) : Side(setting) {
    rdmadev_mad_limits limits = app::query(rdmadev_mad_set_limits, device_->handle());
    limits.max_transfer = std::max<uint64_t>(limits.max_transfer, workload_.size);
    limits.max_reassembly = std::max(limits.max_reassembly, 4 * limits.max_transfer);
    check(rdmadev_mad_set_limits(device_->handle(), &limits));
    rdmadev_mad_agent_attr attr{.flags = RDMADEV_MAD_AGENT_RMPP,
                                .oui = local_oui,
                                .mgmt_class = vendor_class,
                                .class_version = 1};
    if (!is_client_) {
      attr.method_mask[workload_.mad_method / 64] = uint64_t{1} << workload_.mad_method % 64;
    }
    agent_ = rdmadev::mad_register(device_->handle(), attr);
  }

 protected:
  std::span<const rdmadev_mad_event> poll() {
    return {events_.data(), rdmadev_mad_poll(agent_.get(), events_.data(), events_.size())};
  }

  rdmadev::MadAgent agent_;
  rdmadev_mad_address peer_{};

 private:
  Link& link() override { return *this; }

  Address address() const override {
    const rdmadev_path own = device_->path();
    return {.gid = std::to_array(own.dgid.raw), .mac = std::to_array(own.dmac), .lid = own.dlid};
  }

  void connect(const Address& peer) override {
    peer_.path = path_to(peer, *device_, workload_.tos);
  }

  std::array<rdmadev_mad_event, 32> events_{};
};

class MadSender final : public MadSide {
 public:
  using MadSide::MadSide;

  void step() override {
    // One at a time, so that the copying of many does not hold up the first.
    if (started_ < goal_ && started_ - finished_ < window_) {
      send();
    }
    for (const rdmadev_mad_event& event : poll()) {
      if (event.status != 0) {
        fail("an RMPP transfer failed: {} (RMPP status {})", std::strerror(-event.status),
             event.rmpp_status);
      }
      times_.add(rte_rdtsc() - event.wr_id);
      ++finished_;
    }
  }

 private:
  void send() {
    if (workload_.verify) {
      fill(data_, own_pattern(0, static_cast<uint32_t>(started_)));
    }
    VendorHeader header{.method = workload_.mad_method, .message = rte_cpu_to_be_32(started_++)};
    const std::array<iovec, 2> pieces{{{&header, sizeof header}, {data_.data(), data_.size()}}};
    const rdmadev_mad_send_attr attr{.size = sizeof attr,
                                     .flags = RDMADEV_MAD_SEND_RMPP,
                                     .wr_id = rte_rdtsc(),
                                     .to = peer_,
                                     .iov = pieces.data(),
                                     .iov_count = pieces.size(),
                                     .retries = workload_.timeout_s / rmpp_ack_timeout_s};
    check(rdmadev_mad_send(agent_.get(), &attr));
  }

  const uint64_t window_ =
      std::clamp<uint64_t>(most_bytes_in_flight / std::max(workload_.size, 1U), 1, workload_.depth);
  std::vector<std::byte> data_{workload_.size};
};

class MadReceiver final : public MadSide {
 public:
  using MadSide::MadSide;

  void step() override {
    for (const rdmadev_mad_event& event : poll()) {
      const rdmadev::MadMessage message{event.message};
      if (const size_t size = rdmadev_mad_length(message.get()) - sizeof(VendorHeader);
          size != workload_.size) {
        fail("a message has {} bytes, not {}", size, workload_.size);
      }
      if (workload_.verify) {
        verify_in_place(message.get());
      }
      ++finished_;
    }
  }

 private:
  void verify_in_place(const rdmadev_mad_message* message) {
    constexpr size_t pieces_between_steps = 4096;
    VendorHeader header;
    rdmadev_mad_read(message, 0, &header, sizeof header);
    const uint32_t number = rte_be_to_cpu_32(header.message);
    const Pattern pattern = peer_pattern(0, number);
    for (size_t offset = 0, length = 0, pieces = 0; offset < workload_.size; offset += length) {
      const auto* piece = static_cast<const std::byte*>(
          rdmadev_mad_piece(message, sizeof header + offset, &length));
      if (const auto wrong = pattern.from(offset).first_mismatch({piece, length})) {
        fail("verification failed: byte {} of message {} is wrong", offset + *wrong, number);
      }
      if (++pieces % pieces_between_steps == 0) {
        rdmadev_progress(device_->handle());
      }
    }
    ++checked_;
  }
};

}  // namespace

std::unique_ptr<Side> rmpp_bandwidth(const Setting& setting) {
  return side_for_role<MadSender, MadReceiver>(setting);
}

}  // namespace traffic
