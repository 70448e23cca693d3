// The header that goes before each MAD.
#include <endian.h>
#include <fmt/format.h>
#include <infiniband/umad.h>

#include <atomic>

#include "lib/compat/call.hpp"

size_t umad_size() { return sizeof(ib_user_mad); }
void* umad_get_mad(void* umad) { return static_cast<ib_user_mad*>(umad)->data; }
int umad_status(void* umad) { return static_cast<int>(static_cast<ib_user_mad*>(umad)->status); }
ib_mad_addr_t* umad_get_mad_addr(void* umad) { return &static_cast<ib_user_mad*>(umad)->addr; }
int umad_get_pkey(void* umad) { return umad_get_mad_addr(umad)->pkey_index; }

int umad_set_pkey(void* umad, int pkey_index) {
  umad_get_mad_addr(umad)->pkey_index = pkey_index;
  return 0;
}

int umad_set_addr_net(void* umad, __be16 dlid, __be32 dqp, int sl, __be32 qkey) {
  ib_mad_addr_t& address = *umad_get_mad_addr(umad);
  address.lid = dlid;
  address.qpn = dqp;
  address.sl = sl;
  address.qkey = qkey;
  return 0;
}

int umad_set_addr(void* umad, int dlid, int dqp, int sl, int qkey) {
  return umad_set_addr_net(umad, htobe16(dlid), htobe32(dqp), sl, htobe32(qkey));
}

// The caller's flow label is in host order, whatever its type says.
int umad_set_grh(void* umad, void* mad_addr) {
  ib_mad_addr_t& address = *umad_get_mad_addr(umad);
  address.grh_present = mad_addr != nullptr ? 1 : 0;
  if (const auto* given = static_cast<const ib_mad_addr_t*>(mad_addr)) {
    address.ib_gid = given->ib_gid;
    address.flow_label = htobe32(given->flow_label);
    address.hop_limit = given->hop_limit;
    address.traffic_class = given->traffic_class;
  }
  return 0;
}

// The level is only kept. rdmadev-run --verbose and the emulator's capture= do the tracing.
int umad_debug(int level) {
  static std::atomic<int> current = 0;
  return level >= 0 ? current = level : current.load();
}

void umad_addr_dump(ib_mad_addr_t* addr) {
  const compat::Line text =
      compat::line_of("umad: lid {} qpn {} qkey {:#x} sl {} pkey index {} grh {} gid {:02x}\n",
                      be16toh(addr->lid), be32toh(addr->qpn), be32toh(addr->qkey), addr->sl,
                      addr->pkey_index, addr->grh_present, fmt::join(addr->gid, ""));
  std::fputs(text.data(), stderr);
}

void umad_dump(void* umad) {
  const auto& header = *static_cast<const ib_user_mad*>(umad);
  std::fprintf(stderr, "umad: agent %u status %u timeout %u ms\n", header.agent_id, header.status,
               header.timeout_ms);
  umad_addr_dump(umad_get_mad_addr(umad));
}
