// The cards that model= can name. docs/emulator.md says which of these values have a source.
#include "pmd/mlx5/emu/model.hpp"

namespace rdmadev::mlx5::emu {
namespace {

// Every other model is a list of changes to this one.
constexpr std::string_view connectx5 = R"(
  function.device_id=0x1017
  function.owns_port=1
  function.has_mac=1
  init.fw_rev_major=16
  init.fw_rev_minor=35
  init.fw_rev_subminor=1000
  hca_vport.has_smi=1
  pcam.ppcnt=1
  pcam.rx_icrc_encapsulated_counter=1
  ptys.eth_proto_oper=0x100000  # 100GBASE-CR4
  ptys.eth_proto_capability=0x48001040  # and 10, 25, 40 and 50 Gb/s on copper
  ptys.an_disable_cap=1
  pcam.pplm=1
  pplm.fec_override_cap_10g_40g=0x3  # none, or BASE-R
  pplm.fec_override_cap_25g=0x7      # either, or RS
  pplm.fec_override_cap_50g=0x7
  pplm.fec_override_cap_100g=0x5     # none, or RS
  qcam.qpts=1
  qcam.qpdpm=1
)";

constexpr std::string_view connectx4_lx = R"(
  function.device_id=0x1015
  init.fw_rev_major=14
  init.fw_rev_minor=32
  ptys.eth_proto_oper=0x8000000  # 25GBASE-CR
  ptys.eth_proto_capability=0x1000  # and 10GBASE-CR
  pplm.fec_override_cap_50g=0
  pplm.fec_override_cap_100g=0
  general.tag_matching=0
  general.rndv_offload_rc=0
  general.log_tag_matching_list_sz=0
  general.log_max_xrq=0
  general.umem_uid_0=0
)";

// Newer firmware states its own time limits and uses the extended link modes, and newer cards send
// a frame whose headers are not in the WQE.
constexpr std::string_view connectx6_and_later = R"(
  init.fw_rev_minor=39
  init.cmd_q_init_to=0x20000002     # 2 s
  init.cmd_exec_to=0x40000001       # 1 min
  dtor.health_poll_to=0x20000002    # 2 s
  dtor.reclaim_pages_to=0x20000005  # 5 s
  pcam.ptys_extended_ethernet=1
  ptys.eth_proto_oper=0
  ptys.eth_proto_capability=0
  ptys.ext_eth_proto_capability=0x17f0  # from 10 to 200 Gb/s
  pcam.fec_50G_per_lane_in_pplm=1
  pplm.fec_override_cap_50g_1x=0x280  # RS, or low-latency RS
  pplm.fec_override_cap_100g_2x=0x280
  pplm.fec_override_cap_200g_4x=0x280
  ethernet.wqe_inline_mode=2
)";

// With its real-time clock on, which rules out free-running time stamps.
constexpr std::string_view connectx6_dx = R"(
  function.device_id=0x101d
  init.fw_rev_major=22
  ptys.ext_eth_proto_oper=0x1000  # 200GBASE-CR4
  general.sq_ts_format=1
  general.rq_ts_format=1
  roce.qp_ts_format=1
)";

constexpr std::string_view connectx7 = R"(
  function.device_id=0x1021
  init.fw_rev_major=28
  ptys.ext_eth_proto_oper=0x10000  # 400GBASE-CR4
  general.sq_ts_format=2
  general.rq_ts_format=2
  roce.qp_ts_format=2
)";

// One to which the administrator has given no MAC.
constexpr std::string_view virtual_function = R"(
  function.device_id=0x101e
  function.owns_port=0
  function.has_mac=0
  hca_vport.has_smi=0
  hca_vport.grh_required=1
  hca_vport.sm_lid=1
  pcam.ppcnt=0
  pcam.pplm=0
  pcam.rx_icrc_encapsulated_counter=0  # mlx5_ib would read PPCNT for it, and fail to load
  general.cc_query_allowed=0
)";

}  // namespace

std::vector<std::string_view> built_in_model(std::string_view name) {
  if (name == "cx4lx") {
    return {connectx5, connectx4_lx};
  }
  if (name == "cx6dx") {
    return {connectx5, connectx6_and_later, connectx6_dx};
  }
  if (name == "cx7") {
    return {connectx5, connectx6_and_later, connectx7};
  }
  if (name == "vf") {
    return {connectx5, connectx6_and_later, connectx7, virtual_function};
  }
  return {connectx5};
}

}  // namespace rdmadev::mlx5::emu
