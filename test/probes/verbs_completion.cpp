// Completion queues, their channels, and asynchronous events.
#include <endian.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "test/probes/rig.hpp"

namespace probe {
namespace {

// A pair whose receiver completes on a CQ with a channel.
struct EventRig : Rig {
  EventRig() = default;
  ~EventRig() {
    ibv_destroy_qp(pair.b);
    ibv_destroy_cq(cq);
    ibv_destroy_comp_channel(channel);
  }

  void deliver(unsigned flags = 0) {
    receive(pair.b);
    ibv_send_wr message = request(pair, IBV_WR_SEND);
    message.send_flags |= flags;
    must(post(pair.a, message));
    next_completion(pair.a->send_cq).value();
  }

  bool has_event() const { return is_readable(channel->fd); }

  // Takes and acknowledges the channel's events. It waits in earnest for so many.
  int take_events(int expected) const {
    int taken = 0;
    const auto waits = [this] { return has_event(); };
    for (; taken < expected ? eventually(waits) : soon(waits); ++taken) {
      ibv_cq* fired = nullptr;
      void* owner = nullptr;
      must(ibv_get_cq_event(channel, &fired, &owner));
      must(fired == cq && owner == memory ? 0 : EINVAL);
      ibv_ack_cq_events(fired, 1);
    }
    return taken;
  }

  ibv_comp_channel* channel = must(ibv_create_comp_channel(context));
  ibv_cq* cq = make_cq(channel);
  Pair pair = connect(make_qp(), make_qp(init_attr(IBV_QPT_RC, cq)));
};

// Signals a thread that waits for an event, and then gives it one.
std::string wait_through_signals(EventRig& rig, int handler_flags) {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  action.sa_flags = handler_flags;
  must(sigaction(SIGUSR1, &action, nullptr));
  must(ibv_req_notify_cq(rig.cq, 0));
  std::atomic<bool> ended = false;
  std::string result;
  std::thread waiter{[&] {
    ibv_cq* fired = nullptr;
    void* owner = nullptr;
    result = returned(ibv_get_cq_event(rig.channel, &fired, &owner));
    ibv_ack_cq_events(rig.cq, fired != nullptr ? 1 : 0);
    ended = true;
  }};
  const auto signal_it = [&] {
    return pthread_kill(waiter.native_handle(), SIGUSR1), ended.load();
  };
  handler_flags == 0 ? eventually(signal_it) : soon(signal_it);
  rig.deliver();
  waiter.join();
  return result;
}

}  // namespace

PROBE(cq, create) {
  const Rig rig;
  const auto ask = [&](const char* question, int entries, int vector) {
    ibv_cq* const cq = ibv_create_cq(rig.context, entries, nullptr, nullptr, vector);
    answer(question, cq == nullptr       ? created(cq)
                     : cq->cqe < entries ? "too small"
                                         : returned(ibv_destroy_cq(cq)));
  };
  ask("one entry", 1, 0);
  ask("no entries", 0, 0);
  ask("-1 entries", -1, 0);
  ask("too many entries", rig.limits.max_cqe + 1, 0);
  ask("the last vector", 1, rig.context->num_comp_vectors - 1);
  ask("past the last vector", 1, rig.context->num_comp_vectors);
  ask("vector -1", 1, -1);
  answer("entries granted for 100",
         must(ibv_create_cq(rig.context, 100, nullptr, nullptr, 0))->cqe);
  ibv_wc completion{};
  answer("poll when empty", ibv_poll_cq(rig.make_cq(), 1, &completion));
  answer("poll for none", ibv_poll_cq(rig.make_cq(), 0, &completion));
  answer("notify without a channel", returned(ibv_req_notify_cq(rig.make_cq(), 0)));
}

PROBE(cq, create_extended) {
  const Rig rig;
  const auto ask = [&](const char* question, ibv_cq_init_attr_ex attr) {
    attr.cqe = 8;
    answer(question, created(ibv_create_cq_ex(rig.context, &attr)));
  };
  ask("standard fields", {.wc_flags = IBV_WC_STANDARD_FLAGS});
  ask("time stamps", {.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP});
  ask("unknown field", {.wc_flags = 1 << 30});
  ask("unknown bit in comp_mask", {.comp_mask = 1 << 9});
  ask("single threaded",
      {.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED});
  ask("ignoring overruns",
      {.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN});
  ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {4, 10}};
  answer("moderation", returned(ibv_modify_cq(rig.make_cq(), &moderation)));
}

PROBE(cq, extended_polling) {
  Rig rig;
  ibv_cq_init_attr_ex attr{.cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS};
  ibv_cq_ex* const cq = ibv_create_cq_ex(rig.context, &attr);
  must(cq);
  const Pair pair =
      rig.connect(rig.make_qp(), rig.make_qp(rig.init_attr(IBV_QPT_RC, ibv_cq_ex_to_cq(cq))));
  ibv_poll_cq_attr options{.comp_mask = 1};
  answer("unknown bit in comp_mask", returned(ibv_start_poll(cq, &options)));
  options = {};
  answer("start when empty", returned(ibv_start_poll(cq, &options)));
  rig.receive(pair.b, 2);
  rig.receive(pair.b, 3);
  run(pair.a, rig.request(pair, IBV_WR_SEND_WITH_IMM));
  must(move_to(pair.b, IBV_QPS_ERR));
  must(eventually([&] { return ibv_start_poll(cq, &options) == 0; }) ? 0 : ENOENT);
  ibv_wc first{.wr_id = cq->wr_id,
               .status = cq->status,
               .opcode = ibv_wc_read_opcode(cq),
               .byte_len = ibv_wc_read_byte_len(cq),
               .wc_flags = ibv_wc_read_wc_flags(cq)};
  first.imm_data = ibv_wc_read_imm_data(cq);
  answer("first", describe(first));
  answer_whether("its QP", ibv_wc_read_qp_num(cq) == pair.b->qp_num);
  answer_whether("there is a second", eventually([&] { return ibv_next_poll(cq) == 0; }));
  answer("second", describe(ibv_wc{.wr_id = cq->wr_id, .status = cq->status}));
  answer("third", returned(ibv_next_poll(cq)));
  ibv_end_poll(cq);
}

PROBE(cq, resize) {
  Rig rig;
  const Pair pair = rig.connect();
  ibv_cq* const cq = pair.a->send_cq;
  needs(ibv_resize_cq(cq, 300) != EOPNOTSUPP, "resizing");
  answer("to none", returned(ibv_resize_cq(cq, 0)));
  answer("to too many", returned(ibv_resize_cq(cq, rig.limits.max_cqe + 1)));
  for (uint64_t id = 1; id <= 4; ++id) {
    rig.receive(pair.a, id);
  }
  must(move_to(pair.a, IBV_QPS_ERR));
  answer("to fewer than wait", returned(ibv_resize_cq(cq, 1)));
  answer("to 1000", returned(ibv_resize_cq(cq, 1000)));
  answer("entries granted", cq->cqe);
  answer("what waited", describe_rest(cq));
}

PROBE(cq, overrun) {
  Rig rig;
  ibv_cq* const cq = must(ibv_create_cq(rig.context, 1, nullptr, nullptr, 0));
  ibv_qp_init_attr_ex attr = rig.init_attr(IBV_QPT_RC);
  attr.send_cq = cq;
  attr.cap.max_send_wr = 1024;
  const Pair pair = rig.connect(rig.make_qp(attr), rig.make_qp());
  for (int count = 0; count < 1024; ++count) {
    post(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE));
  }
  must(eventually([&] { return is_readable(rig.context->async_fd); }) ? 0 : ETIMEDOUT);
  ibv_async_event event{};
  must(ibv_get_async_event(rig.context, &event));
  answer("first event", ibv_event_type_str(event.event_type));
  answer_whether("it names the CQ", event.element.cq == cq);
  ibv_ack_async_event(&event);
}

PROBE(notify, once_for_each_request) {
  EventRig rig;
  rig.deliver();
  answer("never armed", rig.take_events(0));
  describe_next(rig.cq);
  for (const std::string round : {"1", "2", "3", "4", "5"}) {
    must(ibv_req_notify_cq(rig.cq, 0));
    must(ibv_req_notify_cq(rig.cq, 0));
    answer("armed twice, round " + round, rig.take_events(0));
    rig.deliver();
    rig.deliver();
    answer("two messages, round " + round, rig.take_events(1));
    describe_next(rig.cq);
    describe_next(rig.cq);
  }
}

// The order of ibv_get_cq_event(3)'s example.
PROBE(notify, take_rearm_poll) {
  EventRig rig;
  for (const int solicited_only : {0, 1}) {
    const std::string kind = solicited_only != 0 ? "solicited: " : "any: ";
    must(ibv_req_notify_cq(rig.cq, solicited_only));
    rig.deliver(IBV_SEND_SOLICITED);
    answer(kind + "events", rig.take_events(1));
    must(ibv_req_notify_cq(rig.cq, solicited_only));
    describe_next(rig.cq);
    answer(kind + "events after arming again", rig.take_events(0));
    rig.deliver(IBV_SEND_SOLICITED);
    answer(kind + "events for the next message", rig.take_events(1));
    describe_next(rig.cq);
  }
}

PROBE(notify, completion_before_arming) {
  EventRig rig;
  rig.deliver();
  must(ibv_req_notify_cq(rig.cq, 0));
  answer("events", rig.take_events(1));
}

PROBE(notify, solicited_only) {
  EventRig rig;
  must(ibv_req_notify_cq(rig.cq, 1));
  rig.deliver();
  answer("unsolicited", rig.take_events(0));
  rig.deliver(IBV_SEND_SOLICITED);
  answer("solicited", rig.take_events(1));
  describe_rest(rig.cq);
  must(ibv_req_notify_cq(rig.cq, 1));
  must(ibv_req_notify_cq(rig.cq, 0));
  rig.deliver();
  answer("widened", rig.take_events(1));
  describe_rest(rig.cq);
  must(ibv_req_notify_cq(rig.cq, 1));
  rig.receive(rig.pair.b);
  must(move_to(rig.pair.b, IBV_QPS_ERR));
  answer("flush", rig.take_events(1));
}

PROBE(channel, poll_and_flags) {
  EventRig rig;
  for (const auto& [name, descriptor] : {std::pair<std::string, int>{"channel", rig.channel->fd},
                                         {"async", rig.context->async_fd}}) {
    answer(name + " when idle", poll_events(descriptor));
    answer(name + " descriptor flags", fcntl(descriptor, F_GETFD));
    answer_whether(name + " blocks", (fcntl(descriptor, F_GETFL) & O_NONBLOCK) == 0);
    must(fcntl(descriptor, F_SETFL, O_NONBLOCK));
  }
  ibv_cq* fired = nullptr;
  void* owner = nullptr;
  ibv_async_event event{};
  answer("get without blocking", returned(ibv_get_cq_event(rig.channel, &fired, &owner)));
  answer("get async without blocking", returned(ibv_get_async_event(rig.context, &event)));
  must(ibv_req_notify_cq(rig.cq, 0));
  rig.deliver();
  eventually([&] { return rig.has_event(); });
  answer("with an event", poll_events(rig.channel->fd));
  rig.take_events(1);
  answer("after it", poll_events(rig.channel->fd));
  answer("references", rig.channel->refcnt);
  answer("destroy while in use", returned(ibv_destroy_comp_channel(rig.channel)));
}

PROBE(channel, edge_triggered) {
  EventRig rig;
  const int epoll = epoll_create1(0);
  epoll_event interest{.events = EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET};
  must(epoll_ctl(epoll, EPOLL_CTL_ADD, rig.channel->fd, &interest));
  const auto edge = [&] { return epoll_wait(epoll, &interest, 1, 0) == 1; };
  answer_whether("edge when idle", soon(edge));
  const auto ask = [&](const std::string& event) {
    answer("edge for the " + event, eventually(edge) ? interest.events : 0);
    answer_whether("another edge for the " + event, soon(edge));
  };
  must(ibv_req_notify_cq(rig.cq, 0));
  rig.deliver();
  ask("first event");
  ibv_cq* const other = rig.make_cq(rig.channel);
  const Pair pair = rig.connect(rig.make_qp(rig.init_attr(IBV_QPT_RC, other)), rig.make_qp());
  must(ibv_req_notify_cq(other, 0));
  run(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE));
  ask("second event, with the first unread");
  must(ibv_destroy_qp(pair.a));
  must(ibv_destroy_cq(other));
  answer("events that are left", rig.take_events(1));
  answer_whether("edge after taking them", soon(edge));
  close(epoll);
}

PROBE(channel, signals) {
  for (const int flags : {0, SA_RESTART}) {
    EventRig rig;
    answer(flags == 0 ? "plain handler" : "SA_RESTART", wait_through_signals(rig, flags));
  }
}

PROBE(channel, wait_before_arming) {
  EventRig rig;
  auto waiter = std::async(std::launch::async, [&] {
    ibv_cq* fired = nullptr;
    void* owner = nullptr;
    return returned(ibv_get_cq_event(rig.channel, &fired, &owner));
  });
  answer_whether("it waits",
                 waiter.wait_for(std::chrono::milliseconds{300}) == std::future_status::timeout);
  must(ibv_req_notify_cq(rig.cq, 0));
  rig.deliver();
  answer("after arming", waiter.get());
  ibv_ack_cq_events(rig.cq, 1);
}

PROBE(channel, sigio) {
  static std::atomic<bool> signalled;
  EventRig rig;
  std::signal(SIGIO, [](int) { signalled = true; });
  must(fcntl(rig.channel->fd, F_SETOWN, getpid()));
  must(fcntl(rig.channel->fd, F_SETFL, O_ASYNC));
  must(ibv_req_notify_cq(rig.cq, 0));
  rig.deliver();
  answer_whether("signalled", eventually([] { return signalled.load(); }));
}

PROBE(channel, destroying_a_cq) {
  const Rig owner;
  for (const bool is_taken : {false, true}) {
    Rig rig;
    ibv_comp_channel* const channel = must(ibv_create_comp_channel(rig.context));
    ibv_cq* cq = rig.make_cq(channel);
    const Pair pair = rig.connect(rig.make_qp(rig.init_attr(IBV_QPT_RC, cq)), rig.make_qp());
    must(ibv_req_notify_cq(cq, 0));
    run(pair.a, rig.request(pair, IBV_WR_RDMA_WRITE));
    eventually([&] { return is_readable(channel->fd); });
    must(ibv_destroy_qp(pair.a));
    if (void* context = nullptr; is_taken) {
      must(ibv_get_cq_event(channel, &cq, &context));
      auto destroyer = std::async(std::launch::async, ibv_destroy_cq, cq);
      answer_whether("it waits for the acknowledgement", !soon([&] {
                       return destroyer.wait_for(std::chrono::seconds{0}) ==
                              std::future_status::ready;
                     }));
      ibv_ack_cq_events(cq, 1);
      answer("after the acknowledgement", returned(destroyer.get()));
    } else {
      answer("with an unread event", returned(ibv_destroy_cq(cq)));
      answer_whether("the event stays", is_readable(channel->fd));
      answer("a CQ on another context's channel",
             created(ibv_create_cq(owner.context, 1, nullptr, channel, 0)));
    }
    must(ibv_destroy_comp_channel(channel));
  }
}

}  // namespace probe
