// Transfers to and from regions whose memory the program may have given up.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <span>

#include "lib/base/host_page.hpp"
#include "lib/compat/environment.hpp"
#include "test/compat/rig.hpp"

namespace compat_test {

class MemoryRig : public Rig {
 protected:
  static inline const size_t page = rdmadev::host_page().bytes();

  // A card behind VFIO pins a region's pages, so no access to them may fail.
  static bool card_pins() {
    const char* const spec = std::getenv(compat::environment::device);
    return spec != nullptr && !std::string_view{spec}.starts_with("emu_");
  }

  static uint8_t* map(size_t size, void* place = nullptr, int flags = MAP_PRIVATE | MAP_ANONYMOUS,
                      int file = -1) {
    void* const start = mmap(place, size, PROT_READ | PROT_WRITE,
                             flags | (place != nullptr ? MAP_FIXED : 0), file, 0);
    return static_cast<uint8_t*>(made(start == MAP_FAILED ? nullptr : start));
  }

  static bool holds_only(uint8_t value, const uint8_t* start, size_t size) {
    return std::ranges::count(std::span{start, size}, value) == static_cast<ptrdiff_t>(size);
  }

  // Between the start of the rig's own memory and a place in the region. It says whether the
  // request succeeded, and leaves the QPs ready for the next one.
  bool access_remotely(ibv_wr_opcode opcode, const ibv_mr* region, size_t offset, uint32_t length) {
    ibv_send_wr request{.opcode = opcode};
    const uint64_t place = reinterpret_cast<uintptr_t>(region->addr) + offset;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.wr.atomic = {.remote_addr = place, .compare_add = 1, .rkey = region->rkey};
    } else {
      request.wr.rdma = {place, region->rkey};
    }
    return run(request, {address(0), length, mr->lkey});
  }

  // The same, with the region at the requester's end.
  bool access_locally(ibv_wr_opcode opcode, const ibv_mr* region, size_t offset, uint32_t length) {
    ibv_send_wr request{.opcode = opcode};
    request.wr.rdma = {address(0), mr->rkey};
    return run(request, element_in(region, offset, length));
  }

  bool receive_into(const ibv_mr* region, size_t offset, uint32_t length) {
    ibv_sge element = element_in(region, offset, length);
    ibv_recv_wr request{.sg_list = &element, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    done(ibv_post_recv(b, &request, &bad));
    done(try_post(a, IBV_WR_SEND, length));
    const bool received = next_completion(cq_b).status == IBV_WC_SUCCESS;
    EXPECT_EQ(has_succeeded(), received);
    return received;
  }

 private:
  static ibv_sge element_in(const ibv_mr* region, size_t offset, uint32_t length) {
    return {reinterpret_cast<uintptr_t>(region->addr) + offset, length, region->lkey};
  }

  bool run(ibv_send_wr& request, ibv_sge element) {
    request.sg_list = &element;
    request.num_sge = 1;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad = nullptr;
    done(ibv_post_send(a, &request, &bad));
    return has_succeeded();
  }

  bool has_succeeded() {
    if (next_completion(cq_a).status == IBV_WC_SUCCESS) {
      return true;
    }
    done(ibv_destroy_qp(a));
    done(ibv_destroy_qp(b));
    a = make_qp(cq_a, cq_a);
    b = make_qp(cq_b, cq_b);
    join(a, b->qp_num);
    join(b, a->qp_num);
    return false;
  }
};

}  // namespace compat_test
