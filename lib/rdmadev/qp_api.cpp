// Queue pairs.
#include <cstdlib>

#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/qp_rules.hpp"

namespace rdmadev {
namespace {

Result<> check_idle(const rdmadev_qp& qp) {
  if (qp.change != nullptr) {
    return fail(EBUSY, "the QP is being modified: poll that operation to its end first");
  }
  return {};
}

int start_create(std::string_view function, rdmadev_pd* pd, const rdmadev_qp_init_attr* attr,
                 rdmadev_qp** handle, rdmadev_op** op) {
  return api_call(function, {pd, attr, handle, op}, [&]() -> Result<> {
    Device& device = pd->device;
    const auto init = RDMADEV_TRY(check_init_attr(device, RDMADEV_TRY(read_sized(*attr))));
    const auto lock = device.lock();
    auto started = RDMADEV_TRY(device.hca().start_create_qp(*pd, init));
    rdmadev_qp* qp = device.adopt(std::move(started.object),
                                  {pd, init.send_cq, init.recv_cq, init.srq, init.xrcd});
    *op = device.begin(std::move(started.job), [=](bool succeeded) {
      if (succeeded) {
        qp->enter_state(RDMADEV_QPS_RESET);
        *handle = qp;
      } else {
        qp->device.discard(*qp);
      }
    });
    return {};
  });
}

int start_modify(std::string_view function, rdmadev_qp* qp, const rdmadev_qp_attr* attr,
                 uint32_t mask, rdmadev_op** op) {
  return api_call(function, {qp, attr, op}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    *op = RDMADEV_TRY(begin_modify(*qp, RDMADEV_TRY(read_sized(*attr)), mask));
    return {};
  });
}

}  // namespace

Result<rdmadev_op*> begin_modify(rdmadev_qp& qp, const rdmadev_qp_attr& attr, uint32_t mask) {
  RDMADEV_TRY(check_idle(qp));
  const auto next = RDMADEV_TRY(check_modify(qp, attr, mask));
  qp.change =
      qp.device.begin(RDMADEV_TRY(qp.start_modify(next, mask)), [&qp, next](bool succeeded) {
        qp.change = nullptr;
        if (succeeded) {
          qp.attr = next;
          qp.enter_state(next.qp_state);
        }
      });
  return qp.change;
}

}  // namespace rdmadev

using namespace rdmadev;

int rdmadev_create_qp(rdmadev_pd* pd, const rdmadev_qp_init_attr* attr, rdmadev_qp** qp) {
  rdmadev_op* op = nullptr;
  const int started = start_create(__func__, pd, attr, qp, &op);
  return wait_for(__func__, started, op);
}

int rdmadev_create_qp_async(rdmadev_pd* pd, const rdmadev_qp_init_attr* attr, rdmadev_qp** qp,
                            rdmadev_op** op) {
  return start_create(__func__, pd, attr, qp, op);
}

int rdmadev_modify_qp(rdmadev_qp* qp, const rdmadev_qp_attr* attr, uint32_t mask) {
  rdmadev_op* op = nullptr;
  const int started = start_modify(__func__, qp, attr, mask, &op);
  return wait_for(__func__, started, op);
}

int rdmadev_modify_qp_async(rdmadev_qp* qp, const rdmadev_qp_attr* attr, uint32_t mask,
                            rdmadev_op** op) {
  return start_modify(__func__, qp, attr, mask, op);
}

int rdmadev_query_qp(rdmadev_qp* qp, rdmadev_qp_attr* attr) {
  return api_call(__func__, {qp, attr}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    RDMADEV_TRY(check_idle(*qp));
    rdmadev_qp_attr current = qp->attr;
    RDMADEV_TRY(qp->query(current));
    qp->enter_state(current.qp_state);
    current.cap = qp->init.cap;
    return write_sized(*attr, current);
  });
}

int rdmadev_destroy_qp(rdmadev_qp* qp) {
  return api_call(__func__, {qp}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    RDMADEV_TRY(check_idle(*qp));
    return qp->device.destroy(*qp);
  });
}

uint32_t rdmadev_qp_num(const rdmadev_qp* qp) { return qp->number; }

uint32_t rdmadev_send_room(const rdmadev_qp* qp) { return qp->send_room(); }

uint32_t rdmadev_random_psn() { return arc4random() & 0xffffff; }
