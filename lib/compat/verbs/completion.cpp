// Completion queues, with the classic and the extended way to poll them.
#include "lib/compat/verbs/completion.hpp"

#include <sched.h>

#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

// Runs a poll with all the guards. `poll` gives a count, and so does this, or a negative errno.
int guard_poll(Cq& cq, const Section& blocker, const auto& poll) {
  constexpr unsigned empty_polls_per_yield = 64;
  int count = 0;
  bool in_vain = false;
  const int error = through(cq.gate, blocker, [&] {
    if (--cq.native->polls_until_progress < 0) {
      cq.native->device.progress_and_poll(*cq.native, nullptr, 0);
      // A card needs no steps, and the progress thread also looks at its events.
      constexpr int polls_between_looks_at_card = 1024;
      if (cq.emulators_thread == nullptr) {
        cq.native->polls_until_progress = polls_between_looks_at_card;
      }
    }
    count = poll();
    // A step of an emulated card can use up several batches of receives. Were each poll to step it,
    // a program would fall behind until its queue is empty, and an RNR NAK stops the sender for
    // long.
    constexpr int large_batch = 8;
    constexpr int polls_to_catch_up = 4;
    if (count >= large_batch) {
      cq.native->polls_until_progress =
          std::max(cq.native->polls_until_progress, polls_to_catch_up);
    }
    cq.empty_polls = count == 0 ? cq.empty_polls + 1 : 0;
    in_vain = count == 0 && cq.empty_polls % empty_polls_per_yield == 0;
    return 0;
  });
  if (cq.emulators_thread != nullptr) {
    // What the program waits for is the work of another thread, which may need this CPU.
    if (in_vain) {
      sched_yield();
    }
    cq.emulators_thread->note_poll();
  }
  return error != 0 ? -error : count;
}

int poll_classic(ibv_cq* cq, int wanted, ibv_wc* out) { return self(cq).poll(cq, wanted, out); }

template <class Result, auto field>
Result read_field(ibv_cq_ex* cq) {
  return translate(self(cq).current).*field;
}

void add_reader_calls(ibv_cq_ex& cq) {
  cq.end_poll = [](ibv_cq_ex* handle) { self(handle).reading.close(); };
  cq.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  cq.read_vendor_err = read_field<uint32_t, &ibv_wc::vendor_err>;
  cq.read_byte_len = read_field<uint32_t, &ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* handle) { return translate(self(handle).current).imm_data; };
  cq.read_qp_num = read_field<uint32_t, &ibv_wc::qp_num>;
  cq.read_src_qp = read_field<uint32_t, &ibv_wc::src_qp>;
  cq.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  cq.read_slid = read_field<uint32_t, &ibv_wc::slid>;
  cq.read_sl = read_field<uint8_t, &ibv_wc::sl>;
  cq.read_dlid_path_bits = read_field<uint8_t, &ibv_wc::dlid_path_bits>;
  cq.read_tm_info = [](ibv_cq_ex* handle, ibv_wc_tm_info* info) {
    const rdmadev_wc& current = self(handle).current;
    const bool matched = (current.wc_flags & RDMADEV_WC_TM_MATCH) != 0;
    *info = matched ? ibv_wc_tm_info{current.tm_tag, current.tm_priv} : ibv_wc_tm_info{};
  };
}

int request_notification(ibv_cq* handle, int solicited_only) {
  Cq& cq = self(handle);
  // Without a channel, nobody could hear of it.
  if (cq.channel == nullptr) {
    return 0;
  }
  return through(cq.gate, [&] {
    cq.set_armed(true);
    return rdmadev_arm_cq(cq.native, solicited_only) == 0
               ? 0
               : refusal(call_on(handle, "ibv_req_notify_cq"));
  });
}

// Programs lean on the room that cards add: they have a power of two, less one entry.
uint32_t entries_for(uint32_t wanted) {
  const uint32_t most = device_info().max_cqe;
  return wanted == 0 || wanted > most ? wanted : std::min(std::bit_ceil(wanted + 1) - 1, most);
}

Cq* make_cq(ibv_context* context, const ibv_cq_init_attr_ex& attr) {
  require_own(context);
  require(attr.comp_vector == 0, EINVAL, "there is one completion vector");
  require((attr.comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)) == 0, EINVAL,
          "the CQ's comp_mask holds an unknown bit");
  require(
      (attr.wc_flags & ~uint64_t{IBV_WC_STANDARD_FLAGS | uint32_t{IBV_WC_EX_WITH_TM_INFO}}) == 0,
      EOPNOTSUPP, "completions have no time stamp, VLAN or flow tag");
  require((attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) == 0 ||
              (attr.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0,
          EOPNOTSUPP, "a CQ cannot ignore an overrun");
  require(attr.channel == nullptr || attr.channel->context == context, EBADF,
          "the channel is another context's");
  auto cq = std::make_unique<Cq>();
  cq->context = context;
  cq->channel = attr.channel;
  cq->cq_context = attr.cq_context;
  cq->cqe = static_cast<int>(entries_for(attr.cqe));
  cq->emulators_thread = device_info().doorbell == RDMADEV_DOORBELL_TRAPPED ? &progress() : nullptr;
  add_reader_calls(*cq);
  const rdmadev_cq_attr wanted{
      .size = sizeof wanted, .cqe = entries_for(attr.cqe), .context = cq->classic()};
  check(rdmadev_create_cq(device(), &wanted, &cq->native));
  choose_calls(*cq);
  if (attr.channel != nullptr) {
    ++std::atomic_ref{attr.channel->refcnt};
  }
  return adopt(std::move(cq), context, {maybe(attr.channel)});
}

}  // namespace

// A flush follows from another failure or from ibv_modify_qp, and there may be thousands.
void explain_failure(const rdmadev_wc& completion) {
  if (is_verbose() && completion.status != RDMADEV_WC_WR_FLUSH_ERR) {
    narrate("ibv_poll_cq: {}", rdmadev_wc_explain(&completion));
  }
}

int poll_translated(ibv_cq* cq, int wanted, ibv_wc* out) {
  rdmadev_cq* const native = self(cq).native;
  std::array<rdmadev_wc, 64> burst;
  int done = 0;
  while (done < wanted) {
    const int asked = std::min<int>(wanted - done, burst.size());
    const int count = native->poll(native, burst.data(), asked);
    for (const rdmadev_wc& completion : std::span{burst}.first(count)) {
      rdmadev::CompletionWriter<ibv_wc>::put(out[done++], completion);
    }
    if (count < asked) {
      break;
    }
  }
  return done;
}

int poll_guarded(ibv_cq* cq, int wanted, ibv_wc* out, int (*poll)(ibv_cq*, int, ibv_wc*)) {
  return guard_poll(self(cq), never_open, [&] { return poll(cq, wanted, out); });
}

int refuse_attribute(ibv_cq_ex* handle) {
  if (self(handle).gate.is_inherited()) {
    return ENODEV;
  }
  call_on(self(handle).classic(), "ibv_start_poll").say("comp_mask must be 0");
  return EINVAL;
}

int read_guarded(ibv_cq_ex* handle, bool is_first) {
  Cq& cq = self(handle);
  const int count = guard_poll(cq, is_first ? cq.reading : never_open, [&] {
    if (cq.native->poll(cq.native, &cq.current, 1) == 0) {
      return 0;
    }
    show_current(cq, is_first);
    if (cq.status != IBV_WC_SUCCESS) {
      explain_failure(cq.current);
    }
    return 1;
  });
  return count > 0 ? 0 : count == 0 ? ENOENT : -count;
}

void Cq::set_armed(bool now) {
  if (armed.exchange(now) != now) {
    self(channel).armed_cqs += now ? 1 : -1;
    progress().count_armed(now ? 1 : -1);
  }
}

void Cq::release() {
  check(rdmadev_destroy_cq(native));
  drop_events(context, classic());
  set_armed(false);
  if (channel != nullptr) {
    self(channel).events.extract(this);
    --std::atomic_ref{channel->refcnt};
  }
}

void add_completion_calls(verbs_context& table) {
  table.context.ops.poll_cq = with_shift<Verb::poll, poll_classic>();
  table.context.ops.req_notify_cq = with_shift<Verb::other, request_notification>();
  table.create_cq_ex = [](ibv_context* context, ibv_cq_init_attr_ex* attr) {
    return result_or_null([&]() -> ibv_cq_ex* { return make_cq(context, *attr); },
                          {"ibv_create_cq_ex"});
  };
}

}  // namespace compat

using namespace compat;

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  const ibv_cq_init_attr_ex attr{static_cast<uint32_t>(cqe), cq_context, channel,
                                 static_cast<uint32_t>(comp_vector)};
  return result_or_null([&] { return make_cq(context, attr)->classic(); });
}

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  const auto resize = [&] {
    const auto lock = checked(cq).gate.enter();
    // A card would have sent by now what was posted, and programs count on those completions.
    for (int step = 0; step < 100; ++step) {
      rdmadev_progress(device());
    }
    check(rdmadev_resize_cq(native_of(cq), entries_for(cqe)));
    cq->cqe = static_cast<int>(entries_for(cqe));
  };
  return errno_of(resize, call_on(cq));
}

int ibv_destroy_cq(ibv_cq* cq) { return destroy_checked(cq); }
