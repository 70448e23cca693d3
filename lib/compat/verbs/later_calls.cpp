// What rdma-core has added to libibverbs since Debian 12's headers, up to its release 65. Each
// function gets its public name from an asm label, so that this compiles with any of the headers.
#include <unistd.h>

#include <memory>

#include "lib/compat/call.hpp"
#include "lib/compat/link_rate.hpp"
#include "lib/compat/name_table.hpp"
#include "lib/compat/verbs/objects.hpp"
#include "lib/compat/verbs/query.hpp"

namespace compat {

// struct ibv_buf, which is opaque.
struct Buffer {
  ibv_pd* pd;
  size_t size;
  std::unique_ptr<void, decltype(&std::free)> memory;
};

// struct ibv_mr_init_attr
struct RegionRequest {
  enum Given : uint8_t { has_iova = 1 << 0, has_address = 1 << 1, has_buffer = 1 << 5 };

  size_t length;
  int access;
  uint64_t given;
  uint64_t iova;
  void* address;
  int dmabuf;
  uint64_t dmabuf_offset;
  void* dma_handle;
  Buffer* buffer;
};

ibv_mr* reg_mr_ex(ibv_pd* pd, const RegionRequest* request) asm("ibv_reg_mr_ex");
ibv_mr* reg_mr_ex(ibv_pd* pd, const RegionRequest* request) {
  using enum RegionRequest::Given;
  const auto start = reinterpret_cast<uintptr_t>(request->address);
  const auto check_request = [&] {
    require((request->given & ~uint64_t{has_iova | has_address | has_buffer}) == 0, EOPNOTSUPP,
            "there is no dma-buf, and no DMA handle");
    require((request->given & has_address) != 0, EINVAL, "the region needs an address");
    if ((request->given & has_buffer) != 0) {
      const Buffer& buffer = *request->buffer;
      const size_t offset = start - reinterpret_cast<uintptr_t>(buffer.memory.get());
      require(buffer.pd == pd && offset <= buffer.size && request->length <= buffer.size - offset,
              EINVAL, "the region must lie in the buffer, and have its PD");
    }
  };
  if (errno_of(check_request, {"ibv_reg_mr_ex"}) != 0) {
    return nullptr;
  }
  return ibv_reg_mr_iova2(pd, request->address, request->length,
                          (request->given & has_iova) != 0 ? request->iova : start,
                          request->access);
}

void* alloc_buf(ibv_pd* pd, size_t size, Buffer** buffer) asm("ibv_alloc_buf");
void* alloc_buf(ibv_pd* pd, size_t size, Buffer** buffer) {
  const auto allocate = [&] {
    void* memory = nullptr;
    require(size != 0, EINVAL, "the size is 0");
    require(posix_memalign(&memory, getpagesize(), size) == 0, ENOMEM, "there is no memory");
    Buffer made{pd, size, {std::memset(memory, 0, size), std::free}};
    *buffer = new Buffer{std::move(made)};
    return memory;
  };
  return result_or_null(allocate, {"ibv_alloc_buf"});
}

void free_buf(Buffer* buffer) asm("ibv_free_buf");
void free_buf(Buffer* buffer) { delete buffer; }

ibv_mr* reg_buf_mr(ibv_pd*, Buffer*, void*, size_t, int) asm("ibv_reg_buf_mr");
ibv_mr* reg_buf_mr(ibv_pd* pd, Buffer* buffer, void* address, size_t length, int access) {
  const RegionRequest request{.length = length,
                              .access = access,
                              .given = RegionRequest::has_address | RegionRequest::has_buffer,
                              .address = address,
                              .buffer = buffer};
  return reg_mr_ex(pd, &request);
}

// In units of 100 Mb/s.
int query_port_speed(ibv_context*, uint32_t, uint64_t*) asm("ibv_query_port_speed");
int query_port_speed(ibv_context* context, uint32_t port_number, uint64_t* speed) {
  const auto query = [&] {
    require_own(context);
    const ibv_port_attr port = describe_port(port_number);
    *speed = port.state != IBV_PORT_DOWN ? link_rate_of(port).tenths_of_gbps : 0;
  };
  return errno_of(query, {"ibv_query_port_speed"});
}

// exports.py gives it its private name.
extern "C" const char* name_of_opcode(int opcode) {
  return name_in({{IBV_WR_RDMA_WRITE, "rdma-write"},
                  {IBV_WR_RDMA_WRITE_WITH_IMM, "rdma-write-with-imm"},
                  {IBV_WR_SEND, "send"},
                  {IBV_WR_SEND_WITH_IMM, "send-with-imm"},
                  {IBV_WR_RDMA_READ, "rdma-read"},
                  {IBV_WR_ATOMIC_CMP_AND_SWP, "atomic-cmp-and-swp"},
                  {IBV_WR_ATOMIC_FETCH_AND_ADD, "atomic-fetch-and-add"},
                  {IBV_WR_LOCAL_INV, "local-inv"},
                  {IBV_WR_BIND_MW, "bind-mw"},
                  {IBV_WR_SEND_WITH_INV, "send-with-inv"}},
                 opcode);
}

}  // namespace compat
