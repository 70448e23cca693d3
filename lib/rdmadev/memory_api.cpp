// Protection domains, regions and windows.
#include <cstdlib>
#include <numeric>

#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/memory_rules.hpp"

namespace rdmadev {
namespace {

// As Linux's ib_access_writable(): a window may grant writing that its region does not.
DmaAccess dma_access_for(uint32_t access) {
  return (access & (RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND)) != 0
             ? DmaAccess::read_write
             : DmaAccess::read;
}

Result<Registration> check_and_pin(rdmadev_pd& pd, void* address, size_t length, uint32_t access,
                                   std::optional<uint64_t> iova = {}) {
  const auto own_address = reinterpret_cast<uintptr_t>(address);
  if (iova && ((*iova ^ own_address) % dma_page_size != 0 || *iova + (length - 1) < *iova)) {
    return fail(
        EINVAL,
        "iova {:#x} must have the offset in a 4 KiB page that {} has, and the region must not wrap",
        *iova, address);
  }
  if (const char* fault = region_access_fault(access)) {
    return fail(EINVAL, "{}", fault);
  }
  const std::span bytes{static_cast<std::byte*>(address), length};
  return Registration{&pd, RDMADEV_TRY(pd.device.memory().pin(bytes, dma_access_for(access))),
                      access, iova.value_or(own_address)};
}

// As on Linux, a region that keeps its range keeps its pages, unless they must become writable.
Result<Registration> keep_or_repin(const rdmadev_mr& region, rdmadev_pd& pd, uint32_t access) {
  if (region_access_fault(access) == nullptr && dma_access_for(access) <= region.memory.access()) {
    return Registration{&pd, region.memory, access, region.address};
  }
  const std::span<std::byte> bytes = region.memory.bytes();
  return check_and_pin(pd, bytes.data(), bytes.size(), access, region.address);
}

Result<rdmadev_op*> begin_registration(Registration registration, rdmadev_mr** mr) {
  rdmadev_pd* const pd = registration.pd;
  Device& device = pd->device;
  auto started = RDMADEV_TRY(device.hca().start_register(std::move(registration)));
  rdmadev_mr* region = device.adopt(std::move(started.object), {pd});
  return device.begin(std::move(started.job), [=](bool succeeded) {
    if (succeeded) {
      *mr = region;
    } else {
      region->device.discard(*region);
    }
  });
}

int start_register(std::string_view function, rdmadev_pd* pd, void* address, size_t length,
                   uint32_t access, rdmadev_mr** mr, rdmadev_op** op,
                   std::optional<uint64_t> iova = {}) {
  return api_call(function, {pd, mr, op}, [&]() -> Result<> {
    const auto lock = pd->device.lock();
    Registration registration = RDMADEV_TRY(check_and_pin(*pd, address, length, access, iova));
    *op = RDMADEV_TRY(begin_registration(std::move(registration), mr));
    return {};
  });
}

// Reports the error, and gives -EBUSY, while a posted request names the region or window.
template <class T>
int check_not_posted(std::string_view function, const T* object) {
  if (object != nullptr && object->key.in_flight != 0) {
    return report_error(function, {EBUSY, "a posted request names it: poll that completion first"});
  }
  return 0;
}

template <class T>
int destroy_keyed(std::string_view function, T* object) {
  const int status = check_not_posted(function, object);
  return status != 0 ? status : destroy_object(function, object);
}

template <class T>
int destroy_keyed_async(std::string_view function, T* object, rdmadev_op** op) {
  const int status = check_not_posted(function, object);
  return status != 0 ? status : destroy_object_async(function, object, op);
}

// Sattolo's shuffle, which always gives a single cycle.
void shuffle_key_bytes(std::array<uint8_t, 256>& next) {
  std::array<uint16_t, 256> random;
  arc4random_buf(random.data(), sizeof random);
  std::iota(next.begin(), next.end(), 0);
  for (size_t last = next.size() - 1; last > 0; --last) {
    std::swap(next[last], next[random[last] % last]);
  }
}

int refusal(int code, const char* reason) {
  refuse(code, reason);
  return -code;
}

// Adds the bytes from this offset in the pinned region, and returns how many fitted.
uint64_t map_range(ScatterMapper& mapper, rdmadev_mr& region, const RunList& pinned,
                   uint64_t offset, uint64_t length) {
  uint64_t done = 0;
  while (done < length) {
    DmaRun piece = pinned.run_at(offset + done);
    piece.length = std::min(piece.length, length - done);
    const uint64_t taken =
        mapper.add(piece, [&](uint64_t index, Iova page) { region.set_page(index, page); });
    done += taken;
    if (taken < piece.length) {
      break;
    }
  }
  return done;
}

constexpr const char* list_is_in_use =
    "map: a posted request may still read the list: poll its completion";

}  // namespace

Result<rdmadev_op*> begin_register(rdmadev_pd& pd, std::span<std::byte> memory, uint32_t access,
                                   rdmadev_mr** mr) {
  return begin_registration(RDMADEV_TRY(check_and_pin(pd, memory.data(), memory.size(), access)),
                            mr);
}

}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_alloc_pd(rdmadev_device* dev, rdmadev_pd** pd) {
  return api_call(__func__, {dev, pd}, [&]() -> Result<> {
    const auto lock = dev->lock();
    *pd = dev->adopt(RDMADEV_TRY(dev->hca().alloc_pd()));
    return {};
  });
}

int rdmadev_dealloc_pd(rdmadev_pd* pd) { return destroy_object(__func__, pd); }

int rdmadev_dealloc_pd_async(rdmadev_pd* pd, rdmadev_op** op) {
  return destroy_object_async(__func__, pd, op);
}

int rdmadev_reg_mr(rdmadev_pd* pd, void* addr, size_t length, uint32_t access, rdmadev_mr** mr) {
  rdmadev_op* op = nullptr;
  const int started = start_register(__func__, pd, addr, length, access, mr, &op);
  return wait_for(__func__, started, op);
}

int rdmadev_reg_mr_async(rdmadev_pd* pd, void* addr, size_t length, uint32_t access,
                         rdmadev_mr** mr, rdmadev_op** op) {
  return start_register(__func__, pd, addr, length, access, mr, op);
}

int rdmadev_reg_mr_iova(rdmadev_pd* pd, void* addr, size_t length, uint64_t iova, uint32_t access,
                        rdmadev_mr** mr) {
  rdmadev_op* op = nullptr;
  const int started = start_register(__func__, pd, addr, length, access, mr, &op, iova);
  return wait_for(__func__, started, op);
}

int rdmadev_rereg_mr(rdmadev_mr* mr, rdmadev_pd* pd, void* addr, size_t length, uint32_t access) {
  return api_call(__func__, {mr, pd}, [&]() -> Result<> {
    RDMADEV_TRY(check_same_device(mr->device, {pd}));
    if (mr->is_fast()) {
      return fail(EINVAL, "a fast-registration region is registered by RDMADEV_WR_REG_MR");
    }
    const auto lock = mr->device.lock();
    RDMADEV_TRY(mr->reregister(RDMADEV_TRY(addr == nullptr && length == 0
                                               ? keep_or_repin(*mr, *pd, access)
                                               : check_and_pin(*pd, addr, length, access))));
    mr->device.set_uses(*mr, {pd});
    return {};
  });
}

int rdmadev_dereg_mr(rdmadev_mr* mr) { return destroy_keyed(__func__, mr); }

int rdmadev_dereg_mr_async(rdmadev_mr* mr, rdmadev_op** op) {
  return destroy_keyed_async(__func__, mr, op);
}

uint32_t rdmadev_mr_lkey(const rdmadev_mr* mr) { return mr->key.value; }
uint32_t rdmadev_mr_rkey(const rdmadev_mr* mr) { return mr->key.value; }

int rdmadev_alloc_mr(rdmadev_pd* pd, uint32_t max_pages, rdmadev_mr** mr) {
  return api_call(__func__, {pd, mr}, [&]() -> Result<> {
    Device& device = pd->device;
    RDMADEV_TRY(require(device, RDMADEV_CAP_FAST_REG, "fast registration"));
    RDMADEV_TRY(check_range("max_pages", max_pages, 1, device.info().max_fast_reg_pages));
    const auto lock = device.lock();
    *mr = device.adopt(RDMADEV_TRY(device.hca().alloc_mr(*pd, max_pages)), {pd});
    return {};
  });
}

int rdmadev_map_mr_sg(rdmadev_mr* mr, const rdmadev_mr* pinned, const iovec* sg, size_t count,
                      rdmadev_sg_position* position, uint64_t* length) {
  if (mr->is_indirect) {
    return refusal(EINVAL, "map: an indirect region is filled by rdmadev_map_mr_ranges()");
  }
  if (!mr->is_fast() || pinned->is_fast() || &mr->device != &pinned->device) {
    return refusal(EINVAL,
                   "map: it needs a fast-registration and an ordinary region of one device");
  }
  if (mr->key.in_flight != 0) {
    return refusal(EBUSY, list_is_in_use);
  }
  mr->pages = 0;
  ScatterMapper mapper{page_4k, mr->max_pages};
  const auto base = reinterpret_cast<uintptr_t>(pinned->memory.bytes().data());
  rdmadev_sg_position at = *position;
  for (; at.element < count; at = {at.element + 1, 0}) {
    const iovec& element = sg[at.element];
    const uint64_t start = reinterpret_cast<uintptr_t>(element.iov_base) - base;
    if (at.offset > element.iov_len) {
      return refusal(EINVAL, "map: the position is past the end of its element");
    }
    const uint64_t rest = element.iov_len - at.offset;
    if (rest != 0 && (start > pinned->length || element.iov_len > pinned->length - start)) {
      return refusal(EINVAL, "map: an element is not inside the pinned region");
    }
    if (mapper.length() == 0) {
      mr->address = base + start + at.offset;
    }
    const uint64_t taken = map_range(mapper, *mr, pinned->memory.view(), start + at.offset, rest);
    if (taken < rest) {
      at.offset += taken;
      break;
    }
  }
  if (mapper.length() == 0) {
    return refusal(EINVAL, "map: the scatter list has no bytes left");
  }
  mr->pages = mapper.pages();
  mr->pinned_key = pinned->key.value;
  mr->pages_writable = (pinned->access & RDMADEV_ACCESS_LOCAL_WRITE) != 0;
  *length = mr->length = mapper.length();
  *position = at;
  return 0;
}

int rdmadev_alloc_indirect_mr(rdmadev_pd* pd, uint32_t max_ranges, rdmadev_mr** mr) {
  return api_call(__func__, {pd, mr}, [&]() -> Result<> {
    Device& device = pd->device;
    RDMADEV_TRY(require(device, RDMADEV_CAP_INDIRECT_MR, "indirect regions"));
    RDMADEV_TRY(check_range("max_ranges", max_ranges, 1, device.info().max_mr_ranges));
    const auto lock = device.lock();
    *mr = device.adopt(RDMADEV_TRY(device.hca().alloc_indirect_mr(*pd, max_ranges)), {pd});
    return {};
  });
}

int rdmadev_map_mr_ranges(rdmadev_mr* mr, const rdmadev_sge* ranges, size_t count,
                          uint64_t* length) {
  constexpr uint32_t longest_range = 1U << 31;
  if (!mr->is_indirect) {
    return refusal(EINVAL, "map: it needs a region from rdmadev_alloc_indirect_mr()");
  }
  if (mr->key.in_flight != 0) {
    return refusal(EBUSY, list_is_in_use);
  }
  mr->pages = 0;
  uint32_t stored = 0;
  uint64_t total = 0;
  for (const rdmadev_sge& range : std::span{ranges, count}) {
    if (range.length == 0) {
      continue;
    }
    if (range.length > longest_range) {
      return refusal(EINVAL, "map: a range is longer than 2 GiB");
    }
    if (stored == mr->max_pages) {
      return refusal(EINVAL, "map: there are more ranges than the region's max_ranges");
    }
    if (stored == 0) {
      mr->address = range.addr;
    }
    mr->set_range(stored++, range);
    total += range.length;
  }
  if (stored == 0) {
    return refusal(EINVAL, "map: the ranges hold no byte");
  }
  mr->pages = stored;
  mr->pages_writable = true;  // the device checks each range's own key
  *length = mr->length = total;
  return 0;
}

int rdmadev_alloc_mw(rdmadev_pd* pd, uint32_t type, rdmadev_mw** mw) {
  return api_call(__func__, {pd, mw}, [&]() -> Result<> {
    Device& device = pd->device;
    RDMADEV_TRY(check_range("the type", type, RDMADEV_MW_TYPE_1, RDMADEV_MW_TYPE_2));
    RDMADEV_TRY(require(device,
                        type == RDMADEV_MW_TYPE_1 ? RDMADEV_CAP_MW_TYPE_1 : RDMADEV_CAP_MW_TYPE_2,
                        "memory windows of this type"));
    const auto lock = device.lock();
    *mw = device.adopt(RDMADEV_TRY(device.hca().alloc_mw(*pd, static_cast<rdmadev_mw_type>(type))),
                       {pd});
    shuffle_key_bytes((*mw)->next_key_byte);
    return {};
  });
}

int rdmadev_dealloc_mw(rdmadev_mw* mw) { return destroy_keyed(__func__, mw); }

int rdmadev_dealloc_mw_async(rdmadev_mw* mw, rdmadev_op** op) {
  return destroy_keyed_async(__func__, mw, op);
}

uint32_t rdmadev_mw_rkey(const rdmadev_mw* mw) { return mw->key.value; }
