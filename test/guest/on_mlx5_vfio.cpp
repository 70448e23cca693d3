// Opens the card at the given address with rdma-core's own user-space driver, and registers memory
// both ways that it has.
#include <infiniband/mlx5dv.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

void require(bool succeeded, const char* step) {
  if (!succeeded) {
    std::perror(step);
    std::exit(EXIT_FAILURE);
  }
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "usage: on_mlx5_vfio PCI_ADDRESS");
  mlx5dv_vfio_context_attr address{.pci_name = argv[1]};
  ibv_device** const devices = mlx5dv_get_vfio_device_list(&address);
  require(devices != nullptr, "mlx5dv_get_vfio_device_list");
  ibv_context* const context = ibv_open_device(devices[0]);
  require(context != nullptr, "ibv_open_device");
  ibv_pd* const pd = ibv_alloc_pd(context);
  require(pd != nullptr, "ibv_alloc_pd");

  std::vector<char> memory(100'000);
  constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE;
  ibv_mr* const region = ibv_reg_mr(pd, memory.data(), memory.size(), rights);
  require(region != nullptr, "ibv_reg_mr");
  mlx5dv_devx_umem* const umem =
      mlx5dv_devx_umem_reg(context, memory.data(), memory.size(), IBV_ACCESS_LOCAL_WRITE);
  require(umem != nullptr, "mlx5dv_devx_umem_reg");
  std::printf("mkey_index=%#x umem_id=%#x\n", region->lkey >> 8, umem->umem_id);

  require(mlx5dv_devx_umem_dereg(umem) == 0, "mlx5dv_devx_umem_dereg");
  require(ibv_dereg_mr(region) == 0, "ibv_dereg_mr");
  require(ibv_dealloc_pd(pd) == 0, "ibv_dealloc_pd");
  require(ibv_close_device(context) == 0, "ibv_close_device");
  ibv_free_device_list(devices);
}
