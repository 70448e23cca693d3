// The host memory in which the firmware keeps its contexts.
#pragma once

#include <unordered_map>

#include "pmd/mlx5/driver/command_queue.hpp"

namespace rdmadev::mlx5 {

// The function that pages are lent for.
struct PageUser {
  uint16_t function_id;
  bool embedded_cpu;
};

// It never waits, since a request can arrive while any other command is in flight.
class FirmwarePages {
 public:
  FirmwarePages(CommandQueue& commands, DmaMemory& memory) : commands_(commands), memory_(memory) {}

  // Below zero, the firmware has pages to return.
  void request(PageUser function, int32_t count);
  // Answers the requests in turn, and returns the error of one that failed.
  Result<> poll();

  bool idle() const { return requests_.empty(); }
  size_t lent() const { return lent_; }

 private:
  struct Request {
    PageUser function;
    int32_t count;
  };

  Result<> begin(Request request);
  Result<Command> answer(Request request);
  Result<> end();
  Result<> stock(size_t count);

  CommandQueue& commands_;
  DmaMemory& memory_;
  reserve::Deque<Request> requests_;
  std::optional<Command> command_;  // answers the first request
  std::vector<DmaBuffer> chunks_;
  // Both have room for every page, so that a reply needs no allocation.
  std::vector<Iova> spare_;
  std::unordered_map<Iova, bool> is_lent_;
  size_t lent_ = 0;
};

}  // namespace rdmadev::mlx5
