#include "lib/compat/verbs/memory_monitor.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <span>

#include "lib/base/host_page.hpp"
#include "lib/compat/call.hpp"
#include "lib/compat/verbs/memory_hooks.hpp"
#include "lib/compat/verbs/process_maps.hpp"
#include "lib/emu/local/unpinned_card.hpp"
#include "lib/emu/memory_fault.hpp"
#include "lib/rdmadev/device.hpp"

namespace compat {
namespace {

using rdmadev::emu::PageRange;
using rdmadev::emu::PageState;
using rdmadev::emu::UnpinnedCard;

std::array<std::atomic<UnpinnedCard*>, most_devices> monitored_cards{};
std::atomic<unsigned> threads_using_cards = 0;

// The process's emulated cards, which cannot be closed while this exists.
class Cards {
 public:
  using Pause = std::array<UnpinnedCard::Pause, most_devices>;

  Cards() {
    ++threads_using_cards;
    for (UnpinnedCard* const card : monitored_cards) {
      if (card != nullptr) {
        places_[count_++] = card;
      }
    }
  }
  Cards(const Cards&) = delete;
  ~Cards() { --threads_using_cards; }

  std::span<UnpinnedCard* const> all() const { return {places_.data(), count_}; }

  bool watch_any_of(PageRange range) const {
    return std::ranges::any_of(all(), [&](auto* card) { return card->watches_any_of(range); });
  }

  Pause pause() const {
    Pause pauses;
    std::ranges::transform(all(), pauses.begin(), &UnpinnedCard::pause);
    return pauses;
  }

  void note_change(PageRange range, PageState state) const {
    for (UnpinnedCard* const card : all()) {
      card->note_change(range, state);
    }
  }

 private:
  std::array<UnpinnedCard*, most_devices> places_{};
  size_t count_ = 0;
};

PageRange pages_of(uintptr_t start, size_t length) {
  return {rdmadev::host_page().round_down(start), rdmadev::host_page().round_up(start + length)};
}

// Addresses are below 2^63, so only a failure is negative.
bool has_succeeded(long result) { return result >= 0; }

// madvise() reports a hole in its range with ENOMEM, after it has dealt with all the rest.
bool has_taken_effect(const SystemCall& call, long result) {
  return has_succeeded(result) || (call.number == SYS_madvise && result == -ENOMEM);
}

// Makes a call that may change the pages of these ranges. If a card has any of them, all stand
// still until `tell`, which gets the call's result, has told them what happened.
template <class Tell>
long make_changing(const Cards& cards, const SystemCall& call,
                   std::initializer_list<PageRange> ranges, const Tell& tell) {
  if (std::ranges::none_of(ranges, [&](PageRange range) { return cards.watch_any_of(range); })) {
    return call.make();
  }
  const Cards::Pause pause = cards.pause();
  const long result = call.make();
  if (has_taken_effect(call, result)) {
    tell(static_cast<uintptr_t>(result));
  }
  return result;
}

long make_changing(const Cards& cards, const SystemCall& call, PageRange range, PageState state) {
  return make_changing(cards, call, {range}, [&](uintptr_t) { cards.note_change(range, state); });
}

long on_mmap(const Cards& cards, const SystemCall& call) {
  const auto [start, length, protection, flags, file, offset] = call.arguments;
  if ((flags & MAP_FIXED) != 0) {
    return make_changing(cards, call, pages_of(start, length), PageState::gone);
  }
  // The address may have become free by a system call that we did not see.
  const long result = call.make();
  if (has_succeeded(result) && cards.watch_any_of(pages_of(result, length))) {
    const Cards::Pause pause = cards.pause();
    cards.note_change(pages_of(result, length), PageState::gone);
  }
  return result;
}

long on_mremap(const Cards& cards, const SystemCall& call) {
  const PageRange old = pages_of(call.arguments[0], call.arguments[1]);
  const size_t new_length = call.arguments[2];
  const bool is_fixed = (call.arguments[3] & MREMAP_FIXED) != 0;
  const PageRange replaced = is_fixed ? pages_of(call.arguments[4], new_length) : PageRange{};
  return make_changing(cards, call, {old, replaced}, [&](uintptr_t new_start) {
    const uintptr_t kept_end = pages_of(old.start, new_start == old.start ? new_length : 0).end;
    cards.note_change({kept_end, old.end}, PageState::gone);
    cards.note_change(replaced, PageState::gone);
  });
}

long on_mprotect(const Cards& cards, const SystemCall& call) {
  const auto protection = call.arguments[2];
  return make_changing(cards, call, pages_of(call.arguments[0], call.arguments[1]),
                       (protection & PROT_WRITE) != 0  ? PageState::read_write
                       : (protection & PROT_READ) != 0 ? PageState::read_only
                                                       : PageState::inaccessible);
}

// A shared mapping gets the same pages back when it is next touched, and a private one new pages.
void drop_private_pages(const Cards& cards, PageRange range) {
  ProcessMaps maps;
  for (ProcessMaps::Area area; maps.next(area) && area.start < range.end;) {
    if (area.is_shared && area.end > range.start) {
      cards.note_change({range.start, area.start}, PageState::gone);
      range.start = area.end;
    }
  }
  cards.note_change(range, PageState::gone);
}

long on_madvise(const Cards& cards, const SystemCall& call) {
  constexpr int guard_install = 102;  // MADV_GUARD_INSTALL, from Linux 6.13
  const PageRange range = pages_of(call.arguments[0], call.arguments[1]);
  switch (static_cast<int>(call.arguments[2])) {
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
      return make_changing(cards, call, {range},
                           [&](uintptr_t) { drop_private_pages(cards, range); });
    case MADV_REMOVE:
    case guard_install:
      return make_changing(cards, call, range, PageState::gone);
    case MADV_FREE:
      // Linux may drop such pages at any later time, unless they are pinned.
      return cards.watch_any_of(range) ? 0 : call.make();
    default:
      return call.make();
  }
}

long on_brk(const Cards& cards, const SystemCall& call) {
  const uintptr_t wanted = call.arguments[0];
  if (wanted == 0) {
    return call.make();
  }
  const auto page_end = [](uintptr_t address) { return pages_of(address, 0).end; };
  const uintptr_t old_end = page_end(SystemCall{SYS_brk}.make());
  return make_changing(cards, call, {{page_end(wanted), old_end}}, [&](uintptr_t new_end) {
    cards.note_change({page_end(new_end), old_end}, PageState::gone);
  });
}

long on_shmat(const Cards& cards, const SystemCall& call) {
  shmid_ds segment{};
  if ((call.arguments[2] & SHM_REMAP) == 0 ||
      shmctl(static_cast<int>(call.arguments[0]), IPC_STAT, &segment) != 0) {
    return call.make();
  }
  const uintptr_t start = pages_of(call.arguments[1], 0).start;
  return make_changing(cards, call, pages_of(start, segment.shm_segsz), PageState::gone);
}

// The call does not say how long the segment is, and mprotect() may have cut it into several areas.
long on_shmdt(const Cards& cards, const SystemCall& call) {
  PageRange segment{call.arguments[0], call.arguments[0]};
  ProcessMaps maps;
  for (ProcessMaps::Area area; maps.next(area) && area.start <= segment.end;) {
    if (area.start == segment.end && area.is_shared && area.offset == area.start - segment.start) {
      segment.end = area.end;
    }
  }
  return make_changing(cards, call, segment, PageState::gone);
}

// For a call that takes a file's pages between two offsets out of every mapping of it.
long make_cutting(const Cards& cards, const SystemCall& call, const struct stat& file,
                  uint64_t from, uint64_t to) {
  from = rdmadev::host_page().round_up(from);
  to = rdmadev::host_page().round_down(to);
  if (from >= std::min<uint64_t>(to, file.st_size)) {
    return call.make();
  }
  const bool spares_private_pages = call.number == SYS_fallocate;
  const auto each_range = [&](const auto& visit) {
    ProcessMaps maps;
    for (ProcessMaps::Area area; maps.next(area);) {
      const auto address_of = [&](uint64_t offset) {
        return area.start +
               std::min(std::max(offset, area.offset) - area.offset, area.end - area.start);
      };
      if (area.device == file.st_dev && area.inode == file.st_ino &&
          (area.is_shared || !spares_private_pages)) {
        visit(PageRange{address_of(from), address_of(to)});
      }
    }
  };
  bool is_watched = false;
  each_range([&](PageRange range) { is_watched |= cards.watch_any_of(range); });
  if (!is_watched) {
    return call.make();
  }
  const Cards::Pause pause = cards.pause();
  const long result = call.make();
  if (has_succeeded(result)) {
    each_range([&](PageRange range) { cards.note_change(range, PageState::gone); });
  }
  return result;
}

long on_truncate(const Cards& cards, const SystemCall& call) {
  struct stat file{};
  const int failure = call.number == SYS_truncate
                          ? stat(reinterpret_cast<const char*>(call.arguments[0]), &file)
                          : fstat(static_cast<int>(call.arguments[0]), &file);
  return failure == 0 ? make_cutting(cards, call, file, call.arguments[1], UINT64_MAX)
                      : call.make();
}

long on_fallocate(const Cards& cards, const SystemCall& call) {
  const auto [descriptor, mode, start, length, fifth, sixth] = call.arguments;
  struct stat file{};
  if ((mode & FALLOC_FL_PUNCH_HOLE) == 0 || fstat(static_cast<int>(descriptor), &file) != 0) {
    return call.make();
  }
  return make_cutting(cards, call, file, start, start + length);
}

long make_watched(const Cards& cards, const SystemCall& call) {
  switch (call.number) {
    case SYS_mmap:
      return on_mmap(cards, call);
    case SYS_munmap:
      return make_changing(cards, call, pages_of(call.arguments[0], call.arguments[1]),
                           PageState::gone);
    case SYS_mremap:
      return on_mremap(cards, call);
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      return on_mprotect(cards, call);
    case SYS_madvise:
      return on_madvise(cards, call);
    case SYS_brk:
      return on_brk(cards, call);
    case SYS_shmat:
      return on_shmat(cards, call);
    case SYS_shmdt:
      return on_shmdt(cards, call);
    case SYS_truncate:
    case SYS_ftruncate:
      return on_truncate(cards, call);
    case SYS_fallocate:
      return on_fallocate(cards, call);
    default:
      return call.make();
  }
}

// No hook sees another process truncate a file, or a system call that the program makes without the
// C library. Those show as a fault in the card's access.
struct sigaction earlier_on_segv;
struct sigaction earlier_on_bus;

bool is_fault_of_a_card(int signal, const siginfo_t& fault) {
  const Cards cards;
  const PageRange page = pages_of(reinterpret_cast<uintptr_t>(fault.si_addr), 1);
  const auto card = std::ranges::find_if(cards.all(), [&](UnpinnedCard* each) {
    return each->is_stepped_by_this_thread() && each->watches_any_of(page);
  });
  if (fault.si_code <= 0 || card == cards.all().end()) {
    return false;
  }
  if (signal == SIGBUS || fault.si_code == SEGV_MAPERR) {
    (*card)->note_change(page, PageState::gone);
  }
  return true;
}

void on_fault(int signal, siginfo_t* fault, void* context) {
  if (is_fault_of_a_card(signal, *fault)) {
    pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
    throw rdmadev::emu::MemoryFault{};
  }
  const struct sigaction& earlier = signal == SIGBUS ? earlier_on_bus : earlier_on_segv;
  const bool was_sent = fault->si_code <= 0;
  if (earlier.sa_handler == SIG_IGN && was_sent) {
    return;
  }
  const bool has_handler = earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN;
  if (!has_handler || (earlier.sa_flags & SA_RESETHAND) != 0) {
    std::signal(signal, SIG_DFL);
  }
  // With no handler, a real fault comes again when this returns, and then ends the process.
  if (has_handler) {
    (earlier.sa_flags & SA_SIGINFO) != 0 ? earlier.sa_sigaction(signal, fault, context)
                                         : earlier.sa_handler(signal);
  } else if (was_sent) {
    std::raise(signal);
  }
}

// The program's handler still runs with the mask and on the stack that it asked for.
void catch_faults(int signal, struct sigaction& earlier) {
  sigaction(signal, nullptr, &earlier);
  struct sigaction ours = earlier;
  ours.sa_sigaction = on_fault;
  ours.sa_flags = static_cast<int>((ours.sa_flags & ~SA_RESETHAND) | SA_SIGINFO);
  sigaction(signal, &ours, nullptr);
}

// Code is best changed while the program has only one thread.
[[gnu::constructor]] void hook_early() {
  const auto is_emulated = [](DeviceNumber number) {
    return std::string_view{environment::value_for(environment::device, number)}.starts_with(
        "emu_");
  };
  if (std::ranges::any_of(all_devices(), is_emulated)) {
    hook_memory_calls();
  }
}

}  // namespace

long on_memory_call(const SystemCall& call) {
  const Cards cards;
  if (cards.all().empty()) {
    return call.make();
  }
  const Uncancellable scope;
  const int errno_before = errno;
  const long result = make_watched(cards, call);
  errno = errno_before;
  return result;
}

void memory_monitor::start(rdmadev_device* device) {
  if (auto* const card = dynamic_cast<UnpinnedCard*>(&device->function())) {
    card->start_watching();
    monitored_cards[selected_device()] = card;
  }
}

void memory_monitor::stop() {
  monitored_cards[selected_device()] = nullptr;
  while (threads_using_cards != 0) {
    rdmadev::sleep_for(std::chrono::microseconds{100});
  }
}

void memory_monitor::stop_in_forked_child() {
  std::ranges::fill(monitored_cards, nullptr);
  threads_using_cards = 0;
}

void memory_monitor::prepare() {
  if (monitored_cards[selected_device()] == nullptr) {
    return;
  }
  if (!hook_memory_calls()) {
    explain("the C library's munmap() cannot be watched here, so deregister before you free");
  }
  // As late as possible, since a handler that the program installs afterwards replaces ours.
  static std::once_flag once;
  std::call_once(once, [] {
    catch_faults(SIGSEGV, earlier_on_segv);
    catch_faults(SIGBUS, earlier_on_bus);
  });
}

}  // namespace compat
