// The driver's own QP for UMRs: the WQEs that change a memory key, which no firmware command does.
#pragma once

#include "lib/rdmadev/device.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/umr.hpp"

namespace rdmadev::mlx5 {

struct Adapter;
class CompletionQueue;
class ProtectionDomain;
class QueuePair;

struct KeyChange {
  uint32_t key;
  uint8_t checks = 0;  // of hw::umr_flag
  uint64_t fields;     // of hw::mkey_mask: those to take from the context
  Record<hw::Mkc> context;
  std::span<const Iova> pages;  // the key's new list, or empty to keep it
};

class UmrQueue {
 public:
  // The most pages that one WQE brings. A longer list takes several.
  static constexpr size_t max_pages = 1024;

  explicit UmrQueue(Adapter& adapter);
  ~UmrQueue();

  // Makes what is still missing.
  Result<> open();
  bool is_open() const;
  Result<> close();

  // These two need open() first. No user's QP is in this protection domain.
  uint32_t domain() const;
  // Waits until the change has taken effect. If the card refuses it or is silent, nobody knows what
  // the key reaches, so the device is stopped.
  Result<> run(const KeyChange& change);

 private:
  void post(const KeyChange& change, size_t first_page, uint32_t list_key);

  Adapter& adapter_;
  DmaBuffer list_;
  std::unique_ptr<ProtectionDomain> pd_;
  std::unique_ptr<CompletionQueue> cq_;
  std::unique_ptr<QueuePair> qp_;
};

}  // namespace rdmadev::mlx5
