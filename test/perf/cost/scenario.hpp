// The shapes of request whose cost callgrind counts, on rdmadev and on libibverbs alike. It counts
// the instructions inside the calls that a rig's counted_post*() and counted_poll() make. The
// device works between posting and polling, so only the shape "empty-poll" polls in vain.
#pragma once

#include <fmt/format.h>
#include <valgrind/callgrind.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace cost {

// Numbered as both interfaces number them. libibverbs has no fast registration, so there
// `register_key` binds a type 2 window, which is the same kind of WQE.
enum class Operation : uint8_t {
  write,
  write_imm,
  send,
  send_imm,
  read,
  compare_swap,
  fetch_add,
  invalidate_key,
  register_key,
  send_invalidate,
};

enum class Transport : uint8_t { rc, ud, xrc };

constexpr uint32_t element_bytes = 64;
constexpr uint32_t receive_element_bytes = 512;
constexpr uint32_t most_elements = 4;
constexpr uint32_t buffer_bytes = 4096;
constexpr uint32_t target_offset = 2048;  // what lies before it is sent
constexpr uint32_t largest_burst = 32;
constexpr uint32_t messages_in_row = 64;
constexpr uint32_t depth = 256;
constexpr uint32_t qkey = 0x1234;

struct Request {
  bool is_atomic() const {
    return operation == Operation::compare_swap || operation == Operation::fetch_add;
  }
  bool changes_key() const {
    return operation == Operation::register_key || operation == Operation::invalidate_key;
  }
  bool is_received() const {
    return operation == Operation::send || operation == Operation::send_imm ||
           operation == Operation::send_invalidate || operation == Operation::write_imm;
  }
  uint32_t element_length() const {
    return is_atomic() ? sizeof(uint64_t) : inline_bytes != 0 ? inline_bytes : element_bytes;
  }

  Operation operation;
  uint16_t elements = 1;
  uint16_t inline_bytes = 0;
  bool signalled = true;
  uint16_t message = 0;  // its place in the burst, which picks its key
};

// A message's cost includes posting and polling the receive that it takes, if any.
struct Shape {
  uint32_t most(uint16_t Request::* field) const {
    return requests.empty() ? 0 : std::ranges::max(requests, {}, field).*field;
  }
  bool has(Operation operation) const {
    return std::ranges::count(requests, operation, &Request::operation) != 0;
  }
  bool needs_keys() const {
    return has(Operation::register_key) || has(Operation::send_invalidate);
  }

  std::string_view name;
  std::vector<Request> requests;  // of one message
  Transport transport = Transport::rc;
  bool shares_receives = true;
  uint16_t receive_elements = 1;
  uint32_t qps = 1;              // a burst is dealt out among them, and they share the CQs
  uint32_t signal_interval = 1;  // in messages
  bool is_random = false;        // a message is one of the requests, drawn with a fixed seed
  bool polls_for_more = false;   // than there is
};

inline std::vector<Shape> all_shapes() {
  using enum Operation;
  const Request unsignalled_write{.operation = write, .signalled = false};
  return {
      {"write", {{write}}},
      {"write-imm", {{write_imm}}},
      {"write-2-elements", {{write, 2}}},
      {"write-4-elements", {{write, 4}}},
      {"write-inline-8", {{write, 1, 8}}},
      {"write-inline-64", {{write, 1, 64}}},
      {"write-inline-256", {{write, 1, 256}}},
      {.name = "write-unsignalled", .requests = {{write}}, .signal_interval = largest_burst},
      {.name = "write-16-qps", .requests = {{write}}, .qps = 16},
      {"read", {{read}}},
      {"compare-swap", {{compare_swap}}},
      {"fetch-add", {{fetch_add}}},
      {"send", {{send}}},
      {.name = "send-no-srq", .requests = {{send}}, .shares_receives = false},
      {"send-imm", {{send_imm}}},
      {"send-invalidate", {{send_invalidate}}},
      {"send-inline-32", {{send, 1, 32}}},
      {.name = "send-2-elements", .requests = {{send, 2}}, .receive_elements = 2},
      {.name = "send-4-elements", .requests = {{send, 4}}, .receive_elements = 4},
      {.name = "ud", .requests = {{send}}, .transport = Transport::ud, .shares_receives = false},
      {"xrc", {{send}}, Transport::xrc},
      {"register-invalidate",
       {{.operation = register_key, .elements = 0, .signalled = false}, {invalidate_key, 0}}},
      {.name = "empty-poll", .polls_for_more = true},
      // A target's part in a read: rdmadev-nvmf's for a Linux host, and SPDK's.
      {.name = "nvme-read",
       .requests = {unsignalled_write, {send_invalidate, 1, 16}},
       .receive_elements = 2,
       .polls_for_more = true},
      {.name = "spdk-read",
       .requests = {unsignalled_write, {send}},
       .receive_elements = 2,
       .polls_for_more = true},
      {.name = "random-mix",
       .requests = {{write},
                    unsignalled_write,
                    {write, 3},
                    {write, 1, 100},
                    {write_imm},
                    {read},
                    {read, 2},
                    {compare_swap},
                    {fetch_add},
                    {send},
                    {send, 1, 48},
                    {send_imm, 2}},
       .is_random = true},
  };
}

inline void require(bool condition, std::string_view what) {
  if (!condition) {
    throw std::runtime_error(fmt::format("cannot {}", what));
  }
}

// Thrown by a rig whose device lacks something that the shape needs.
struct NotOffered {};

// The requests of `count` messages, from the one numbered `first` on.
inline std::vector<Request> burst_of(const Shape& shape, uint32_t first, uint32_t count) {
  std::vector<Request> burst;
  for (uint32_t message = 0; message < count; ++message) {
    std::span requests{shape.requests};
    if (shape.is_random) {
      requests = requests.subspan(std::mt19937{first + message}() % requests.size(), 1);
    }
    for (Request request : requests) {
      request.message = message;
      request.signalled &= (first + message + 1) % shape.signal_interval == 0;
      burst.push_back(request);
    }
  }
  return burst;
}

template <class Rig>
void run_burst(Rig& rig, const Shape& shape, uint32_t first, uint32_t messages) {
  const std::vector<Request> burst = burst_of(shape, first, messages);
  const uint32_t receives = std::ranges::count_if(burst, &Request::is_received);
  const uint32_t signalled = std::ranges::count_if(burst, &Request::signalled);
  if (shape.has(Operation::send_invalidate)) {
    rig.make_keys_valid(messages);
  }
  require(receives == 0 || rig.counted_post_receives(receives), "post receives");
  const size_t share = (burst.size() + shape.qps - 1) / shape.qps;
  for (size_t done = 0; done < burst.size(); done += share) {
    const uint32_t qp = (first + done / share) % shape.qps;
    require(rig.counted_post_sends(qp, rig.prepare(std::span{burst}.subspan(done, share))), "post");
    rig.pass_on_doorbells();
  }
  rig.let_device_finish(burst);
  const auto poll = [&](auto* cq, uint32_t expected) {
    require(rig.counted_poll(cq, shape.polls_for_more ? largest_burst : expected) == expected,
            "take every completion, with success, in one poll");
  };
  if (signalled != 0) {
    poll(rig.send_cq, signalled);
  }
  if (receives != 0) {
    poll(rig.receive_cq, receives);
  }
  for (uint32_t message = 0; burst.empty() && message < messages; ++message) {
    poll(rig.send_cq, 0);
  }
}

// A Rig has the shape's QPs, each connected to itself, a send CQ and a receive CQ. Callgrind writes
// two files for each length of burst. The lesser counts, since work that is due by the clock, such
// as a look at the card's health, falls into some row or other.
template <class Rig, class... Arguments>
void count(std::span<const Shape> shapes, std::string_view style, Arguments&... arguments) {
  for (const Shape& shape : shapes) {
    try {
      // The device may use a rig's memory until the process ends.
      Rig& rig = *new Rig(shape, arguments...);
      CALLGRIND_START_INSTRUMENTATION;
      // This binds the libraries' symbols.
      run_burst(rig, shape, 0, largest_burst);
      for (const uint32_t burst : {1U, 1U, 4U, 4U, largest_burst, largest_burst}) {
        if (shape.requests.empty() && burst != 1) {
          break;
        }
        CALLGRIND_ZERO_STATS;
        for (uint32_t first = 0; first < messages_in_row; first += burst) {
          run_burst(rig, shape, first, burst);
        }
        const auto name = fmt::format("{} {} {} {}", shape.name, burst, style, messages_in_row);
        CALLGRIND_DUMP_STATS_AT(name.c_str());
      }
    } catch (const NotOffered&) {
      fmt::print("{} {}: not offered\n", style, shape.name);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("{} {}: {}", style, shape.name, error.what()));
    }
  }
}

}  // namespace cost
