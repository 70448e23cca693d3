#include "apps/testpmd/session.hpp"

#include <poll.h>
#include <unistd.h>

#include <thread>

#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

using namespace std::chrono_literals;

std::string_view event_text(uint32_t type) {
  static const std::map<uint32_t, std::string_view> texts = {
      {RDMADEV_EVENT_CQ_ERR, "overran"},
      {RDMADEV_EVENT_QP_FATAL, "failed"},
      {RDMADEV_EVENT_QP_REQ_ERR, "refused an invalid request"},
      {RDMADEV_EVENT_QP_ACCESS_ERR, "refused a remote access"},
      {RDMADEV_EVENT_COMM_EST, "got its first packet"},
      {RDMADEV_EVENT_SQ_DRAINED, "has drained its send queue"},
      {RDMADEV_EVENT_QP_LAST_WQE_REACHED, "takes no more shared receives"},
      {RDMADEV_EVENT_SRQ_ERR, "failed"},
      {RDMADEV_EVENT_SRQ_LIMIT_REACHED, "fell below its limit"},
      {RDMADEV_EVENT_DEVICE_FATAL, "the device has failed, and was stopped"},
      {RDMADEV_EVENT_PORT_ACTIVE, "link up"},
      {RDMADEV_EVENT_PORT_ERR, "link down"},
      {RDMADEV_EVENT_LID_CHANGE, "the LID changed"},
      {RDMADEV_EVENT_PKEY_CHANGE, "a P_Key changed"},
      {RDMADEV_EVENT_CLIENT_REREGISTER, "the subnet manager asks clients to register again"},
      {RDMADEV_EVENT_GID_CHANGE, "a GID changed"},
  };
  const auto text = texts.find(type);
  return text != texts.end() ? text->second : "an unknown event";
}

std::string summary_of(const app::Device& device) {
  const rdmadev_port_info port = device.port();
  const bool ethernet = port.link_layer == RDMADEV_LINK_LAYER_ETHERNET;
  return fmt::format(
      "{}, {}, MTU {}, link {}", device.info().name,
      ethernet ? app::gid_text(device.path().dgid) : fmt::format("InfiniBand, LID {}", port.lid),
      port.active_mtu, port.state == RDMADEV_PORT_ACTIVE ? "up" : "down");
}

}  // namespace

Session::Session(const Grammar& language, const std::vector<std::string>& specs)
    : grammar(language), cleared_counters(specs.size()) {
  for (const std::string& spec : specs) {
    mad_servers.emplace_back(devices.emplace_back(spec).handle());
  }
  // A cable's first end learns of the second within a few steps.
  for (const auto deadline = Clock::now() + 20ms; Clock::now() < deadline;) {
    tick();
  }
  for (size_t number = 0; number < devices.size(); ++number) {
    take_events(number);
    fmt::print("Device {}: {}\n", number, summary_of(devices[number]));
  }
}

void Session::close() {
  mad_servers.clear();
  for (app::Device& each : devices) {
    each.close();
  }
}

void Session::run(const Call& call) {
  call.command->run(*this, call);
  next_look_ = {};
  fmt::print("{}", tick(true));
}

std::string Session::take_events(size_t device) {
  std::string news;
  for (rdmadev_event event{}; rdmadev_get_event(devices[device].handle(), &event) == 0;) {
    const std::string subject =
        event.element.qp != nullptr ? objects.name_of(event.element.qp) + " " : "";
    news += fmt::format("Device {}: {}{}\n", device, subject, event_text(event.type));
    if (event.type == RDMADEV_EVENT_DEVICE_FATAL) {
      failed_device = device;
    }
  }
  return news;
}

std::string Session::look_around() {
  std::string news = forwarding.take_failures();
  for (size_t number = 0; number < devices.size(); ++number) {
    news += take_events(number);
    for (const std::string& line : mad_servers[number].serve()) {
      news += fmt::format("Device {}: {}\n", number, line);
    }
  }
  if (stats_period != 0s && forwarding.is_running() && Clock::now() > last_stats_ + stats_period) {
    last_stats_ = Clock::now();
    news += forwarding.stats();
  }
  return news;
}

std::string Session::tick(bool hurry) {
  const bool forwards_here = forwarding.step_main_lcore();
  for (app::Device& each : devices) {
    rdmadev_progress(each.handle());
  }
  if (!forwards_here && !hurry) {
    usleep(1000);
  }
  if (Clock::now() < next_look_) {
    return {};
  }
  next_look_ = Clock::now() + 1ms;
  return look_around();
}

bool Session::wait_until(Clock::duration limit, const std::function<bool()>& done) {
  // Only this thread's own waiting counts, in case the host holds it up.
  for (Clock::duration waited{}; !done();) {
    if (waited >= limit) {
      return false;
    }
    if (take_interrupt()) {
      fail("interrupted");
    }
    const Clock::time_point start = Clock::now();
    fmt::print("{}", tick(true));
    std::this_thread::yield();
    waited += std::min<Clock::duration>(Clock::now() - start, 20ms);
  }
  return true;
}

size_t Session::device_number(const std::string& word) const {
  const std::optional<uint64_t> number = parse_quantity(word);
  if (!number || *number >= devices.size()) {
    fail("there is no device {}: the devices are {}", word, fmt::join(names_for("DEV"), ", "));
  }
  return *number;
}

std::vector<size_t> Session::device_numbers(const std::string& word) const {
  std::vector<size_t> numbers;
  for (const std::string& each : word == "all" ? names_for("DEV") : Words{word}) {
    numbers.push_back(device_number(each));
  }
  return numbers;
}

Words Session::names_for(std::string_view placeholder) const {
  if (placeholder != "DEV" && placeholder != "ADDRESS") {
    return objects.names(placeholder);
  }
  Words numbers;
  for (size_t number = 0; number < devices.size(); ++number) {
    numbers.push_back(std::to_string(number));
  }
  return numbers;
}

std::string hex_dump(std::span<const std::byte> bytes) {
  constexpr size_t width = 16;
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += width) {
    std::string digits;
    std::string letters;
    bool is_blank = offset != 0;
    for (const std::byte byte : bytes.subspan(offset, std::min(width, bytes.size() - offset))) {
      const auto code = std::to_integer<unsigned char>(byte);
      digits += fmt::format(" {:02x}", code);
      letters += std::isprint(code) != 0 ? static_cast<char>(code) : '.';
      is_blank = is_blank && code == 0;
    }
    text += is_blank ? "" : fmt::format("  {:04x} {:{}}  {}\n", offset, digits, 3 * width, letters);
  }
  return text;
}

bool input_waits() {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, 0) == 1;
}

}  // namespace testpmd
