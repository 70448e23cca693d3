// Completions as sentences.
#include <fmt/format.h>
#include <rdmadev_counters.h>

#include <array>

#include "lib/base/result.hpp"

namespace rdmadev {
namespace {

const char* likely_cause(uint32_t status) {
  switch (status) {
    case RDMADEV_WC_LOC_LEN_ERR:
      return "The message is longer than the receive that took it, than the port's limit or, for a "
             "datagram, than the MTU. A UD receive needs 40 bytes more than the data";
    case RDMADEV_WC_LOC_QP_OP_ERR:
      return "The device found the request malformed, or of a kind that this QP does not serve";
    case RDMADEV_WC_LOC_PROT_ERR:
      return "A buffer lies outside its lkey's region, or that region is gone, belongs to another "
             "domain, or lacks LOCAL_WRITE";
    case RDMADEV_WC_WR_FLUSH_ERR:
      return "The QP was in the error state, so this request never ran. The cause is in an earlier "
             "completion or event";
    case RDMADEV_WC_MW_BIND_ERR:
      return "The key was not in the state that the request needs (invalidate before registering "
             "again), or the window's range or rights exceed its region's";
    case RDMADEV_WC_BAD_RESP_ERR:
      return "The peer's answer does not fit the request. Check that both QPs have the same path "
             "MTU";
    case RDMADEV_WC_LOC_ACCESS_ERR:
      return "The peer's WRITE with immediate data named memory here that its rkey does not allow";
    case RDMADEV_WC_REM_INV_REQ_ERR:
      return "The peer refused the request: its QP lacks that access flag, its receive is too "
             "short, an atomic is not aligned to 8 bytes, max_rd_atomic exceeds its "
             "max_dest_rd_atomic, or the path MTUs differ";
    case RDMADEV_WC_REM_ACCESS_ERR:
      return "The peer refused the rkey: it is stale, or its region lacks that right or does not "
             "cover the whole range";
    case RDMADEV_WC_REM_OP_ERR:
      return "The peer could not carry the request out, most often because its receive names a bad "
             "buffer";
    case RDMADEV_WC_RETRY_EXC_ERR:
      return "The peer did not answer. Check the link, the path (GID, and MAC or LID), dest_qp_num "
             "and the PSNs, that the network carries the MTU, and that the peer's QP is in RTR or "
             "RTS";
    case RDMADEV_WC_RNR_RETRY_EXC_ERR:
      return "The peer had no receive posted. Post more there, or raise rnr_retry";
    case RDMADEV_WC_REM_ABORT_ERR:
      return "The peer gave the operation up";
    case RDMADEV_WC_TM_ERR:
      return "The tag operation failed, most often because the tag to delete had matched already";
    case RDMADEV_WC_TM_RNDV_INCOMPLETE:
      return "The tag matched, and the application must fetch the rendezvous data itself";
    default:
      return "The device gave no known reason. Look for RDMADEV_EVENT_DEVICE_FATAL";
  }
}

}  // namespace
}  // namespace rdmadev

const char* rdmadev_wc_explain(const rdmadev_wc* wc) {
  thread_local std::array<char, 384> text;
  const auto written =
      wc->status == RDMADEV_WC_SUCCESS
          ? fmt::format_to_n(text.data(), text.size() - 1, "Request {} on QP {} succeeded.",
                             wc->wr_id, wc->qp_num)
          : fmt::format_to_n(text.data(), text.size() - 1,
                             "Request {} on QP {} failed: {} (vendor code {:#x}). {}.", wc->wr_id,
                             wc->qp_num, rdmadev_wc_status_str(wc->status), wc->vendor_err,
                             rdmadev::likely_cause(wc->status));
  *written.out = '\0';
  return text.data();
}
