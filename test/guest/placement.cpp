// placement ADDRESS: makes one of each kind of queue and page list on a card, and prints how it
// rings doorbells and where the kernel has put every page that the card can reach.
#include <fmt/core.h>
#include <linux/vfio.h>
#include <numaif.h>
#include <rdmadev.h>
#include <rte_eal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

namespace {

struct Place {
  int node;
  uint64_t page_size;

  auto operator<=>(const Place&) const = default;
};

std::map<Place, uint64_t> mapped_bytes;

uint64_t page_size_at(uint64_t address) {
  std::ifstream smaps{"/proc/self/smaps"};
  uint64_t start = 0;
  uint64_t end = 0;
  for (std::string line; std::getline(smaps, line);) {
    std::istringstream words{line};
    if (line.find(':') > line.find(' ')) {
      (words >> std::hex >> start).ignore() >> end;
    } else if (line.starts_with("KernelPageSize:") && start <= address && address < end) {
      return std::stoull(line.substr(line.find(' '))) * 1024;
    }
  }
  return 0;
}

void record(const vfio_iommu_type1_dma_map& mapping) {
  constexpr uint64_t small_page = 4096;
  const uint64_t page_size = page_size_at(mapping.vaddr);
  for (uint64_t offset = 0; offset < mapping.size; offset += small_page) {
    auto* page = reinterpret_cast<void*>(mapping.vaddr + offset);
    int node = -1;
    move_pages(0, 1, &page, nullptr, &node, 0);
    mapped_bytes[{node, page_size}] += small_page;
  }
}

void check(int status) {
  if (status != 0) {
    throw std::runtime_error(rdmadev_error());
  }
}

// Each is larger than a hugepage, or nearly, so that it cannot hide in another's.
void make_queues(rdmadev_device* device) {
  rdmadev_pd* pd = nullptr;
  check(rdmadev_alloc_pd(device, &pd));
  rdmadev_cq* cq = nullptr;
  const rdmadev_cq_attr cq_attr{.size = sizeof cq_attr, .cqe = 60'000};
  check(rdmadev_create_cq(device, &cq_attr, &cq));
  rdmadev_qp* qp = nullptr;
  const rdmadev_qp_init_attr qp_attr{.size = sizeof qp_attr,
                                     .qp_type = RDMADEV_QPT_RC,
                                     .send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {8192, 8192, 8, 8}};
  check(rdmadev_create_qp(pd, &qp_attr, &qp));
  rdmadev_srq* srq = nullptr;
  const rdmadev_srq_attr srq_attr{.size = sizeof srq_attr, .max_wr = 16'000, .max_sge = 7};
  check(rdmadev_create_srq(pd, &srq_attr, &srq));
  rdmadev_info info{.size = sizeof info};
  check(rdmadev_query(device, &info));
  for (int i = 0; i < 32; ++i) {
    rdmadev_mr* region = nullptr;
    check(rdmadev_alloc_mr(pd, std::min(8192U, info.max_fast_reg_pages), &region));
  }
}

}  // namespace

// Stands before the C library's, to see the mappings that the driver makes.
extern "C" int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const auto result = static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
  if (request == VFIO_IOMMU_MAP_DMA && result == 0) {
    record(*static_cast<const vfio_iommu_type1_dma_map*>(argument));
  }
  return result;
}

int main(int argc, char** argv) try {
  std::array<std::string, 3> words{"--no-pci", "--in-memory", "--no-telemetry"};
  std::array eal{argv[0], words[0].data(), words[1].data(), words[2].data()};
  if (argc != 2 || rte_eal_init(eal.size(), eal.data()) < 0) {
    return 2;
  }
  rdmadev_device* device = nullptr;
  check(rdmadev_open(argv[1], &device));
  rdmadev_info info{.size = sizeof info};
  check(rdmadev_query(device, &info));
  make_queues(device);
  fmt::print("doorbell {}\n", info.doorbell == RDMADEV_DOORBELL_MMIO ? "mmio" : "trapped");
  for (const auto& [place, bytes] : mapped_bytes) {
    fmt::print("node {}: {} MiB in pages of {} KiB\n", place.node, bytes >> 20,
               place.page_size >> 10);
  }
  check(rdmadev_close(device));
  return rte_eal_cleanup();
} catch (const std::exception& error) {
  std::fprintf(stderr, "placement: %s\n", error.what());
  return 1;
}
