#include "lib/emu/qemu/server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "lib/emu/qemu/proxy.hpp"
#include "lib/emu/qemu/qtest.hpp"
#include "lib/emu/qemu/slot.hpp"

namespace rdmadev::emu::qemu {
namespace {

struct Card {
  std::unique_ptr<Slot> slot;
  Proxy proxy;
};

// Returns our end of a connection. The other end stays open across exec, for QEMU.
Result<FileDescriptor> connect_to_qemu(std::vector<FileDescriptor>& their_ends) {
  std::array<int, 2> ends;
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    return fail(errno, "cannot make a socket for QEMU: {}", std::strerror(errno));
  }
  their_ends.emplace_back(ends[1]);
  fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  return FileDescriptor{ends[0]};
}

Result<pid_t> start(std::vector<std::string>& command) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const pid_t child = fork();
  if (child < 0) {
    return fail(errno, "cannot start {}: {}", command[0], std::strerror(errno));
  }
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(words[0], words.data());
    perror(words[0]);
    _exit(127);
  }
  return child;
}

void forward_signals_to(pid_t child) {
  static std::atomic<pid_t> target;
  target = child;
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int received) { kill(target, received); });
  }
}

void send_requests(Slot& slot, Qtest& qtest) {
  if (slot.take_iommu_request()) {
    auto registers = std::make_shared<VtdRegisters>();
    qtest.read32(VtdRegisters::status_address, [=](uint64_t value) { registers->status = value; });
    qtest.read64(VtdRegisters::root_table_address, [=, &slot](uint64_t value) {
      registers->root_table = value;
      slot.set_iommu(*registers);
    });
  }
  // qtest can write anywhere, so only the interrupt controllers' range is passed on.
  for (const MsiMessage& message : slot.take_interrupts()) {
    if (message.address >> 20 == 0xfee) {
      qtest.write32(message.address, message.data);
    }
  }
}

// Steps each card, and says when to do so again.
Time step_cards(std::span<Card> cards, Qtest& qtest) {
  const Time now = Clock::now();
  Time next = never;
  for (Card& card : cards) {
    next = std::min(next, card.slot->step(now) ? now : card.slot->next_deadline());
  }
  // One batch at a time bounds the queue, and merges the interrupts that are raised meanwhile.
  if (qtest.idle()) {
    for (Card& card : cards) {
      send_requests(*card.slot, qtest);
    }
  }
  qtest.flush();
  return next;
}

void wait_for_input(std::span<pollfd> inputs, Time deadline) {
  const Time now = Clock::now();
  const std::chrono::nanoseconds left = std::max(deadline, now) - now;
  const timespec timeout{left.count() / 1'000'000'000, left.count() % 1'000'000'000};
  ppoll(inputs.data(), inputs.size(), &timeout, nullptr);
}

// Returns when QEMU hangs up.
Result<> serve(std::span<Card> cards, Qtest& qtest) {
  std::vector<pollfd> inputs(2 * cards.size() + 1);
  for (bool connected = true; connected;) {
    const Time deadline = step_cards(cards, qtest);
    for (size_t i = 0; i < cards.size(); ++i) {
      inputs[2 * i] = {cards[i].proxy.descriptor(), POLLIN};
      inputs[2 * i + 1] = {cards[i].slot->wake_descriptor(), POLLIN};
    }
    inputs.back() = {qtest.descriptor(), POLLIN};
    wait_for_input(inputs, deadline);

    if (inputs.back().revents != 0) {
      connected &= RDMADEV_TRY(qtest.receive());
    }
    for (size_t i = 0; i < cards.size(); ++i) {
      if (inputs[2 * i].revents != 0) {
        connected &= RDMADEV_TRY(cards[i].proxy.serve());
      }
    }
  }
  return {};
}

}  // namespace

Result<int> run_qemu(std::vector<std::string> command, std::span<const ModelFactory> factories) {
  if (factories.size() > max_cards) {
    return fail(EINVAL, "a guest takes at most {} devices, not {}", max_cards, factories.size());
  }
  std::vector<FileDescriptor> their_ends;
  std::vector<Card> cards;
  for (const ModelFactory& factory : factories) {
    auto slot = RDMADEV_TRY(Slot::create(first_device_number + cards.size(), factory));
    Proxy proxy{RDMADEV_TRY(connect_to_qemu(their_ends)), *slot};
    command.insert(
        command.end(),
        {"-device", fmt::format("x-pci-proxy-dev,id=rdmadev{},fd={},addr={:x}.0", cards.size(),
                                their_ends.back().get(), slot->device_number())});
    cards.push_back({std::move(slot), std::move(proxy)});
  }
  Qtest qtest{RDMADEV_TRY(connect_to_qemu(their_ends))};
  command.insert(command.end(),
                 {"-chardev", fmt::format("socket,id=qtest,fd={}", their_ends.back().get()),
                  "-qtest", "chardev:qtest", "-qtest-log", "none"});

  const pid_t child = RDMADEV_TRY(start(command));
  their_ends.clear();
  forward_signals_to(child);
  const Result<> served = serve(cards, qtest);
  if (!served) {
    kill(child, SIGKILL);
  }
  // Hanging up frees a QEMU that is still waiting for a reply.
  cards.clear();
  int status = 0;
  waitpid(child, &status, 0);
  return served.map(
      [&] { return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status); });
}

}  // namespace rdmadev::emu::qemu
