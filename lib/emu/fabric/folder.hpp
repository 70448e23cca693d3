// A fabric's folder, opened: for its members, and for the operator's tool.
#pragma once

#include "lib/base/close_on_fork.hpp"
#include "lib/emu/fabric/broadcast_log.hpp"
#include "lib/emu/fabric/shared_state.hpp"

namespace rdmadev::emu::fabric {

// Gives pages of a mapped file their memory now, so that a full file system is not a SIGBUS later.
bool give_memory(void* start, size_t size);

class Folder {
 public:
  static Result<Folder> open(const std::string& path);

  const std::string& path() const { return path_; }
  SharedState& state() const { return file().state; }
  Member& member(unsigned place) const { return state().members[place]; }
  BroadcastLog& broadcasts_of(unsigned place) const { return file().broadcasts[place]; }

  CloseOnFork open_member(unsigned place) const;
  // Whether a device has the place, in a process that is alive.
  bool is_occupied(unsigned place) const;

  // Makes every member look at the shared state again, and wakes those that sleep.
  void announce_change() const;
  // Call after publishing work for that member. True if it may be asleep and not have seen it.
  bool is_asleep(unsigned place) const;
  // Call after publishing work for that member. Pass its FIFO's descriptor, if that is open.
  void wake(unsigned place, int member_file = -1) const;

 private:
  struct File {
    SharedState state;
    std::array<BroadcastLog, place_count> broadcasts;
  };

  Folder(std::string path, FileMapping memory)
      : path_(std::move(path)), memory_(std::move(memory)) {}
  File& file() const { return *reinterpret_cast<File*>(memory_.get()); }

  std::string path_;
  FileMapping memory_;
};

}  // namespace rdmadev::emu::fabric
