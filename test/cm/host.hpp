// An application of the connection manager, in the few parts that tests put together.
#pragma once

#include <rdmadev_cm.h>

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "test/net/station.hpp"

namespace rdmadev::test {

struct Address {
  Address(const std::string& ip, uint16_t port);
  explicit Address(const sockaddr_storage& from) : storage(from) {}

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  std::string ip() const;
  uint16_t port() const;

  sockaddr_storage storage{};
};

rdmadev_cm_info info_of(rdmadev_cm_id* id);

// A device with a channel.
class Host {
 public:
  explicit Host(rdmadev_device* opened);

  rdmadev_cm_id* create_id(uint32_t port_space = RDMADEV_CM_PS_TCP);
  rdmadev_cm_id* listen(const Address& address, uint32_t backlog = 0,
                        uint32_t port_space = RDMADEV_CM_PS_TCP);
  rdmadev_cm_id* resolve(const Address& peer, uint32_t port_space = RDMADEV_CM_PS_TCP);

  rdmadev_cm_event next_event();
  // Throws if the next event is another.
  rdmadev_cm_event expect(uint32_t type);

  rdmadev_device* device;
  rdmadev_pd* pd = nullptr;
  rdmadev_cm_channel* channel = nullptr;
  // Runs at each turn of a wait.
  std::function<void()> meanwhile = [] {};
};

// An id that it destroys, with a QP and memory that the peer may read and write.
class End {
 public:
  static constexpr uint32_t slot_size = 8192;
  static constexpr uint32_t receive_slots = 16;
  static constexpr uint32_t all_access = RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE;

  End(Host& owner, rdmadev_cm_id* own_id, rdmadev_qp_type type = RDMADEV_QPT_RC);
  End(const End&) = delete;
  ~End();

  // Attaches the QP, and fills its receive queue.
  void attach(uint32_t access = all_access);
  void post_receives();
  rdmadev_qp_attr qp_attr() const;

  // Two slots that no receive uses.
  std::span<char> scratch(unsigned which) { return slot(receive_slots + which); }
  // Runs one request to its end, and gives its status.
  uint32_t run(rdmadev_send_wr request, std::span<char> data);
  void send(std::string_view message, const rdmadev_send_wr& request = {.opcode = RDMADEV_WR_SEND});
  // The message is empty if the receive failed.
  std::string receive();

  Host& host;
  rdmadev_cm_id* id;
  rdmadev_qp* qp = nullptr;
  rdmadev_mr* mr = nullptr;
  rdmadev_wc last_received{};

 private:
  std::span<char> slot(uint64_t index) {
    return std::span{memory_}.subspan(index * slot_size, slot_size);
  }
  rdmadev_sge element(std::span<char> data) const;
  void post_receive(uint64_t index);
  rdmadev_wc complete(rdmadev_cq* cq);

  std::vector<char> memory_;
  rdmadev_cq* send_cq_ = nullptr;
  rdmadev_cq* receive_cq_ = nullptr;
};

// Letters, which differ from call to call.
std::string random_text(size_t length);

// Sends, reads and writes in both directions, and throws if any data differs.
void carry_data(End& one, End& other);

}  // namespace rdmadev::test
