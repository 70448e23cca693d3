// The send and receive queues of raw Ethernet.
#pragma once

#include "lib/emu/card/offloads.hpp"
#include "pmd/mlx5/emu/hca.hpp"
#include "pmd/mlx5/emu/verbs/verbs.hpp"
#include "pmd/mlx5/hw/cqe.hpp"
#include "pmd/mlx5/hw/ethernet.hpp"

namespace rdmadev::mlx5::emu {

using namespace rdmadev::emu::offloads;

struct TransportDomain : Object {
  using Object::Object;
};

struct Tis : Object {
  Tis(uint32_t number, Use<TransportDomain> own_domain)
      : Object(number), domain(std::move(own_domain)) {}

  Use<TransportDomain> domain;
};

// What an SQ's and an RQ's contexts have in common.
struct RawQueueParts {
  // Checks the context and takes up what it names.
  static Outcome<RawQueueParts> create(Hca& hca, Verbs& verbs, ConstView<hw::Wq> wq, uint32_t cqn,
                                       std::span<const std::byte> page_list);

  rdmadev::emu::Dma* dma;
  Mkeys* keys;
  Use<Cq> cq;
  Use<ProtectionDomain> pd;
  QueueMemory memory;
  Iova doorbell_record;
  unsigned log_stride;
  uint32_t user_index = 0;
  bool needs_inline_header = true;
  bool flushes = false;
};

class RawQueue : public Object {
 public:
  RawQueue(uint32_t number, RawQueueParts parts) : Object(number), parts_(std::move(parts)) {}

  Outcome<> change_state(hw::SqcState from, hw::SqcState to);

 protected:
  // How many entries the doorbell record announces beyond those consumed.
  uint16_t posted(size_t record_offset) const;
  uint64_t offset_of(uint32_t counter) const;
  uint32_t pd() const { return parts_.pd ? parts_.pd->number() : 0; }
  // Completes the entry at the head, and stops the queue.
  void fail(hw::CqeOpcode opcode, hw::CqeSyndrome syndrome);

  RawQueueParts parts_;
  hw::SqcState state_ = hw::SqcState::rst;
  uint16_t consumed_ = 0;
};

class RawSendQueue : public RawQueue {
 public:
  static constexpr unsigned log_max_packet = 18;

  RawSendQueue(uint32_t number, RawQueueParts parts, Use<Uar> uar, Use<Tis> tis)
      : RawQueue(number, std::move(parts)), uar_(std::move(uar)), tis_(std::move(tis)) {}

  uint32_t uar() const { return uar_->number(); }
  const Tis* tis() const { return tis_.get(); }

  // Runs one WQE, and gives its frames. Empty if none is posted.
  std::optional<reserve::Vector<Frame>> run_next();

 private:
  using Frames = tl::expected<reserve::Vector<Frame>, hw::CqeSyndrome>;

  bool read_wqe(reserve::Vector<std::byte>& wqe);
  Frames execute(std::span<const std::byte> wqe) const;
  tl::expected<Frame, hw::CqeSyndrome> gather(std::span<const std::byte> segments) const;

  Use<Uar> uar_;
  Use<Tis> tis_;
};

struct ReceivedFrame {
  std::span<const std::byte> bytes;
  FrameHeaders headers;
  // Null for a frame from the wire.
  const TransportDomain* sender = nullptr;
  uint32_t flow_tag = 0;
  uint32_t hash = 0;
  uint8_t hash_type = 0;
};

class RawReceiveQueue : public RawQueue {
 public:
  RawReceiveQueue(uint32_t number, RawQueueParts parts, Use<QueueCounter> counter, bool keep_tags)
      : RawQueue(number, std::move(parts)), counter_(std::move(counter)), keeps_tags_(keep_tags) {}

  void keep_vlan_tags(bool keep) { keeps_tags_ = keep; }
  void receive(const ReceivedFrame& frame);
  void flush();

 private:
  std::optional<hw::CqeSyndrome> scatter(std::span<const std::byte> bytes);

  Use<QueueCounter> counter_;
  bool keeps_tags_;
};

}  // namespace rdmadev::mlx5::emu
