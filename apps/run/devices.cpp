#include "apps/run/devices.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "apps/common/failure.hpp"
#include "apps/fabric/names.hpp"
#include "apps/run/addresses.hpp"
#include "apps/run/place.hpp"
#include "lib/compat/environment.hpp"
#include "lib/compat/fabric_sockets.hpp"

namespace run {
namespace {

namespace environment = compat::environment;
using environment::DeviceNumber;

// The KEY=VALUE parts of a specification, without spaces and without what stands in brackets.
class Keys {
 public:
  explicit Keys(std::string_view spec) {
    int depth = 0;
    for (const char letter : spec) {
      depth += (letter == '[' ? 1 : 0) - (letter == ']' ? 1 : 0);
      if (depth == 0 && letter != ' ') {
        text_ += letter;
      }
    }
  }

  bool has(std::string_view key, std::string_view value = {}) const {
    return text_.find(fmt::format(",{}={}", key, value)) != std::string::npos;
  }

 private:
  std::string text_;
};

// Keys that two devices cannot share.
bool is_for_one_process(const Keys& keys) {
  return std::ranges::any_of(std::array{"ip", "mac", "lid", "capture", "log"},
                             [&](const char* key) { return keys.has(key); });
}

// An emulator with no link of its own does.
bool joins_fabric(const std::string& spec) {
  const Keys keys{spec};
  return is_emulated(spec) && !keys.has("port") && !keys.has("cable") && !keys.has("fd") &&
         !keys.has("fabric");
}

void check_fabric_options(const DeviceOptions& options) {
  const auto refuse = [](const std::string& spec) {
    is_emulated(spec)
        ? app::fail("--dev gives the device a link already, so it takes no --fabric or --address")
        : app::fail(
              "--fabric, --address and --link are for an emulated device, and --dev names a card");
  };
  if ((options.link && std::ranges::none_of(options.specs, is_emulated)) ||
      (options.fabric && std::ranges::none_of(options.specs, joins_fabric))) {
    refuse(options.specs.front());
  }
  for (const std::string& spec : std::span{options.specs}.first(options.places.size())) {
    if (!joins_fabric(spec)) {
      refuse(spec);
    }
    if (Keys{spec}.has("ip")) {
      app::fail("give --address or ip=, and not both");
    }
  }
}

void set_variable(const char* variable, DeviceNumber number, const std::string& value) {
  setenv(environment::variable_for(variable, number).data(), value.c_str(), 1);
}

// A run may be inside another.
void forget_outer_devices() {
  unsetenv(environment::fabric);
  unsetenv(compat::fabric_sockets::variable);
  for (DeviceNumber number = 0; number < environment::most_devices; ++number) {
    for (const char* variable :
         {environment::device, environment::name, environment::further_device}) {
      unsetenv(environment::variable_for(variable, number).data());
    }
  }
}

// Gives the whole specification. The user's keys win over the place's.
std::string join_fabric(std::string spec, DeviceNumber number, const DeviceOptions& options,
                        const std::filesystem::path& libraries) {
  const Keys keys{spec};
  const Place place = reserve_place(
      options.fabric.value_or(fabric_names::default_fabric),
      number < options.places.size() ? std::optional{options.places[number]} : std::nullopt);
  const std::string folder = place.fabric;
  if (folder.find_first_of("[]") != std::string::npos) {
    app::fail("--fabric takes no folder with '[' or ']' in its path, as {} has", folder);
  }
  spec += fmt::format(",fabric=[{}]", folder);
  const bool is_infiniband = keys.has("link", "ib");
  spec += is_infiniband && !keys.has("lid") ? ",lid=0" : "";
  setenv(environment::fabric, folder.c_str(), 1);
  if (!is_for_one_process(keys)) {
    set_variable(environment::further_device, number, spec);
  }
  const bool has_fabric_address = !is_infiniband && !keys.has("ip");
  if (has_fabric_address && number == 0) {
    serve_addresses(place, libraries);
  }
  return spec + environment::keys_of_place(place.number, has_fabric_address);
}

}  // namespace

void complete(DeviceOptions& options) {
  if (options.specs.empty()) {
    options.specs.emplace_back("emu_mlx5");
  }
  const size_t count = options.specs.size();
  if (count > environment::most_devices) {
    app::fail("--dev is given {} times, and a run takes up to {}", count,
              environment::most_devices);
  }
  if (options.names.size() > count || options.places.size() > count) {
    app::fail("{} is given more often than there are devices: give a --dev for each",
              options.names.size() > count ? "--name" : "--address");
  }
  while (options.names.size() < count) {
    options.names.push_back(fmt::format("{}{}", environment::default_name, options.names.size()));
  }
  for (const std::string& name : options.names) {
    if (std::ranges::count(options.names, name) > 1) {
      app::fail("two devices have the name {}: give each its own --name", name);
    }
  }
  if (options.link && options.link != "eth" && options.link != "ib") {
    app::fail("--link is '{}', and must be eth or ib", *options.link);
  }
  check_fabric_options(options);
}

std::vector<std::string> publish_devices(const DeviceOptions& options,
                                         const std::filesystem::path& libraries) {
  forget_outer_devices();
  std::vector<std::string> specs = options.specs;
  for (DeviceNumber number = 0; number < specs.size(); ++number) {
    std::string& spec = specs[number];
    if (options.link && is_emulated(spec)) {
      spec += ",link=" + *options.link;
    }
    if (joins_fabric(spec)) {
      spec = join_fabric(spec, number, options, libraries);
    }
    set_variable(environment::device, number, spec);
    set_variable(environment::name, number, options.names[number]);
  }
  return specs;
}

}  // namespace run
