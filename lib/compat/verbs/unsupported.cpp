// What libibverbs has and we do not. Each call gives EOPNOTSUPP, and --verbose says what is
// missing.
#include "lib/compat/verbs/objects.hpp"

namespace compat {
namespace {

int refuse(const char* feature, const Call& call = {__builtin_FUNCTION()}) {
  call.say(line_of("rdmadev does not offer {}", feature).data());
  return errno = EOPNOTSUPP;
}

std::nullptr_t refuse_object(const char* feature, const Call& call = {__builtin_FUNCTION()}) {
  refuse(feature, call);
  return nullptr;
}

constexpr const char* importing = "objects of another process";

}  // namespace

// The calls that are left out take an object that only these could have made.
void add_unsupported_calls(verbs_context& table) {
  table.advise_mr = [](auto...) { return refuse("on-demand paging", {"ibv_advise_mr"}); };
  table.modify_cq = [](auto...) { return refuse("event moderation", {"ibv_modify_cq"}); };
  table.modify_qp_rate_limit = [](auto...) {
    return refuse("rate limits", {"ibv_modify_qp_rate_limit"});
  };
  table.query_rt_values = [](auto...) {
    return refuse("the card's clock", {"ibv_query_rt_values_ex"});
  };
  table.alloc_null_mr = [](auto...) -> ibv_mr* {
    return refuse_object("null regions", {"ibv_alloc_null_mr"});
  };
  table.alloc_dm = [](auto...) -> ibv_dm* {
    return refuse_object("device memory", {"ibv_alloc_dm"});
  };
  table.create_counters = [](auto...) -> ibv_counters* {
    return refuse_object("flow counters", {"ibv_create_counters"});
  };
  table.ibv_create_flow = [](auto...) -> ibv_flow* {
    return refuse_object("flow steering", {"ibv_create_flow"});
  };
  table.create_flow_action_esp = [](auto...) -> ibv_flow_action* {
    return refuse_object("flow steering", {"ibv_create_flow_action_esp"});
  };
  table.create_wq = [](auto...) -> ibv_wq* { return refuse_object("RSS", {"ibv_create_wq"}); };
  table.create_rwq_ind_table = [](auto...) -> ibv_rwq_ind_table* {
    return refuse_object("RSS", {"ibv_create_rwq_ind_table"});
  };
  table.open_qp = [](auto...) -> ibv_qp* {
    return refuse_object("a second handle for an XRC target", {"ibv_open_qp"});
  };
}

}  // namespace compat

using namespace compat;

int ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return refuse("multicast"); }
int ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return refuse("multicast"); }

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return refuse_object("dma-buf");
}

int ibv_query_ece(ibv_qp*, ibv_ece*) { return refuse("enhanced connection establishment"); }
int ibv_set_ece(ibv_qp*, ibv_ece*) { return refuse("enhanced connection establishment"); }

ibv_context* ibv_import_device(int) { return refuse_object(importing); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return refuse_object(importing); }
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return refuse_object(importing); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return refuse_object(importing); }
void ibv_unimport_pd(ibv_pd*) {}
void ibv_unimport_mr(ibv_mr*) {}
void ibv_unimport_dm(ibv_dm*) {}
