#include "pmd/mlx4/driver/post.hpp"

#include "pmd/mlx4/driver/sender.hpp"

namespace rdmadev::mlx4 {
namespace {

uint32_t remote_permissions(uint32_t access) {
  return ((access & RDMADEV_ACCESS_REMOTE_READ) != 0 ? hw::permission::remote_read : 0) |
         ((access & RDMADEV_ACCESS_REMOTE_WRITE) != 0 ? hw::permission::remote_write : 0) |
         ((access & RDMADEV_ACCESS_REMOTE_ATOMIC) != 0 ? hw::permission::atomic : 0);
}

}  // namespace

void write_key_change(QueuePair& qp, const rdmadev_send_wr& request) {
  SendQueue& queue = qp.send;
  std::byte* const segment = queue.cursor.wqe + sizeof(hw::ControlSegment);
  if (request.opcode == RDMADEV_WR_REG_MR) {
    auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
    region.access = request.wr.reg.access;
    const uint32_t local =
        hw::permission::local_read |
        ((region.access & RDMADEV_ACCESS_LOCAL_WRITE) != 0 ? hw::permission::local_write : 0);
    store(segment, hw::FastRegisterSegment{.flags = local | remote_permissions(region.access),
                                           .mem_key = request.new_rkey,
                                           .buf_list = to_underlying(region.list_address()),
                                           .start_addr = region.address,
                                           .reg_len = region.length,
                                           .page_size = page_4k.shift});
    queue.key_changes.note(region.key, request.new_rkey, queue.cursor.head);
  } else if (request.opcode == RDMADEV_WR_BIND_MW) {
    const rdmadev_bind& bind = request.wr.bind;
    store(segment,
          hw::BindSegment{
              .flags1 = remote_permissions(bind.access),
              .flags2 = (bind.mw->type == RDMADEV_MW_TYPE_2 ? hw::bind_type_2 : 0) |
                        ((bind.access & RDMADEV_ACCESS_ZERO_BASED) != 0 ? hw::bind_zero_based : 0),
              .new_rkey = request.new_rkey,
              .lkey = bind.mr != nullptr ? bind.mr->key.value : 0,
              .addr = bind.addr,
              .length = bind.length});
    if (!card_checks(qp)) {
      queue.key_changes.note(bind.mw->key, request.new_rkey, queue.cursor.head);
    }
  } else {
    store(segment, hw::LocalInvalidateSegment{.mem_key = request.invalidate_rkey});
  }
}

void choose_post_functions(QueuePair& qp) {
  qp.pmd_post_send = qp.builds_headers() ? post_special : choose_post_send<Sender>(qp.init.qp_type);
  qp.pmd_post_recv = post_to_own_queue<QueuePair>;
}

}  // namespace rdmadev::mlx4
