// Admin commands and features.
#include <algorithm>

#include "lib/nvmf/commands.hpp"

namespace nvmf {
namespace {

uint32_t queue_counts(uint32_t queues) { return (queues - 1) * 0x10001; }

// A feature's value now, and after a reset.
struct FeatureValue {
  uint32_t current;
  uint32_t initial;
  bool changeable;
};

// Which of the controller's temperature thresholds a command selects. It has only those of the
// composite temperature, and Set Features may also name all sensors.
std::optional<size_t> selected_threshold(const Command& command) {
  constexpr uint32_t all_sensors = 0xf;
  const uint32_t sensor = command.cdw11 >> 16 & 0xf;
  const uint32_t threshold = command.cdw11 >> 20 & 3;
  const bool is_composite =
      sensor == 0 || (sensor == all_sensors && command.opcode == nvme_admin_set_features);
  return is_composite && threshold < Controller::default_temperature_thresholds.size()
             ? std::optional<size_t>(threshold)
             : std::nullopt;
}

std::optional<FeatureValue> feature_value(const Controller& controller, const Command& command) {
  constexpr uint32_t no_burst_limit = 7;
  const uint8_t feature = command.cdw10;
  if (feature == NVME_FEAT_FID_KATO) {
    return {{controller.keep_alive_ms, controller.connect_keep_alive_ms, true}};
  }
  if (feature == NVME_FEAT_FID_ASYNC_EVENT) {
    return {{controller.event_mask, 0, true}};
  }
  if (controller.subsystem.is_discovery()) {
    return std::nullopt;
  }
  switch (feature) {
    case NVME_FEAT_FID_NUM_QUEUES:
      return {{queue_counts(controller.io_queues), queue_counts(max_io_queues), true}};
    case NVME_FEAT_FID_VOLATILE_WC:
      return {{controller.write_cache, 1, true}};
    case NVME_FEAT_FID_TEMP_THRESH:
      if (const std::optional<size_t> index = selected_threshold(command)) {
        return {{controller.temperature_thresholds[*index],
                 Controller::default_temperature_thresholds[*index], true}};
      }
      return std::nullopt;
    case NVME_FEAT_FID_ARBITRATION:
      return {{no_burst_limit, no_burst_limit, false}};
    case NVME_FEAT_FID_POWER_MGMT:
    case NVME_FEAT_FID_ERR_RECOVERY:
    case NVME_FEAT_FID_WRITE_ATOMIC:
      return {{0, 0, false}};
    default:
      return std::nullopt;
  }
}

Status get_feature(const Controller& controller, Request& request) {
  constexpr uint32_t is_changeable = 4;
  const uint8_t feature = request.command.cdw10;
  const uint32_t select = request.command.cdw10 >> 8 & 7;
  if (feature == NVME_FEAT_FID_HOST_ID && request.length != 0) {
    std::memcpy(request.data, controller.host_id.data(), sizeof controller.host_id);
    return success;
  }
  const auto value = feature_value(controller, request.command);
  if (!value || select > NVME_GET_FEATURES_SEL_SUPPORTED) {
    return invalid_field;
  }
  if (select == NVME_GET_FEATURES_SEL_SUPPORTED) {
    request.result = value->changeable ? is_changeable : 0;
  } else {
    request.result = select == NVME_GET_FEATURES_SEL_CURRENT ? value->current : value->initial;
  }
  return success;
}

Status set_queue_count(Controller& controller, Request& request) {
  const uint32_t wanted = std::max(request.command.cdw11 & 0xffff, request.command.cdw11 >> 16);
  if (wanted == 0xffff) {
    return invalid_field;
  }
  if (std::ranges::count_if(controller.subsystem.queues, [&](const Queue* queue) {
        return queue->controller() == &controller && !queue->is_stale();
      }) > 1) {
    return out_of_sequence;  // there are I/O queues already
  }
  controller.io_queues = std::min<uint32_t>(wanted + 1, max_io_queues);
  request.result = queue_counts(controller.io_queues);
  return success;
}

Status set_feature(Controller& controller, Request& request, Time now) {
  constexpr uint32_t save = 1U << 31;
  constexpr uint32_t health_events = 0xff;
  const uint8_t feature = request.command.cdw10;
  const uint32_t wanted = request.command.cdw11;
  const auto value = feature_value(controller, request.command);
  if (!value) {
    return invalid_field;
  }
  if ((request.command.cdw10 & save) != 0) {
    return specific_error(NVME_SC_FEATURE_NOT_SAVEABLE);
  }
  switch (feature) {
    case NVME_FEAT_FID_NUM_QUEUES:
      return set_queue_count(controller, request);
    case NVME_FEAT_FID_KATO:
      controller.keep_alive_ms = wanted;
      controller.last_keep_alive = now;
      return success;
    case NVME_FEAT_FID_ASYNC_EVENT:
      if ((wanted & ~(health_events | controller.supported_event())) != 0) {
        return invalid_field;
      }
      controller.event_mask = wanted;
      controller.has_chosen_events = true;
      return success;
    case NVME_FEAT_FID_VOLATILE_WC:
      controller.write_cache = (wanted & 1) != 0;
      return success;
    case NVME_FEAT_FID_TEMP_THRESH:
      controller.temperature_thresholds[selected_threshold(request.command).value_or(0)] = wanted;
      return success;
    default:
      return wanted == value->current ? success : specific_error(NVME_SC_FEATURE_NOT_CHANGEABLE);
  }
}

}  // namespace

Status decode_admin(const Controller& controller, Request& request) {
  const Command& command = request.command;
  if (!controller.is_enabled()) {
    return out_of_sequence;
  }
  switch (command.opcode) {
    case nvme_admin_identify:
      request.length = NVME_IDENTIFY_DATA_SIZE;
      return success;
    case nvme_admin_get_log_page: {
      const uint64_t words = uint64_t{command.cdw11 << 16 | command.cdw10 >> 16} + 1;
      request.length = words * sizeof(uint32_t);
      return words <= max_transfer / sizeof(uint32_t) ? success : invalid_field;
    }
    case nvme_admin_get_features:
      if ((command.cdw10 & 0xff) == NVME_FEAT_FID_HOST_ID && (command.cdw11 & 1) != 0) {
        request.length = sizeof controller.host_id;
        return success;
      }
      [[fallthrough]];
    case nvme_admin_set_features:
      // An unknown feature may come with data, whose length is then not the fault.
      return feature_value(controller, command) ? success : invalid_field;
    case nvme_admin_async_event:
    case nvme_admin_keep_alive:
      return success;
    case nvme_admin_abort_cmd:
      return controller.subsystem.is_discovery() ? invalid_opcode : success;
    default:
      return invalid_opcode;
  }
}

Queue::Next execute_admin(Controller& controller, Subsystems& subsystems, Request& request,
                          Time now) {
  constexpr uint32_t not_aborted = 1;
  const Command& command = request.command;
  // The buffer has held other hosts' data.
  std::fill_n(request.data, request.length, std::byte{});
  switch (command.opcode) {
    case nvme_admin_identify:
      request.status = identify(controller, request, now);
      break;
    case nvme_admin_get_log_page:
      request.status = get_log_page(controller, subsystems, request);
      break;
    case nvme_admin_get_features:
      request.status = get_feature(controller, request);
      break;
    case nvme_admin_set_features:
      request.status = set_feature(controller, request, now);
      if (request.status == success && (command.cdw10 & 0xff) == NVME_FEAT_FID_VOLATILE_WC &&
          !controller.write_cache) {
        return flush_all(controller.subsystem.namespaces, request);
      }
      break;
    case nvme_admin_keep_alive:
      controller.last_keep_alive = now;
      break;
    case nvme_admin_async_event:
      if (controller.event_requests.size() < Controller::max_event_requests) {
        controller.event_requests.push_back(command.id);
        return Queue::Next::forget;
      }
      request.status = specific_error(NVME_SC_ASYNC_LIMIT);
      break;
    default:
      request.result = not_aborted;
  }
  return Queue::Next::complete;
}

}  // namespace nvmf
