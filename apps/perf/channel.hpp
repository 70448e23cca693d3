// The control connection between the two ends: lines of text on a stream socket.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "apps/perf/options.hpp"
#include "lib/base/file_descriptor.hpp"

namespace perf {

using Clock = std::chrono::steady_clock;

class Channel {
 public:
  // For --listen and --peer.
  static Channel accept(const Options& options);
  static Channel connect(const Options& options);
  // For two ends that are about to fork.
  static std::pair<Channel, Channel> pair();

  void close() { socket_ = {}; }

  // Delivers what it can. If the peer is gone, receive() says so, after its last words.
  void send(const std::string& line) const;
  // The next line that is not empty, if one comes in this time.
  std::optional<std::string> receive(std::chrono::milliseconds wait);

  // Unlike close(), does not reset the connection under a line that is still on its way.
  void hang_up() const;

  // Shows the peer that this end is alive, a few times a second at most.
  void keep_alive();
  Clock::duration silence() const { return Clock::now() - last_heard_; }

 private:
  explicit Channel(int socket) : socket_(socket) {}
  static Channel listen(const Options& options);
  void tune_for_lines() const;
  std::optional<std::string> take_line();

  rdmadev::FileDescriptor socket_;
  std::string received_;
  Clock::time_point last_heard_ = Clock::now();
  Clock::time_point last_kept_alive_ = Clock::now();
};

}  // namespace perf
