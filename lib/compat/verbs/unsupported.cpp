// Multicast, dma-buf, enhanced connection establishment, and sharing objects between processes.
#include <infiniband/verbs.h>

#include <cstddef>

namespace {

int refused() { return errno = EOPNOTSUPP; }

std::nullptr_t none() {
  errno = EOPNOTSUPP;
  return nullptr;
}

}  // namespace

int ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return refused(); }
int ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return refused(); }

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) { return none(); }

int ibv_query_ece(ibv_qp*, ibv_ece*) { return refused(); }
int ibv_set_ece(ibv_qp*, ibv_ece*) { return refused(); }

ibv_context* ibv_import_device(int) { return none(); }
ibv_pd* ibv_import_pd(ibv_context*, uint32_t) { return none(); }
ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) { return none(); }
ibv_dm* ibv_import_dm(ibv_context*, uint32_t) { return none(); }
void ibv_unimport_pd(ibv_pd*) {}
void ibv_unimport_mr(ibv_mr*) {}
void ibv_unimport_dm(ibv_dm*) {}
