// The requests that are rare: fast registration, invalidation, and those that are wrong.
#include "pmd/qedr/driver/memory_keys.hpp"
#include "pmd/qedr/driver/sender.hpp"

namespace rdmadev::qedr {
namespace {

void add_registration(SendQueue& queue, const rdmadev_send_wr& request, hw::WqeHeader& header) {
  using hw::FastMrElement;
  auto& region = static_cast<MemoryRegion&>(*request.wr.reg.mr);
  const auto allows = [&](uint32_t right) { return (request.wr.reg.access & right) != 0; };
  Record<FastMrElement> element;
  element.view()
      .set(FastMrElement::local_read, true)
      .set(FastMrElement::local_write, allows(RDMADEV_ACCESS_LOCAL_WRITE))
      .set(FastMrElement::remote_read, allows(RDMADEV_ACCESS_REMOTE_READ))
      .set(FastMrElement::remote_write, allows(RDMADEV_ACCESS_REMOTE_WRITE))
      .set(FastMrElement::enable_atomic, allows(RDMADEV_ACCESS_REMOTE_ATOMIC))
      .set(FastMrElement::length_lo, region.length)
      .set(FastMrElement::length_hi, region.length >> 32)
      .set(FastMrElement::pbl_addr, region.lend_list(request.new_rkey));
  queue.cursor.ring.add(element);
  ++header.wqe_size;
  header.imm_data = region.address;
  header.length = region.address >> 32;
  region.access = request.wr.reg.access;
  queue.key_changes.note(region.key, request.new_rkey, queue.cursor.head);
}

}  // namespace

bool Sender::write_rare(Qp& qp, const rdmadev_send_wr& request) {
  const RequestForm form = form_of<qp_type>(request.opcode);
  if (!may_post(qp, request, form, max_message_bytes)) {
    return false;
  }
  SendQueue& queue = qp.send;
  const SendView view{request};
  const Recipe& recipe = recipes[kind_of(request.opcode, request.send_flags)];
  if (form != RequestForm::key_change) {
    // An atomic of an odd length is for the card to fail.
    return write(qp, queue.cursor, recipe, view) ||
           refused(EINVAL, "post: the message is longer than the device's max_msg_sz");
  }
  std::byte* const first = queue.cursor.ring.reserve();
  hw::WqeHeader header{
      .l_key = request.new_rkey, .req_type = recipe.type, .flags = recipe.flags, .wqe_size = 1};
  if (request.opcode == RDMADEV_WR_REG_MR) {
    add_registration(queue, request, header);
  } else {
    // Earlier requests may still need the key, if only to be sent again.
    header.flags |= hw::wqe_flag::inv_fence;
  }
  queue.close(queue.cursor, first, header, request.wr_id, recipe.wc_opcode);
  return true;
}

}  // namespace rdmadev::qedr
