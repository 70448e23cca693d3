// The RDMA side of one thread: its connections, on one CQ and one shared receive queue.
#pragma once

#include <unordered_map>

#include "lib/nvmf/buffer.hpp"
#include "lib/nvmf/queue.hpp"

namespace nvmf {

struct Connection;

// A receive, and then the command that arrived in it, until the host has acknowledged the answer.
struct Slot {
  Request request;
  Connection* connection;
  Slot* next;
  bool is_fetching;
  std::byte* page;    // for data in the capsule, or any other that fit
  std::byte* buffer;  // for larger data
  Completion completion;
  rdmadev_sge data_element;
  rdmadev_sge completion_element;
  rdmadev_sge receive_elements[2];
};

class SlotList {
 public:
  Slot* front() const { return front_; }
  size_t size() const { return size_; }

  void push(Slot& slot) {
    slot.next = nullptr;
    (size_++ == 0 ? front_ : back_->next) = &slot;
    back_ = &slot;
  }

  Slot& pop() {
    --size_;
    return *std::exchange(front_, front_->next);
  }

 private:
  Slot* front_ = nullptr;
  Slot* back_ = nullptr;
  size_t size_ = 0;
};

struct Connection {
  // On the way out, each stage waits for the device to give back more of what the QP holds.
  enum class Stage { open, awaiting_last_receive, awaiting_marker, awaiting_disks };

  Queue queue;
  uint16_t depth;
  uintptr_t serial;
  rdmadev::CmId id;
  rdmadev::Qp qp;
  uint32_t qp_number = 0;

  Stage stage = Stage::open;
  bool is_closed = false;
  bool is_established = false;
  bool is_listed = false;  // among the poller's busy connections
  bool is_sending_event = false;
  Time deadline;  // for the next sign of life while it sends, or for the stage

  SlotList waiting;  // for room in the send queue, or for a buffer
  SlotList posted;   // in the send queue's order
  unsigned admitted = 0;
  unsigned on_disk = 0;
  size_t buffer_bytes = 0;
  std::vector<rdmadev_send_wr> unposted;
};

// A message from the thread that hears the device's and the connection manager's events.
struct Order {
  enum class Kind { accept, close, fail, last_receive_taken, close_all, device_failed };

  Kind kind;
  uintptr_t serial = 0;
  // For accept.
  rdmadev::CmId id = nullptr;
  PortAddress port = {};
  uint16_t queue_id = 0;
  uint16_t depth = 0;
};

enum class Activity { idle, waiting, busy };

class Poller {
 public:
  static constexpr unsigned max_connections = 1024;

  struct Sizes {
    unsigned slots;
    unsigned small_buffers;
    unsigned large_buffers;
  };

  Poller(rdmadev_device* device, rdmadev_pd* pd, Subsystems& subsystems, Sizes sizes);
  Poller(const Poller&) = delete;
  ~Poller();

  Activity poll(Time now);
  Counters& counters() { return counters_; }

  // Any thread may call these. The load counts a connection from its order to its end.
  void order(Order order);
  unsigned load() const { return load_; }

 private:
  static constexpr size_t small_buffer_size = 128 << 10;

  struct Pool {
    size_t buffer_size;
    std::vector<std::byte*> free;
  };

  // poller.cpp: the life of a connection
  void take_orders();
  void accept(Order& order);
  void close(Connection& connection, std::string_view reason);
  void fail_connection(Connection& connection, std::string_view reason);
  void post_marker(Connection& connection);
  void check_connections();
  void check_open(Connection& connection);
  bool try_destroy(Connection& connection);
  void send_event(Connection& connection);

  // data_path.cpp: the life of a command
  void take_completion(const rdmadev_wc& completion);
  void take_capsule(Slot& slot, const rdmadev_wc& completion);
  void take_sends_until(Slot& last);
  void take_disk_job(const DiskJob& job);
  void serve_busy_connections();
  void list_as_busy(Connection& connection);
  void admit(Connection& connection);
  bool find_memory(Slot& slot);
  Pool& pool_for(uint32_t length);
  void transfer(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags);
  void post(Slot& slot);
  void execute(Slot& slot);
  void respond(Slot& slot);
  void retire(Slot& slot);
  void recycle(Slot& slot);
  void post_receives();

  // What a request's wr_id points to, in its low bits.
  enum Tag : uint64_t { receive_of_slot, send_of_slot, event_of_connection, marker_of_connection };
  static constexpr uint64_t tag_mask = 3;
  static uint64_t tagged(void* object, Tag tag) {
    return reinterpret_cast<uintptr_t>(object) | tag;
  }

  rdmadev_device* device_;
  rdmadev_pd* pd_;
  Subsystems& subsystems_;
  Counters counters_{};
  Time now_;
  Time next_check_;
  bool has_device_failed_ = false;

  // Declared so that each goes before what it uses.
  Buffer memory_;
  Pool small_buffers_{small_buffer_size};
  Pool large_buffers_{max_transfer};
  rdmadev::Cq cq_;
  rdmadev::Srq srq_;
  std::unordered_map<uintptr_t, std::unique_ptr<Connection>> connections_;  // by serial
  Disks disks_;

  std::unordered_map<uint32_t, Connection*> by_qp_number_;
  Connection* last_heard_ = nullptr;
  std::vector<Connection*> busy_;
  std::vector<rdmadev_recv_wr> unposted_receives_;

  alignas(64) std::atomic<bool> has_orders_ = false;
  std::atomic<unsigned> load_ = 0;
  std::mutex orders_mutex_;
  std::vector<Order> orders_;
};

void refuse(rdmadev_cm_id* id, Refusal reason, Counters& counters);

}  // namespace nvmf
