// What a device does with the MADs and RMPP transfers that this program's commands send it.
#pragma once

#include "apps/testpmd/grammar.hpp"
#include "apps/testpmd/mad_agent.hpp"

namespace testpmd {

class MadServer {
 public:
  // With it the port also answers ARP, pings and its subnet manager.
  explicit MadServer(rdmadev_device* device);

  // Answers Get and Set with the data that they carry. Returns a line for each message.
  Words serve();
  // Null until one has come.
  const rdmadev_mad_message* last_message() const { return last_.get(); }

 private:
  MadAgent agent_;
  MadMessage last_;
};

}  // namespace testpmd
