#include "test/probes/probe.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <regex>
#include <stdexcept>
#include <thread>
#include <vector>

namespace probe {
namespace {

using namespace std::chrono_literals;

constexpr unsigned seconds_for_a_probe = 300;

struct NotOffered {
  const char* feature;
};

using Probe = std::pair<std::string, void (*)()>;

std::map<std::string, void (*)()>& all_probes() {
  static std::map<std::string, void (*)()> probes;
  return probes;
}

std::string chosen_device;
std::string running_probe;
std::chrono::milliseconds patience = 5s;

std::string errno_name(int code) {
  const char* const name = strerrorname_np(code);
  return name != nullptr && code != 0 ? name : "errno " + std::to_string(code);
}

bool within(std::chrono::milliseconds time, const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  for (auto pause = 50us; std::chrono::steady_clock::now() < deadline; pause += pause / 4) {
    if (condition()) {
      return true;
    }
    std::this_thread::sleep_for(pause);
  }
  return condition();
}

struct Port {
  bool infiniband = false;
  int gid_index = 0;
  ibv_gid gid{};
};

const Port& port() {
  static const Port found = [] {
    ibv_context* const context = open_device();
    ibv_port_attr attr{};
    must(ibv_query_port(context, 1, &attr));
    Port own{.infiniband = attr.link_layer == IBV_LINK_LAYER_INFINIBAND};
    for (ibv_gid_entry entry{}; !own.infiniband; ++own.gid_index) {
      must(own.gid_index < attr.gid_tbl_len ? 0 : ENODATA);
      if (ibv_query_gid_ex(context, 1, own.gid_index, &entry, 0) == 0 &&
          entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.raw[0] == 0) {
        break;
      }
    }
    must(ibv_query_gid(context, 1, own.gid_index, &own.gid));
    must(ibv_close_device(context));
    return own;
  }();
  return found;
}

void run_one(const Probe& probe) {
  running_probe = probe.first;
  alarm(seconds_for_a_probe);
  try {
    probe.second();
    answer("end", "reached");
  } catch (const NotOffered& missing) {
    answer("end", std::string{"needs "} + missing.feature);
  } catch (const std::exception& error) {
    answer("end", error.what());
  }
}

// A child runs the probes. If one kills it, that is the probe's answer, and a new child goes on.
void run_all(const std::vector<Probe>& probes) {
  auto& next = *static_cast<size_t*>(
      mmap(nullptr, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  while (next < probes.size()) {
    if (fork() == 0) {
      for (; next < probes.size(); ++next) {
        run_one(probes[next]);
      }
      _exit(0);
    }
    int status = 0;
    wait(&status);
    if (next < probes.size()) {
      running_probe = probes[next++].first;
      answer("end", "the process died with status " + std::to_string(status));
    }
  }
}

}  // namespace

bool add_probe(const char* name, void (*run)()) { return all_probes().emplace(name, run).second; }

void answer(const std::string& question, const std::string& text) {
  dprintf(STDOUT_FILENO, "answer\t%s\t%s\t%s\n", running_probe.c_str(), question.c_str(),
          text.c_str());
}
void answer(const std::string& question, int64_t number) {
  answer(question, std::to_string(number));
}
void answer_whether(const std::string& question, bool yes) { answer(question, yes ? "yes" : "no"); }

std::string returned(int result) {
  const int code = errno;
  return result == 0  ? "ok"
         : result > 0 ? errno_name(result)
                      : std::to_string(result) + " " + errno_name(code);
}

std::string created(const void* object) { return object != nullptr ? "ok" : errno_name(errno); }

void needs(bool offered, const char* feature) {
  if (!offered) {
    throw NotOffered{feature};
  }
}

void must(int result, int line) {
  if (result != 0) {
    const std::string text = returned(result);
    throw std::runtime_error("line " + std::to_string(line) + " failed: " + text);
  }
}

bool eventually(const std::function<bool()>& condition) { return within(patience, condition); }
bool soon(const std::function<bool()>& condition) { return within(20ms, condition); }

short poll_events(int descriptor) {
  pollfd input{.fd = descriptor, .events = ~short{0}};
  // Asking for this would make poll() spin.
  constexpr short busy_loop = -0x8000;
  input.events &= ~busy_loop;
  poll(&input, 1, 0);
  return input.revents;
}

bool is_readable(int descriptor) { return (poll_events(descriptor) & POLLIN) != 0; }

const std::string& device_name() { return chosen_device; }

ibv_context* open_device() {
  ibv_device** const list = must(ibv_get_device_list(nullptr));
  ibv_device** device = list;
  while (*device != nullptr && chosen_device != ibv_get_device_name(*device)) {
    ++device;
  }
  ibv_context* const context = ibv_open_device(must(*device));
  ibv_free_device_list(list);
  return must(context);
}

bool is_infiniband() { return port().infiniband; }
int gid_index() { return port().gid_index; }
ibv_gid own_gid() { return port().gid; }

}  // namespace probe

int main(int argc, char** argv) try {
  using namespace probe;
  if (argc != 4) {
    std::fputs("usage: probes DEVICE PATIENCE_MS NAME_PATTERN\n", stderr);
    return 2;
  }
  chosen_device = argv[1];
  patience = std::chrono::milliseconds{std::stoi(argv[2])};
  const std::regex pattern{argv[3]};
  std::vector<Probe> chosen;
  for (const auto& probe : all_probes()) {
    if (std::regex_search(probe.first, pattern)) {
      chosen.emplace_back(probe);
    }
  }
  run_all(chosen);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "probes: %s\n", error.what());
  return 2;
}
