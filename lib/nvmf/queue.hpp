// A host's queue: checks and executes its commands. It knows no transport and reads no clock.
#pragma once

#include <optional>

#include "lib/nvmf/disks.hpp"
#include "lib/nvmf/subsystem.hpp"

namespace nvmf {

struct Request {
  Command command;

  Status status;
  uint64_t result;
  uint32_t length;  // of the command's data
  bool allows_longer_sgl;
  bool in_capsule;
  Namespace* space;
  // decode() points it at the data in the capsule, if any. The transport gives it a buffer.
  std::byte* data;
  // If the transport allows it, a read points `data` at the RAM disk, which the transport unpins.
  bool may_pin;
  bool is_pinned;
  DiskJob job;
  // Keeps the namespaces of a job that syncs them all. The transport drops it with the command.
  std::shared_ptr<const Namespaces> flushed_spaces;
};

/*
 * A transport takes each command through these steps, and skips to the last once it has a status:
 * decode(); fetch the data that the host sends; execute(); run the disk job; send the data that the
 * host gets; complete().
 */
class Queue {
 public:
  enum class Next { complete, disk_job, forget };

  // The counters are those of the thread that runs it.
  Queue(Subsystems& subsystems, Counters& counters, PortAddress port, uint16_t id, uint16_t depth,
        Time now, std::string peer = {});
  Queue(const Queue&) = delete;
  ~Queue();

  // The command is the start of a capsule of this size, whose data lie at capsule_data.
  // The request's namespace may go at the queue's next call, unless the transport takes a
  // reference to it.
  void decode(Request& request, uint32_t capsule_size, std::byte* capsule_data);
  Next execute(Request& request, Time now);
  Completion complete(const Request& request);
  void log_disk_failure(const DiskJob& job);

  // The transport asks before it starts the queue's first command for a namespace. If the answer
  // goes from `pending` to `unconfirmed`, it fails the commands that have waited with path_error,
  // and the host decides anew where they belong. If the namespace was removed meanwhile, they fail.
  enum class HostCheck { pending, confirmed, unconfirmed, removed };
  HostCheck host_check(const Namespace& space, Time now);

  // Answers an Asynchronous Event Request that execute() told the transport to forget.
  std::optional<Completion> take_event();

  // Why the transport must now close the connection, if it must.
  std::optional<std::string_view> check(Time now);
  // The connection is gone, and its disk jobs are abandoned.
  void end(std::string_view reason);

  const Controller* controller() const { return controller_.get(); }
  const std::string& peer() const { return peer_; }
  const Usage& usage() const { return usage_; }
  bool is_stale() const {
    return id_ != 0 && controller_ && controller_->epoch.load(std::memory_order_acquire) != epoch_;
  }

 private:
  Next execute_control(Request& request, Time now);
  Status check_command(Request& request);
  void follow_namespaces();
  Completion completion(uint16_t command_id, Status status, uint64_t result);
  void count_usage(uint64_t Usage::* member, uint64_t amount = 1);
  void note_failure(const Request& request);

  // fabrics.cpp
  Status decode_fabrics(Request& request) const;
  Next execute_fabrics(Request& request, Time now);
  Status refuse(const Request& request, Status status, std::string_view cause);
  Status refuse_parameter(Request& request, uint32_t place, std::string_view cause);
  Status check_host(const Request& request, const Subsystem& subsystem, std::string_view host);
  Status connect(Request& request, Time now);
  Status connect_admin(Request& request, Subsystem& subsystem, Time now);
  Status connect_io(Request& request, Subsystem& subsystem);

  Subsystems& subsystems_;
  Counters& counters_;
  PortAddress port_;
  std::string peer_;
  uint16_t id_;
  uint16_t size_;
  uint16_t head_ = 0;
  uint32_t epoch_ = 0;
  Time created_;
  std::shared_ptr<Subsystem> subsystem_;  // the controller's, which a reload may remove
  std::shared_ptr<Controller> controller_;
  // An I/O queue's own reference to its subsystem's list, so that commands take no lock.
  std::shared_ptr<const Namespaces> namespaces_;
  uint32_t generation_ = 0;
  Usage usage_{};
};

}  // namespace nvmf
