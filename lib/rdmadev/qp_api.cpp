// Queue pairs.
#include <cstdlib>
#include <thread>

#include "lib/rdmadev/api.hpp"
#include "lib/rdmadev/jobs.hpp"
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
    RDMADEV_TRY(check_same_device(device, {init.channel}));
    const auto lock = device.lock();
    auto started = RDMADEV_TRY(device.hca().start_create_qp(*pd, init));
    rdmadev_qp* qp = device.adopt(std::move(started.object), {pd, init.send_cq, init.recv_cq,
                                                              init.srq, init.xrcd, init.channel});
    qp->record->channel = init.channel;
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

// Polls the connection manager's change to the QP. True once none is under way.
bool step_background_change(rdmadev_qp& qp) {
  if (qp.background_change != nullptr) {
    qp.device.advance(*qp.background_change);
  }
  return qp.background_change == nullptr;
}

// The application cannot see the connection manager's change, so its own queues behind it.
template <class Start>
Result<std::unique_ptr<Job>> start_in_turn(rdmadev_qp& qp, const Start& start) {
  RDMADEV_TRY(check_idle(qp));
  if (qp.background_change == nullptr) {
    return start();
  }
  return and_then(job_until([&qp] { return step_background_change(qp); }), start);
}

Result<std::unique_ptr<Job>> start_change(rdmadev_qp& qp, const rdmadev_qp_attr& attr,
                                          uint32_t mask) {
  const auto next = RDMADEV_TRY(check_modify(qp, attr, mask));
  return on_success(RDMADEV_TRY(qp.start_modify(next, mask)), [&qp, next] {
    qp.attr = next;
    qp.enter_state(next.qp_state);
  });
}

int start_modify(std::string_view function, rdmadev_qp* qp, const rdmadev_qp_attr* attr,
                 uint32_t mask, rdmadev_op** op) {
  return api_call(function, {qp, attr, op}, [&]() -> Result<> {
    const rdmadev_qp_attr wanted = RDMADEV_TRY(read_sized(*attr));
    const auto lock = qp->device.lock();
    auto job = RDMADEV_TRY(start_in_turn(*qp, [=] { return start_change(*qp, wanted, mask); }));
    *op = qp->change = qp->device.begin(std::move(job), [qp](bool) { qp->change = nullptr; });
    return {};
  });
}

void set_anchor(const rdmadev_qp& qp, rdmadev_qp* target) {
  if (qp.anchor) {
    *qp.anchor = target;
  }
}

}  // namespace

Result<rdmadev_op*> begin_background_modify(rdmadev_qp& qp, const rdmadev_qp_attr& attr,
                                            uint32_t mask) {
  qp.background_change = qp.device.begin(RDMADEV_TRY(start_change(qp, attr, mask)),
                                         [&qp](bool) { qp.background_change = nullptr; });
  return qp.background_change;
}

Result<> await_idle(rdmadev_qp& qp) {
  RDMADEV_TRY(check_idle(qp));
  while (!step_background_change(qp)) {
    std::this_thread::yield();
  }
  return {};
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
    RDMADEV_TRY(await_idle(*qp));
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
    RDMADEV_TRY(await_idle(*qp));
    return qp->device.destroy(*qp);
  });
}

int rdmadev_destroy_qp_async(rdmadev_qp* qp, rdmadev_op** op) {
  return api_call(__func__, {qp, op}, [&]() -> Result<> {
    const auto lock = qp->device.lock();
    auto job = RDMADEV_TRY(start_in_turn(*qp, [qp] { return qp->start_destroy(); }));
    set_anchor(*qp, nullptr);
    *op = qp->change = qp->device.begin(std::move(job), [qp](bool succeeded) {
      if (succeeded) {
        return qp->device.discard(*qp);
      }
      qp->change = nullptr;
      set_anchor(*qp, qp);
    });
    return {};
  });
}

void* rdmadev_wc_qp_context(const rdmadev_cq* cq, const rdmadev_wc* wc) {
  const rdmadev_qp* const qp = cq->device.hca().find_qp(wc->qp_num);
  return qp != nullptr && qp->number == wc->qp_num ? qp->init.context : nullptr;
}

uint32_t rdmadev_qp_num(const rdmadev_qp* qp) { return qp->number; }

uint32_t rdmadev_send_room(const rdmadev_qp* qp) { return qp->send_room(); }

uint32_t rdmadev_random_psn() { return arc4random() & 0xffffff; }
