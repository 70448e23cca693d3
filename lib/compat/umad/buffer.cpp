// The header that goes before each MAD, and names for what is in a MAD.
#include <endian.h>
#include <fmt/format.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_str.h>
#include <infiniband/umad_types.h>

#include <atomic>

#include "lib/compat/name_table.hpp"

using compat::name_in;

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
  const std::string text =
      fmt::format("umad: lid {} qpn {} qkey {:#x} sl {} pkey index {} grh {} gid {:02x}\n",
                  be16toh(addr->lid), be32toh(addr->qpn), be32toh(addr->qkey), addr->sl,
                  addr->pkey_index, addr->grh_present, fmt::join(addr->gid, ""));
  std::fputs(text.c_str(), stderr);
}

void umad_dump(void* umad) {
  const auto& header = *static_cast<const ib_user_mad*>(umad);
  std::fprintf(stderr, "umad: agent %u status %u timeout %u ms\n", header.agent_id, header.status,
               header.timeout_ms);
  umad_addr_dump(umad_get_mad_addr(umad));
}

const char* umad_class_str(uint8_t mgmt_class) {
  const bool is_vendors =
      (mgmt_class >= UMAD_CLASS_VENDOR_RANGE1_START &&
       mgmt_class <= UMAD_CLASS_VENDOR_RANGE1_END) ||
      (mgmt_class >= UMAD_CLASS_VENDOR_RANGE2_START && mgmt_class <= UMAD_CLASS_VENDOR_RANGE2_END);
  return name_in({{UMAD_CLASS_SUBN_LID_ROUTED, "Subn"},
                  {UMAD_CLASS_SUBN_DIRECTED_ROUTE, "Subn"},
                  {UMAD_CLASS_SUBN_ADM, "SubnAdm"},
                  {UMAD_CLASS_PERF_MGMT, "Perf"},
                  {UMAD_CLASS_DEVICE_MGMT, "DevMgt"},
                  {UMAD_CLASS_CM, "ComMgt"}},
                 mgmt_class, is_vendors ? "Vendor" : "unknown");
}

const char* umad_method_str(uint8_t mgmt_class, uint8_t method) {
  const char* const common = name_in({{UMAD_METHOD_GET, "Get"},
                                      {UMAD_METHOD_SET, "Set"},
                                      {UMAD_METHOD_GET_RESP, "GetResp"},
                                      {UMAD_METHOD_SEND, "Send"},
                                      {UMAD_METHOD_TRAP, "Trap"},
                                      {UMAD_METHOD_REPORT, "Report"},
                                      {UMAD_METHOD_REPORT_RESP, "ReportResp"},
                                      {UMAD_METHOD_TRAP_REPRESS, "TrapRepress"}},
                                     method);
  return name_in({{UMAD_SA_METHOD_GET_TABLE, "GetTable"},
                  {UMAD_SA_METHOD_GET_TABLE_RESP, "GetTableResp"},
                  {UMAD_SA_METHOD_DELETE, "Delete"},
                  {UMAD_SA_METHOD_DELETE_RESP, "DeleteResp"}},
                 mgmt_class == UMAD_CLASS_SUBN_ADM ? method : -1, common);
}

const char* umad_attribute_str(uint8_t mgmt_class, __be16 attr_id) {
  const int attribute = be16toh(attr_id);
  const char* const common = name_in({{UMAD_ATTR_CLASS_PORT_INFO, "ClassPortInfo"},
                                      {UMAD_ATTR_NOTICE, "Notice"},
                                      {UMAD_ATTR_INFORM_INFO, "InformInfo"}},
                                     attribute);
  if (mgmt_class == UMAD_CLASS_SUBN_ADM) {
    return name_in({{UMAD_SA_ATTR_NODE_REC, "NodeRecord"},
                    {UMAD_SA_ATTR_PORT_INFO_REC, "PortInfoRecord"},
                    {UMAD_SA_ATTR_PATH_REC, "PathRecord"},
                    {UMAD_SA_ATTR_MCMEMBER_REC, "MCMemberRecord"}},
                   attribute, common);
  }
  const bool is_subnets =
      mgmt_class == UMAD_CLASS_SUBN_LID_ROUTED || mgmt_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
  return name_in({{UMAD_SM_ATTR_NODE_DESC, "NodeDescription"},
                  {UMAD_SM_ATTR_NODE_INFO, "NodeInfo"},
                  {UMAD_SM_ATTR_PORT_INFO, "PortInfo"},
                  {UMAD_SM_ATTR_PKEY_TABLE, "P_KeyTable"},
                  {UMAD_SM_ATTR_SM_INFO, "SMInfo"}},
                 is_subnets ? attribute : -1, common);
}

const char* umad_common_mad_status_str(__be16 status) {
  const int bits = be16toh(status);
  if ((bits & (UMAD_STATUS_BUSY | UMAD_STATUS_REDIRECT)) != 0) {
    return (bits & UMAD_STATUS_BUSY) != 0 ? "busy" : "redirected";
  }
  return name_in({{UMAD_STATUS_SUCCESS, "success"},
                  {UMAD_STATUS_BAD_VERSION, "the version is not supported"},
                  {UMAD_STATUS_METHOD_NOT_SUPPORTED, "the method is not supported"},
                  {UMAD_STATUS_ATTR_NOT_SUPPORTED, "the attribute is not supported"},
                  {UMAD_STATUS_INVALID_ATTR_VALUE, "a field or the modifier is invalid"}},
                 bits & UMAD_STATUS_INVALID_FIELD_MASK);
}

const char* umad_sa_mad_status_str(__be16 status) {
  return name_in({{UMAD_SA_STATUS_SUCCESS, "success"},
                  {UMAD_SA_STATUS_NO_RESOURCES, "no resources"},
                  {UMAD_SA_STATUS_REQ_INVALID, "the request is invalid"},
                  {UMAD_SA_STATUS_NO_RECORDS, "no records"},
                  {UMAD_SA_STATUS_TOO_MANY_RECORDS, "too many records"},
                  {UMAD_SA_STATUS_INVALID_GID, "the GID is invalid"},
                  {UMAD_SA_STATUS_INSUF_COMPS, "too few components"},
                  {UMAD_SA_STATUS_REQ_DENIED, "the request is denied"}},
                 be16toh(status) >> 8);
}
