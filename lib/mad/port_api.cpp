// The port as management sees it, its limits, and its subnet administrator.
#include <thread>

#include "lib/mad/agent.hpp"
#include "lib/mad/sa.hpp"
#include "lib/rdmadev/api.hpp"

namespace rdmadev::mad {
namespace {

// The first segment's 32-bit payload length must cover the transfer, in any class.
constexpr uint64_t largest_max_transfer = uint64_t{3} << 30;

Result<MadPort*> infiniband_port(Device& device) {
  if (device.port().link_layer != RDMADEV_LINK_LAYER_INFINIBAND) {
    return fail(EOPNOTSUPP, "the port is Ethernet, not InfiniBand");
  }
  if (device.hca().mad_port() == nullptr) {
    return fail(EOPNOTSUPP, "{} carries no management datagrams", device.info().name);
  }
  return device.hca().mad_port();
}

Result<rdmadev_sa_path> await_path(Device& device, const rdmadev_gid& dgid, Duration timeout) {
  std::optional<Result<rdmadev_sa_path>> answer;
  std::atomic<bool> answered = false;
  std::unique_ptr<Subscription> query;
  {
    const auto lock = device.management().lock();
    query = RDMADEV_TRY(RDMADEV_TRY(Manager::start(device))
                            ->query_path(dgid, timeout, [&](Result<rdmadev_sa_path> path, Time) {
                              answer = std::move(path);
                              answered = true;
                            }));
  }
  for (; !answered; std::this_thread::yield()) {
    device.progress();
    // The service lcore may be the caller's own.
    device.management().step();
  }
  const auto lock = device.management().lock();
  query.reset();
  return *std::move(answer);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace
}  // namespace rdmadev::mad

using namespace rdmadev;

int rdmadev_mad_start(rdmadev_device* dev) {
  return api_call(__func__, {dev}, [&] {
    const auto lock = dev->management().lock();
    return mad::Manager::start(*dev).map([](mad::Manager*) {});
  });
}

int rdmadev_mad_set_limits(rdmadev_device* dev, rdmadev_mad_limits* limits) {
  return api_call(__func__, {dev, limits}, [&]() -> Result<> {
    using std::chrono::milliseconds;
    const rdmadev_mad_limits wanted = RDMADEV_TRY(read_sized(*limits));
    RDMADEV_TRY(check_range("max_transfer", wanted.max_transfer, 0, mad::largest_max_transfer));
    const auto lock = dev->management().lock();
    mad::Limits& own = RDMADEV_TRY(mad::Manager::start(*dev))->dispatcher().limits();
    if (wanted.transfer_timeout_ms != 0) {
      own.transfer_timeout = milliseconds{wanted.transfer_timeout_ms};
    }
    own.max_transfer = wanted.max_transfer != 0 ? wanted.max_transfer : own.max_transfer;
    own.max_reassembly = wanted.max_reassembly != 0 ? wanted.max_reassembly : own.max_reassembly;
    return write_sized(*limits, {.transfer_timeout_ms =
                                     static_cast<uint32_t>(own.transfer_timeout / milliseconds{1}),
                                 .max_transfer = own.max_transfer,
                                 .max_reassembly = own.max_reassembly});
  });
}

int rdmadev_query_subnet(rdmadev_device* dev, rdmadev_subnet_info* info) {
  return api_call(__func__, {dev, info}, [&]() -> Result<> {
    const auto lock = dev->lock();
    return write_sized(*info, RDMADEV_TRY(RDMADEV_TRY(mad::infiniband_port(*dev))->query_subnet()));
  });
}

int rdmadev_query_pkey(rdmadev_device* dev, uint32_t index, uint16_t* pkey) {
  return api_call(__func__, {dev, pkey}, [&]() -> Result<> {
    std::vector<uint16_t> table{0xffff};
    if (dev->port().link_layer == RDMADEV_LINK_LAYER_INFINIBAND) {
      const auto lock = dev->lock();
      table = RDMADEV_TRY(RDMADEV_TRY(mad::infiniband_port(*dev))->query_pkeys());
    }
    RDMADEV_TRY(check_range("index", index, 0, table.size() - 1));
    *pkey = table[index];
    return {};
  });
}

int rdmadev_modify_port(rdmadev_device* dev, uint32_t set_capabilities,
                        uint32_t clear_capabilities) {
  return api_call(__func__, {dev}, [&]() -> Result<> {
    if ((set_capabilities & clear_capabilities) != 0) {
      return fail(EINVAL, "a capability cannot be both set and cleared");
    }
    const auto lock = dev->lock();
    return RDMADEV_TRY(mad::infiniband_port(*dev))
        ->change_capabilities(set_capabilities, clear_capabilities);
  });
}

int rdmadev_sa_query(rdmadev_mad_agent* agent, const rdmadev_sa_query_attr* attr) {
  return api_call(__func__, {agent, attr}, [&]() -> Result<> {
    // The caller's own transactions are unlikely to be numbered from here.
    constexpr uint32_t first_transaction = 0xc0000000;
    const rdmadev_sa_query_attr query = RDMADEV_TRY(read_sized(*attr));
    RDMADEV_TRY(check_range("record_size", query.record_size, 0,
                            query.record != nullptr ? wire::SaHeader::data.width / 8 : 0));
    RDMADEV_TRY(check_range("timeout_ms", query.timeout_ms, 1, UINT32_MAX));
    RDMADEV_TRY(check_range("reserved", query.reserved, 0, 0));
    if ((agent->flags & RDMADEV_MAD_AGENT_RMPP) == 0) {
      return fail(EINVAL, "a table comes by RMPP, so the agent needs RDMADEV_MAD_AGENT_RMPP");
    }
    const auto lock = agent->management().lock();
    const rdmadev_mad_address sa = RDMADEV_TRY(agent->manager.sa_address());
    const MadBytes request =
        mad::sa_request(wire::mad_method::get_table, query.attribute, query.component_mask,
                        {static_cast<const std::byte*>(query.record), query.record_size},
                        first_transaction + agent->sa_queries++);
    const mad::Ticket ticket{agent->id, query.wr_id, std::chrono::milliseconds{query.timeout_ms},
                             query.retries};
    return agent->manager.dispatcher().send({request, sa, ticket}, Clock::now());
  });
}

int rdmadev_sa_records(const rdmadev_mad_message* response, size_t* count, size_t* record_size) {
  return api_call(__func__, {response, count, record_size}, [&]() -> Result<> {
    const mad::SaTable table = RDMADEV_TRY(mad::read_table(*response));
    *count = table.count;
    *record_size = table.record_size;
    return {};
  });
}

int rdmadev_sa_get_path(rdmadev_device* dev, const rdmadev_gid* dgid, uint32_t timeout_ms,
                        rdmadev_sa_path* path) {
  return api_call(__func__, {dev, dgid, path}, [&]() -> Result<> {
    RDMADEV_TRY(check_size(*path));
    RDMADEV_TRY(check_range("timeout_ms", timeout_ms, 1, UINT32_MAX));
    return write_sized(
        *path, RDMADEV_TRY(mad::await_path(*dev, *dgid, std::chrono::milliseconds{timeout_ms})));
  });
}
