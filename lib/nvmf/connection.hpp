// A host's queue on its QP, and the commands that it has sent.
#pragma once

#include "lib/nvmf/queue.hpp"
#include "lib/nvmf/shares.hpp"

namespace nvmf {

struct Connection;
struct Flow;

// A command, from its arrival until the host has acknowledged the answer. It keeps no shared
// receive, so commands that wait for a stalled disk cannot stop others from arriving.
struct Slot {
  Request request;
  Connection* connection;
  Flow* flow;
  Slot* next;
  bool is_fetching;
  bool is_answered;
  Time arrival;
  BufferPools::Lease buffer;
  std::vector<std::byte> saved_data;  // what was in the capsule, if the command has to wait
  Completion completion;
  rdmadev_sge data_element;
  rdmadev_sge completion_element;
};

// A connection's commands for one namespace, or those that name none. They start in order, and do
// not wait behind the commands of another flow.
struct Flow {
  std::shared_ptr<Namespace> space;   // keeps it open for these commands, even once it is removed
  Shares::OfPoller* share = nullptr;  // the namespace's
  unsigned commands = 0;
  List<Slot> waiting;  // for room in the send queue, or for a buffer
  size_t buffer_bytes = 0;
  bool is_open = false;    // Queue::host_check() is over
  bool was_held = false;   // it has been pending
  bool is_listed = false;  // among the poller's waiting flows
  Flow* next = nullptr;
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
  std::atomic<bool> is_closed = false;  // the files' workers read it too
  bool is_established = false;
  bool is_listed = false;  // among the poller's busy connections
  bool is_sending_event = false;
  Connection* next = nullptr;
  Time deadline;  // for the next sign of life while it sends, or for the stage

  // These are sized when the connection is accepted.
  std::vector<Slot> slots;
  std::vector<Slot*> free_slots;
  std::vector<rdmadev_send_wr> unposted;

  Flow general_flow;                       // of the commands that name no namespace
  std::map<const Namespace*, Flow> flows;  // each is made for its namespace's first command
  Flow* last_flow = &general_flow;

  List<Slot> posted;  // in the send queue's order
  unsigned waiting = 0;
  unsigned admitted = 0;
  unsigned on_disk = 0;
};

}  // namespace nvmf
