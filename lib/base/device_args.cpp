#include "lib/base/device_args.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "lib/common/quantity.hpp"

namespace rdmadev {
namespace {

std::string trim(std::string_view text) { return std::string{without_blanks(text)}; }

// Cuts off the text before the first comma outside brackets. rte_kvargs would also split at an
// '=' inside them.
std::string_view cut_item(std::string_view& text) {
  size_t end = text.find_first_of(",[");
  if (end != std::string_view::npos && text[end] == '[') {
    end = text.find(',', text.find(']', end));
  }
  const std::string_view item = text.substr(0, end);
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  return item;
}

}  // namespace

Result<DeviceArgs> DeviceArgs::parse(std::string_view spec) {
  DeviceArgs args;
  std::string_view rest = spec;
  args.name_ = trim(cut_item(rest));
  while (!trim(rest).empty()) {
    const std::string_view item = cut_item(rest);
    const size_t equals = item.find('=');
    std::string key = trim(item.substr(0, equals));
    std::string value = equals == std::string_view::npos ? "" : trim(item.substr(equals + 1));
    if (value.starts_with('[')) {
      if (!value.ends_with(']')) {
        return fail(EINVAL, "device '{}': the value of '{}' lacks its closing ']'", spec, key);
      }
      value = value.substr(1, value.size() - 2);
    }
    if (value.empty()) {
      return fail(EINVAL, "device '{}': '{}' needs a value, as in NAME,KEY=VALUE", spec, key);
    }
    args.pairs_.push_back({std::move(key), std::move(value)});
  }
  return args;
}

std::vector<std::string> DeviceArgs::take_all(std::string_view key) {
  known_keys_.emplace_back(key);
  std::vector<std::string> values;
  for (Pair& pair : pairs_) {
    if (pair.key == key) {
      values.push_back(std::move(pair.value));
    }
  }
  std::erase_if(pairs_, [&](const Pair& pair) { return pair.key == key; });
  return values;
}

Result<std::optional<std::string>> DeviceArgs::take(std::string_view key) {
  std::vector<std::string> values = take_all(key);
  if (values.size() > 1) {
    return fail(EINVAL, "{}: '{}' is given more than once", name_, key);
  }
  return values.empty() ? std::nullopt : std::optional{std::move(values.front())};
}

Result<uint64_t> DeviceArgs::take_number(std::string_view key, uint64_t fallback, uint64_t max) {
  const auto text = RDMADEV_TRY(take(key));
  if (!text) {
    return fallback;
  }
  const auto value = parse_quantity(*text);
  if (!value || *value > max) {
    return fail(EINVAL, "{}: {}={} is not a whole number from 0 to {}", name_, key, *text, max);
  }
  return *value;
}

Result<double> DeviceArgs::take_probability(std::string_view key, double fallback) {
  const auto text = RDMADEV_TRY(take(key));
  const auto value = text ? parse_number<double>(*text) : fallback;
  if (value && *value >= 0 && *value <= 1) {
    return *value;
  }
  return fail(EINVAL, "{}: {}={} is not a probability from 0 to 1", name_, key, *text);
}

Result<std::string> DeviceArgs::take_choice(std::string_view key,
                                            std::initializer_list<std::string_view> choices) {
  std::string text = RDMADEV_TRY(take(key)).value_or(std::string{*choices.begin()});
  if (std::ranges::find(choices, text) == choices.end()) {
    return fail(EINVAL, "{}: {}={} is not one of: {}", name_, key, text, fmt::join(choices, ", "));
  }
  return text;
}

Result<> DeviceArgs::check_all_taken() const {
  if (pairs_.empty()) {
    return {};
  }
  return fail(EINVAL, "{}: unknown key '{}'; this device takes: {}", name_, pairs_.front().key,
              fmt::join(known_keys_, ", "));
}

void DeviceArgs::accept() {
  for (const auto& action : std::exchange(on_accept_, {})) {
    action();
  }
}

}  // namespace rdmadev
