// The names of what is in a MAD, spelt as libibumad has them, since scripts search logs for them.
#include <endian.h>
#include <infiniband/umad_cm.h>
#include <infiniband/umad_sa.h>
#include <infiniband/umad_sm.h>
#include <infiniband/umad_str.h>
#include <infiniband/umad_types.h>

#include "lib/compat/name_table.hpp"

using compat::name_in;

namespace {

constexpr const char* unknown = "<unknown>";

const char* subnet_attribute(int attribute, const char* otherwise) {
#define NAME(id, text) {UMAD_SM_ATTR_##id, text}
  return name_in(
      {NAME(NODE_DESC, "NodeDescription"), NAME(NODE_INFO, "NodeInfo"),
       NAME(SWITCH_INFO, "SwitchInfo"), NAME(GUID_INFO, "GUIDInfo"), NAME(PORT_INFO, "PortInfo"),
       NAME(PKEY_TABLE, "P_KeyTable"), NAME(SLVL_TABLE, "SLtoVLMappingTable"),
       NAME(VL_ARB_TABLE, "VLArbitrationTable"), NAME(LINEAR_FT, "LinearForwardingTable"),
       NAME(RANDOM_FT, "RandomForwardingTable"), NAME(MCAST_FT, "MulticastForwardingTable"),
       NAME(SM_INFO, "SMInfo"), NAME(VENDOR_DIAG, "VendorDiag"), NAME(LED_INFO, "LedInfo"),
       NAME(LINK_SPD_WIDTH_TABLE, "LinkSpeedWidthPairsTable"),
       NAME(VENDOR_MADS_TABLE, "VendorSpecificMadsTable"), NAME(HIERARCHY_INFO, "HierarchyInfo"),
       NAME(CABLE_INFO, "CableInfo"), NAME(PORT_INFO_EXT, "PortInfoExtended")},
      attribute, otherwise);
#undef NAME
}

const char* administration_record(int attribute, const char* otherwise) {
#define NAME(id, text) {UMAD_SA_ATTR_##id##_REC, text "Record"}
  return name_in({NAME(NODE, "Node"),
                  NAME(PORT_INFO, "PortInfo"),
                  NAME(SLVL, "SLtoVLMappingTable"),
                  NAME(SWITCH_INFO, "SwitchInfo"),
                  NAME(LINEAR_FT, "LinearForwardingTable"),
                  NAME(RANDOM_FT, "RandomForwardingTable"),
                  NAME(MCAST_FT, "MulticastForwardingTable"),
                  NAME(SM_INFO, "SMInfo"),
                  NAME(INFORM_INFO, "InformInfo"),
                  NAME(LINK, "Link"),
                  NAME(GUID_INFO, "GuidInfo"),
                  NAME(SERVICE, "Service"),
                  NAME(PKEY_TABLE, "P_KeyTable"),
                  NAME(PATH, "Path"),
                  NAME(VL_ARB, "VLArbitrationTable"),
                  NAME(MCMEMBER, "MCMember"),
                  NAME(TRACE, "Trace"),
                  NAME(MULTI_PATH, "MultiPath"),
                  NAME(SERVICE_ASSOC, "ServiceAssociation"),
                  NAME(LINK_SPD_WIDTH_TABLE, "LinkSpeedWidthPairsTable"),
                  NAME(HIERARCHY_INFO, "HierarchyInfo"),
                  NAME(CABLE_INFO, "CableInfo"),
                  NAME(PORT_INFO_EXT, "PortInfoExtended")},
                 attribute, otherwise);
#undef NAME
}

const char* connection_message(int attribute, const char* otherwise) {
#define NAME(id, text) {UMAD_CM_ATTR_##id, text}
  return name_in({NAME(REQ, "ConnectRequest"), NAME(MRA, "MsgRcptAck"), NAME(REJ, "ConnectReject"),
                  NAME(REP, "ConnectReply"), NAME(RTU, "ReadyToUse"),
                  NAME(DREQ, "DisconnectRequest"), NAME(DREP, "DisconnectReply"),
                  NAME(SIDR_REQ, "ServiceIDResReq"), NAME(SIDR_REP, "ServiceIDResReqResp"),
                  NAME(LAP, "LoadAlternatePath"), NAME(APR, "AlternatePathResponse"),
                  NAME(SAP, "SuggestAlternatePath"), NAME(SPR, "SuggestPathResponse")},
                 attribute, otherwise);
#undef NAME
}

}  // namespace

const char* umad_class_str(uint8_t mgmt_class) {
  const auto is_in = [&](int first, int last) { return mgmt_class >= first && mgmt_class <= last; };
  const char* range = unknown;
  if (is_in(UMAD_CLASS_VENDOR_RANGE1_START, UMAD_CLASS_VENDOR_RANGE1_END) ||
      is_in(UMAD_CLASS_VENDOR_RANGE2_START, UMAD_CLASS_VENDOR_RANGE2_END)) {
    range = "Vendor";
  } else if (is_in(UMAD_CLASS_APPLICATION_START, UMAD_CLASS_APPLICATION_END)) {
    range = "Application";
  }
#define NAME(id, text) {UMAD_CLASS_##id, text}
  return name_in(
      {NAME(SUBN_LID_ROUTED, "Subn"), NAME(SUBN_DIRECTED_ROUTE, "Subn"), NAME(SUBN_ADM, "SubnAdm"),
       NAME(PERF_MGMT, "Perf"), NAME(BM, "BM"), NAME(DEVICE_MGMT, "DevMgt"), NAME(CM, "ComMgt"),
       NAME(SNMP, "SNMP"), NAME(DEVICE_ADM, "DevAdm"), NAME(BOOT_MGMT, "BootMgt"), NAME(BIS, "BIS"),
       NAME(CONG_MGMT, "CongestionManagment")},
      mgmt_class, range);
#undef NAME
}

const char* umad_method_str(uint8_t mgmt_class, uint8_t method) {
#define NAME(id, text) {UMAD_METHOD_##id, text}
  const char* const common =
      name_in({NAME(GET, "Get"), NAME(SET, "Set"), NAME(GET_RESP, "GetResp"), NAME(SEND, "Send"),
               NAME(TRAP, "Trap"), NAME(REPORT, "Report"), NAME(REPORT_RESP, "ReportResp"),
               NAME(TRAP_REPRESS, "TrapRepress")},
              method, unknown);
#undef NAME
#define NAME(id, text) {UMAD_SA_METHOD_##id, text}
  return name_in(
      {NAME(GET_TABLE, "GetTable"), NAME(GET_TABLE_RESP, "GetTableResp"), NAME(DELETE, "Delete"),
       NAME(DELETE_RESP, "DeleteResp"), NAME(GET_MULTI, "GetMulti"),
       NAME(GET_MULTI_RESP, "GetMultiResp"), NAME(GET_TRACE_TABLE, "GetTraceTable")},
      mgmt_class == UMAD_CLASS_SUBN_ADM ? method : -1, common);
#undef NAME
}

const char* umad_attribute_str(uint8_t mgmt_class, __be16 attr_id) {
  const int attribute = be16toh(attr_id);
  const char* const common = name_in({{UMAD_ATTR_CLASS_PORT_INFO, "Class Port Info"},
                                      {UMAD_ATTR_NOTICE, "Notice"},
                                      {UMAD_ATTR_INFORM_INFO, "Inform Info"}},
                                     attribute, unknown);
  switch (mgmt_class) {
    case UMAD_CLASS_SUBN_LID_ROUTED:
    case UMAD_CLASS_SUBN_DIRECTED_ROUTE:
      return subnet_attribute(attribute, common);
    case UMAD_CLASS_SUBN_ADM:
      return administration_record(attribute, common);
    case UMAD_CLASS_CM:
      return connection_message(attribute, common);
    default:
      return common;
  }
}

const char* umad_common_mad_status_str(__be16 status) {
  const int bits = be16toh(status);
  if ((bits & (UMAD_STATUS_BUSY | UMAD_STATUS_REDIRECT)) != 0) {
    return (bits & UMAD_STATUS_BUSY) != 0 ? "Busy" : "Redirection required";
  }
  return name_in({{UMAD_STATUS_BAD_VERSION, "Bad Version"},
                  {UMAD_STATUS_METHOD_NOT_SUPPORTED, "Method not supported"},
                  {UMAD_STATUS_ATTR_NOT_SUPPORTED, "Method/Attribute combo not supported"},
                  {UMAD_STATUS_INVALID_ATTR_VALUE, "Invalid attribute/modifier field"}},
                 bits & UMAD_STATUS_INVALID_FIELD_MASK, "Success");
}

const char* umad_sa_mad_status_str(__be16 status) {
#define NAME(id, text) {UMAD_SA_STATUS_##id, text}
  return name_in({NAME(SUCCESS, "Success"), NAME(NO_RESOURCES, "No Resources"),
                  NAME(REQ_INVALID, "Request Invalid"), NAME(NO_RECORDS, "No Records"),
                  NAME(TOO_MANY_RECORDS, "Too Many Records"), NAME(INVALID_GID, "Invalid GID"),
                  NAME(INSUF_COMPS, "Insufficient Components"), NAME(REQ_DENIED, "Request Denied"),
                  NAME(PRI_SUGGESTED, "Priority Suggested")},
                 be16toh(status) >> 8, "Undefined Error");
#undef NAME
}
