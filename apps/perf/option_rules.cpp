#include "apps/perf/option_rules.hpp"

#include <bit>

#include "apps/common/memory.hpp"
#include "apps/perf/catalog.hpp"

namespace perf {
namespace {

constexpr uint64_t max_buffer_bytes = 2ULL << 30;
// Each takes one of the client's ephemeral ports.
constexpr uint64_t max_connections = 48000;

void check_service(const Options& options) {
  const Test& test = *options.test;
  if ((options.ud || options.srq == Srq::basic) && !test.has(Test::sends)) {
    fail("{} applies to send-lat and send-bw, not to {}", options.ud ? "UD" : "--srq", test.name);
  }
  if (options.srq == Srq::xrc && !test.has(Test::one_verb)) {
    fail("XRC applies to the send, write, read and atomic tests, not to {}", test.name);
  }
  if (options.ud && options.srq == Srq::xrc) {
    fail("UD excludes XRC, which is a reliable service");
  }
  if ((options.uc || options.immediate) && !(test.has(Test::one_verb) && test.has(Test::inlines))) {
    fail("{} applies to the send and write tests, not to {}", options.uc ? "UC" : "--imm",
         test.name);
  }
  if (options.uc && (options.cm || options.srq != Srq::none)) {
    fail("UC QPs take neither --cm nor --srq");
  }
  if (!options.faults.empty() && (options.ud || options.uc || test.has(Test::bare_wire))) {
    fail("--faults needs a transport that resends, which {} lacks", options.ud   ? "UD"
                                                                    : options.uc ? "UC"
                                                                                 : test.name);
  }
}

void check_posting(const Options& options) {
  const Test& test = *options.test;
  if (options.inline_limit && !test.has(Test::inlines)) {
    fail("--inline applies to the send, write and tag tests, not to {}", test.name);
  }
  if (options.post_list != 0 && !test.has(Test::bursts)) {
    fail("--post-list applies to the bandwidth tests on verbs, not to {}", test.name);
  }
  if (const uint32_t least = options.verify ? std::bit_ceil(options.post_list) : options.post_list;
      options.depth < least) {
    fail("--post-list {} needs a --depth of {} or more{}", options.post_list, least,
         options.verify ? ", since --verify rounds the depth down to a power of two" : "");
  }
  if (!options.events) {
    return;
  }
  if (!test.has(Test::one_verb) && test.name != "tag-lat") {
    fail("--events applies to the send, write, read, atomic and tag tests, not to {}", test.name);
  }
  if (test.name == "write-lat" && !options.immediate) {
    fail("write-lat watches memory, which raises no event: add --imm");
  }
  if (options.bidir || options.is_loopback()) {
    fail("--events needs a thread for each end and direction, so it excludes --bidir and loopback");
  }
}

void check_connections(const Options& options) {
  const Test& test = *options.test;
  if (options.cm && (options.srq == Srq::xrc || test.has(Test::bare_wire))) {
    fail("--cm connects RC and UD QPs, which {} does not use",
         options.srq == Srq::xrc ? "XRC" : test.name);
  }
  if (!test.has(Test::connects)) {
    return;
  }
  if (options.qps != 1 || options.idle_qps != 0 || options.bidir || options.all_sizes ||
      options.duration_s != 0) {
    fail(
        "{} makes --iters connections, so --qps, --idle-qps, --bidir, --all-sizes and --duration "
        "do not apply",
        test.name);
  }
  if (options.iters > max_connections) {
    fail("{} keeps its connections open, so --iters may be {} at most", test.name, max_connections);
  }
}

void check_combination(const Options& options) {
  const Test& test = *options.test;
  if (test.has(Test::fixed_size) && options.size != test.default_size) {
    fail("{} moves {} bytes, so --size cannot be {}", test.name, test.default_size, options.size);
  }
  if (test.has(Test::needs_payload) && options.size == 0) {
    fail("{} needs a --size of 1 or more", test.name);
  }
  if (test.has(Test::fixed_size) && options.all_sizes) {
    fail("{} moves {} bytes, so --all-sizes does not apply", test.name, test.default_size);
  }
  if (test.has(Test::bare_wire) &&
      (options.qps != 1 || options.idle_qps != 0 || options.lcores != 1 || options.bidir)) {
    fail("{} uses one bare queue, so --qps, --idle-qps, --lcores and --bidir do not apply",
         test.name);
  }
  if (test.has(Test::managed) &&
      (options.qps != 1 || options.idle_qps != 0 || options.lcores != 1 || options.cm)) {
    fail("{} uses QP1 alone, so --qps, --idle-qps, --lcores and --cm do not apply", test.name);
  }
  if (test.has(Test::latency) && options.bidir) {
    fail("--bidir applies to bandwidth tests, not to {}", test.name);
  }
  if (options.bidir && options.is_loopback()) {
    fail("--bidir needs two ends: add --listen or --peer, or drop --dev");
  }
  if (options.iters < options.lcores) {
    fail("--iters must give each of the {} lcores a message", options.lcores);
  }
  if (test.has(Test::bare_wire) && options.emu != Options{}.emu) {
    fail("{} uses no emulator, so --emu does not apply", test.name);
  }
  if (test.has(Test::bare_wire) && options.tos != 0) {
    fail("{} sends no IP packets, so --tos does not apply", test.name);
  }
  if (test.has(Test::bare_wire) && options.via != "memif") {
    fail("{} times a bare port, which a fabric lacks: use --via memif", test.name);
  }
  if (test.has(Test::bare_wire) && options.is_loopback()) {
    fail("{} times a port between two ends: add --listen or --peer, or drop --dev", test.name);
  }
}

void check_memory(const Options& options) {
  const bool each_qp_has_one = options.verify && !options.test->has(Test::latency);
  const uint64_t buffers = uint64_t{options.lcores} * (each_qp_has_one ? options.qps : 1);
  const uint64_t bytes = buffers * (options.all_sizes ? largest_swept_size : options.size);
  if (each_qp_has_one && bytes > max_buffer_bytes) {
    fail(
        "--verify needs a buffer for each QP, so --lcores times --qps times --size may be 2G at "
        "most");
  }
  const uint64_t ends_here = options.listen || !options.peer.empty() ? 1 : 2;
  const uint64_t directions = options.bidir ? 2 : 1;
  app::require_memory(bytes * ends_here * directions, "buffers of --size for all --lcores");
}

}  // namespace

void check_options(const Options& options) {
  check_connections(options);
  check_service(options);
  check_posting(options);
  check_combination(options);
  check_memory(options);
}

}  // namespace perf
