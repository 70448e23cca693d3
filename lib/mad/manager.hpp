// A device's MAD agent, as the rest of the library sees it. Everything here needs the device's
// management lock, which callbacks hold too.
#pragma once

#include <functional>
#include <memory>

#include "lib/base/clock.hpp"
#include "lib/mad/counters.hpp"
#include "lib/rdmadev/mad_port.hpp"
#include "lib/rdmadev/management.hpp"

namespace rdmadev::mad {

class Dispatcher;

// Destroying it ends the callbacks, even from inside one. It must go before its manager does.
class Subscription {
 public:
  virtual ~Subscription() = default;
};

class Manager final : public Task {
 public:
  using MadHandler =
      std::function<void(const MadBytes& mad, const rdmadev_mad_address& source, Time now)>;
  using PathHandler = std::function<void(Result<rdmadev_sa_path> path, Time now)>;

  // The device's manager, which the first call makes.
  static Result<Manager*> start(Device& device);

  Manager(Device& device, std::unique_ptr<Dispatcher> dispatcher);
  ~Manager() override;

  bool step(Time now) override;

  Result<std::unique_ptr<Subscription>> serve(const rdmadev_mad_agent_attr& attr,
                                              MadHandler handler);
  // Sends the bytes once, as they are, when there is room and the peer's MAC is known.
  void post(const MadBytes& mad, const rdmadev_mad_address& to);
  // Waits until what is queued has left the port. False if nothing leaves for so long.
  bool flush(Duration patience);
  // Asks the SA three times within the timeout. The handler is called once, from a step.
  Result<std::unique_ptr<Subscription>> query_path(const rdmadev_gid& dgid, Duration timeout,
                                                   PathHandler handler);
  // ENETDOWN until a subnet manager has configured the port.
  Result<rdmadev_mad_address> sa_address();

  Device& device() const { return device_; }
  Dispatcher& dispatcher() const { return *dispatcher_; }
  const Counters& counters() const;

 private:
  void publish_counters();

  Device& device_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)> published_{};
};

}  // namespace rdmadev::mad
