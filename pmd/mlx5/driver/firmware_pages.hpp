// The host memory in which the firmware keeps its contexts.
#pragma once

#include <unordered_set>

#include "pmd/mlx5/driver/command_queue.hpp"

namespace rdmadev::mlx5 {

// It never waits, since a request can arrive while any other command is in flight.
class FirmwarePages {
 public:
  FirmwarePages(CommandQueue& commands, DmaMemory& memory) : commands_(commands), memory_(memory) {}

  // Below zero, the firmware has pages to return.
  void request(uint16_t function, int32_t count);
  // Answers the requests in turn, and returns the error of one that failed.
  Result<> poll();

  bool idle() const { return requests_.empty(); }
  size_t lent() const { return lent_.size(); }

 private:
  struct Request {
    uint16_t function;
    int32_t count;
  };

  Result<> begin(Request request);
  Result<> end(Request request);
  Result<> stock(size_t count);

  CommandQueue& commands_;
  DmaMemory& memory_;
  std::deque<Request> requests_;
  std::optional<Command> command_;  // answers the first request
  std::vector<Iova> offered_;       // by that command
  std::vector<DmaBuffer> chunks_;
  std::vector<Iova> spare_;
  std::unordered_set<Iova> lent_;
};

}  // namespace rdmadev::mlx5
