// With a full heap a verb gives ENOMEM and leaves nothing behind, and no event is lost.
#include "test/support/full_heap.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "test/compat/rig.hpp"

namespace compat_test {
namespace {

using rdmadev::test::fail_each_allocation;
using rdmadev::test::FullForOtherThreads;
using rdmadev::test::FullHeap;
using rdmadev::test::live_allocations;

ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

class VerbsWithAFullHeap : public Rig {
 protected:
  // Makes an object, uses it and destroys it, with each allocation of that failing in turn. The
  // last two steps give 0 or errno.
  template <class Make, class Destroy, class Use>
  static void try_life(const Make& make, const Destroy& destroy, const Use& use,
                       double blocks_per_life = 0) {
    const auto life = [&](FullHeap& heap) {
      decltype(make()) object = nullptr;
      ASSERT_EQ(heap.call([&] { return (object = make()) != nullptr ? 0 : -errno; }), 0);
      ASSERT_EQ(heap.call([&] { return -use(object); }), 0);
      ASSERT_EQ(heap.call([&] { return destroy(object) == 0 ? 0 : -errno; }), 0);
    };
    // Released I/O addresses wait in a quarantine, which takes memory until it is full. After that
    // the count still wavers, but a leak would add a block in every round.
    for (int count = 0; count < 1100; ++count) {
      FullHeap never{0, FullHeap::Duration::once};
      life(never);
    }
    EXPECT_GT(fail_each_allocation(life), 0);
    constexpr int rounds = 20;
    const ptrdiff_t descriptors = open_descriptors();
    const int64_t blocks = live_allocations();
    uint64_t lives = 0;
    for (int round = 0; round < rounds; ++round) {
      lives += fail_each_allocation(life);
    }
    EXPECT_LT(live_allocations() - blocks, rounds + lives * blocks_per_life);
    EXPECT_EQ(open_descriptors(), descriptors);
  }

  static void try_life(const auto& make, const auto& destroy) {
    try_life(make, destroy, [](const void*) { return 0; });
  }

  // Either would be busy if a failed call had left an object on the device.
  void TearDown() override {
    EXPECT_EQ(ibv_destroy_cq(cq), 0);
    EXPECT_EQ(ibv_dealloc_pd(domain), 0);
    deliver();
  }

  ibv_pd* domain = made(ibv_alloc_pd(context));
  ibv_cq* cq = make_cq();
};

TEST_F(VerbsWithAFullHeap, ContextsAndDomains) {
  try_life([] { return ibv_get_device_list(nullptr); },
           [](ibv_device** list) { return ibv_free_device_list(list), 0; });
  try_life([&] { return ibv_open_device(context->device); }, ibv_close_device);
  try_life([&] { return ibv_alloc_pd(context); }, ibv_dealloc_pd);
  ibv_parent_domain_init_attr parent{.pd = domain};
  try_life([&] { return ibv_alloc_parent_domain(context, &parent); }, ibv_dealloc_pd);
  ibv_td_init_attr thread{};
  try_life([&] { return ibv_alloc_td(context, &thread); }, ibv_dealloc_td);
  ibv_xrcd_init_attr shared{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                            memfd_create("xrcd", 0), O_CREAT | O_EXCL};
  try_life([&] { return ibv_open_xrcd(context, &shared); }, ibv_close_xrcd);
  close(shared.fd);
}

TEST_F(VerbsWithAFullHeap, RegionsWindowsAndAddresses) {
  // mlx5 keeps its latest 4,096 worn-out keys, which take three blocks each. A key lasts for 256
  // registrations, and a life has two.
  constexpr double retired_blocks_per_life = 3.0 * 2 / 256;
  try_life([&] { return ibv_reg_mr(domain, memory.data(), half, rights); }, ibv_dereg_mr,
           [&](ibv_mr* region) {
             const int result = ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr,
                                             &memory[half], half, 0);
             return result == 0 ? 0 : errno;
           },
           retired_blocks_per_life);
  try_life([&] { return ibv_alloc_mw(domain, IBV_MW_TYPE_2); }, ibv_dealloc_mw);
  ibv_ah_attr path = own_address();
  try_life([&] { return ibv_create_ah(domain, &path); }, ibv_destroy_ah);
}

TEST_F(VerbsWithAFullHeap, Queues) {
  try_life([&] { return ibv_create_comp_channel(context); }, ibv_destroy_comp_channel);
  try_life([&] { return ibv_create_cq(context, 4, nullptr, channel, 0); }, ibv_destroy_cq,
           [](ibv_cq* small) { return ibv_resize_cq(small, 100); });
  ibv_srq_init_attr shared{.attr = {4, 1}};
  try_life([&] { return ibv_create_srq(domain, &shared); }, ibv_destroy_srq);
  ibv_qp_init_attr_ex queues{.send_cq = cq,
                             .recv_cq = cq,
                             .cap = {4, 4, 1, 1},
                             .qp_type = IBV_QPT_UD,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = domain,
                             .send_ops_flags = IBV_QP_EX_WITH_SEND};
  try_life([&] { return ibv_create_qp_ex(context, &queues); }, ibv_destroy_qp,
           [](ibv_qp* qp) {
             ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
             return ibv_modify_qp(qp, &attr,
                                  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
           });
}

TEST_F(VerbsWithAFullHeap, AnEventWaitsUntilThereIsRoomForIt) {
  done(ibv_req_notify_cq(cq_b, 0));
  {
    const FullForOtherThreads full;
    // A thread that posts or polls may deliver the event itself.
    std::thread{[this] { deliver(); }}.join();
    await(FullForOtherThreads::has_refused);
    EXPECT_FALSE(is_readable(channel->fd, 0ms));
  }
  ASSERT_TRUE(is_readable(channel->fd));
  ibv_cq* fired = nullptr;
  void* owner = nullptr;
  done(ibv_get_cq_event(channel, &fired, &owner));
  EXPECT_EQ(fired, cq_b);
  ibv_ack_cq_events(fired, 1);
}

}  // namespace
}  // namespace compat_test
