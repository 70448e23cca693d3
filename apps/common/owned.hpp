// Objects and buffers that go before their device does.
#pragma once

#include <rdmadev.h>

#include <memory>
#include <span>
#include <string_view>

namespace app {

// What cannot be destroyed stays until its device closes, which then reports the failure.
struct Destroy {
  void operator()(rdmadev_ah* ah) const { rdmadev_destroy_ah(ah); }
  void operator()(rdmadev_cq* cq) const { rdmadev_destroy_cq(cq); }
  void operator()(rdmadev_mr* mr) const { rdmadev_dereg_mr(mr); }
  void operator()(rdmadev_mw* mw) const { rdmadev_dealloc_mw(mw); }
  void operator()(rdmadev_qp* qp) const { rdmadev_destroy_qp(qp); }
  void operator()(rdmadev_srq* srq) const { rdmadev_destroy_srq(srq); }
  void operator()(rdmadev_xrcd* xrcd) const { rdmadev_dealloc_xrcd(xrcd); }
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

Owned<rdmadev_cq> create_cq(rdmadev_device* device, uint32_t entries);
// It fills in the size.
Owned<rdmadev_qp> create_qp(rdmadev_pd* pd, rdmadev_qp_init_attr attr);

// Fails unless the machine has that much to spare. Linux would grant it, and then kill the program.
void require_memory(uint64_t bytes, std::string_view purpose);

// Zeroed pages.
class Memory {
 public:
  explicit Memory(size_t size);
  Memory(const Memory&) = delete;
  ~Memory();

  // From now on each takes whole reserved hugepages, which a card behind no IOMMU needs.
  static void use_hugepages();

  std::span<std::byte> bytes() const { return bytes_; }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(bytes_.data()); }

 private:
  std::span<std::byte> bytes_;
  size_t mapped_size_;
};

// Registered memory.
class Buffer : public Memory {
 public:
  Buffer(rdmadev_pd* pd, size_t size, uint32_t access);

  rdmadev_mr* mr() const { return mr_.get(); }
  uint32_t rkey() const { return rdmadev_mr_rkey(mr()); }
  rdmadev_sge first(uint32_t length) const { return {address(), length, rdmadev_mr_lkey(mr())}; }

 private:
  Owned<rdmadev_mr> mr_;
};

// Bytes in which a shift by any distance shows.
void fill_with_noise(std::span<std::byte> bytes);

}  // namespace app
