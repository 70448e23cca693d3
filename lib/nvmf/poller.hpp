// The RDMA side of one thread: its connections, on one CQ and one shared receive queue.
#pragma once

#include <unordered_map>

#include "lib/nvmf/connection.hpp"

namespace nvmf {

// A message from the thread that hears the device's and the connection manager's events.
struct Order {
  enum class Kind {
    accept,
    close,
    fail,
    last_receive_taken,
    close_all,
    queues_failed,
    device_failed
  };

  Kind kind;
  uintptr_t serial = 0;
  // For accept.
  rdmadev::CmId id = nullptr;
  PortAddress port = {};
  std::string peer = {};
  uint16_t queue_id = 0;
  uint16_t depth = 0;
};

enum class Activity { idle, waiting, busy };

class Poller {
 public:
  static constexpr unsigned max_connections = 1024;

  struct Sizes {
    unsigned receives;
    BufferPools::Counts buffers;

    size_t bytes() const { return receives * sizeof(Receive) + BufferPools::bytes_of(buffers); }
  };

  // `number` is its place in Shares.
  Poller(rdmadev_device* device, rdmadev_event_channel* events, rdmadev_pd* pd,
         Subsystems& subsystems, const Sizes& sizes, unsigned number);
  Poller(const Poller&) = delete;
  ~Poller();

  Activity poll(Time now);
  void refuse(const Order& accept, Refusal reason, std::string_view cause);
  rdmadev_cq* cq() const { return cq_.get(); }

  // Any thread may call these. The load counts a connection from its order to its end.
  // Orders have a fixed space, so that a full heap loses none: ask for room before each event.
  bool has_room_for_orders() const { return order_count_ < max_orders; }
  void order(Order order);
  unsigned load() const { return load_; }
  unsigned room() const { return have_queues_failed_ ? 0 : max_connections - load_; }

 private:
  static constexpr unsigned max_orders = 256;
  static constexpr unsigned max_completions = 64;  // in one poll

  struct Receive {
    Command command;
    std::byte data[max_in_capsule];
    rdmadev_sge element;
  };

  // poller.cpp: the life of a connection
  void make_queues();
  void replace_failed_queues();
  void take_orders();
  void close_all(std::string_view reason);
  void accept(Order& order);
  void prepare(Connection& connection, rdmadev_cm_id* id);
  void close(Connection& connection, std::string_view reason);
  void fail_connection(Connection& connection, std::string_view reason);
  void post_marker(Connection& connection);
  void check_connections();
  void check_open(Connection& connection);
  void check_closed(Connection& connection);
  static void drop_removed_flows(Connection& connection);
  void try_destroy(Connection& connection);
  void send_event(Connection& connection);

  // data_path.cpp: the life of a command
  void take_completion(const rdmadev_wc& completion);
  void take_capsule(Receive& receive, const rdmadev_wc& completion);
  Flow& flow_for(Connection& connection, Request& request);
  void take_sends_until(Slot& last);
  void take_disk_job(const DiskJob& job);
  void serve_waiting_flows();
  void save_waiting_data();
  void serve_busy_connections();
  void list_as_busy(Connection& connection);
  bool try_open(Flow& flow);
  void admit(Flow& flow);
  bool find_buffer(Slot& slot);
  static rdmadev_send_wr& add_send(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags,
                                   const rdmadev_sge& element);
  static void transfer(Slot& slot, rdmadev_wr_opcode opcode, uint8_t flags);
  void post(Slot& slot);
  void execute(Slot& slot);
  void respond(Slot& slot);
  void retire(Slot& slot);
  void recycle(Slot& slot);
  void queue_receive(Receive& receive);
  void post_receives();

  // What a request's wr_id points to, in its low bits.
  enum Tag : uint64_t { shared_receive, send_of_slot, event_of_connection, marker_of_connection };
  static constexpr uint64_t tag_mask = 3;
  static uint64_t tagged(void* object, Tag tag) {
    return reinterpret_cast<uintptr_t>(object) | tag;
  }

  rdmadev_device* device_;
  rdmadev_event_channel* events_;
  rdmadev_pd* pd_;
  Subsystems& subsystems_;
  Sizes sizes_;
  unsigned number_;
  Counters counters_{};
  Time now_;
  Time next_check_;
  bool has_device_failed_ = false;
  std::atomic<bool> have_queues_failed_ = false;  // the CQ or the SRQ, until both are replaced

  // Declared so that each goes before what it uses.
  Buffer receives_;
  BufferPools buffers_;
  rdmadev::Cq cq_;
  rdmadev::Srq srq_;
  std::unordered_map<uintptr_t, std::unique_ptr<Connection>> connections_;  // by serial
  Disks disks_;

  std::unordered_map<uint32_t, Connection*> by_qp_number_;
  Connection* last_heard_ = nullptr;
  List<Flow> waiting_flows_;
  List<Connection> busy_;  // they have sends to post, or may be ready to be destroyed
  std::vector<Slot*> arrived_with_data_;  // in this poll
  std::vector<rdmadev_recv_wr> unposted_receives_;
  std::vector<Order> taken_orders_;

  alignas(64) std::atomic<unsigned> order_count_ = 0;
  std::atomic<unsigned> load_ = 0;
  std::mutex orders_mutex_;
  std::vector<Order> orders_;
};

}  // namespace nvmf
