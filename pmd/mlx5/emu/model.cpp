#include "pmd/mlx5/emu/model.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

#include "lib/common/quantity.hpp"
#include "pmd/mlx5/hw/pci_ids.hpp"

namespace rdmadev::mlx5::emu {
namespace {

constexpr size_t max_model_file_size = 4 << 20;

// As `rdmadev-info --qualify` writes them. Every other line of a report is indented.
constexpr std::string_view report_title = "rdmadev qualification report";
constexpr std::string_view report_heading = "== ";
constexpr std::string_view model_heading = "== model";

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view blanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Removes the text up to the separator, with the separator, and returns the former.
std::string_view cut_at(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return without_blanks(head);
}

bool same_word(std::string_view one, std::string_view other) {
  return lower_case(one) == lower_case(other);
}

std::optional<uint32_t> parse_value(std::string_view text) {
  const bool hexadecimal = same_word(text.substr(0, 2), "0x");
  return parse_number<uint32_t>(text.substr(hexadecimal ? 2 : 0), hexadecimal ? 16 : 10);
}

template <class Layout>
Result<std::pair<Field<Layout>, uint32_t>> parse_field(std::string_view name,
                                                       std::string_view text) {
  std::optional<Field<Layout>> found;
  Layout::each_field([&](std::string_view known, auto field) {
    if constexpr (std::is_same_v<decltype(field), Field<Layout>>) {
      found = same_word(known, name) ? field : found;
    }
  });
  if (!found) {
    return fail(EINVAL, "its section has no field '{:.60}'", name);
  }
  const std::optional<uint32_t> value = parse_value(text);
  if (!value || *value > found->max()) {
    return fail(EINVAL, "{} takes a number from 0 to {:#x}, not '{:.60}'", name, found->max(),
                text);
  }
  return std::pair{*found, *value};
}

template <class Layout>
Result<> set_field(Record<Layout>& section, std::string_view name, std::string_view text) {
  const auto [field, value] = RDMADEV_TRY(parse_field<Layout>(name, text));
  section.view().set(field, value);
  return {};
}

template <class Layout>
Result<> set_field(NamedCapabilities<Layout>& section, std::string_view name,
                   std::string_view text) {
  const auto named = RDMADEV_TRY(parse_field<Layout>(name, text));
  std::erase_if(section, [&](const auto& earlier) { return earlier.first.bit == named.first.bit; });
  section.push_back(named);
  return {};
}

Result<> read_setting(Model& model, std::string_view line) {
  std::string_view field = cut_at(line, '=');
  const std::string_view section = cut_at(field, '.');
  std::optional<Result<>> result;
  const auto offer = [&](std::string_view name, auto& contents) {
    if (same_word(name, section)) {
      result = set_field(contents, field, without_blanks(line));
    }
  };
  offer("function", model.function);
  offer("init", model.init);
  offer("hca_vport", model.hca_vport);
  offer("pcam", model.pcam);
  offer("ptys", model.ptys);
  offer("pplm", model.pplm);
  offer("qcam", model.qcam);
  offer("dtor", model.dtor);
  offer("general", model.general);
  offer("roce", model.roce);
  offer("atomic", model.atomic);
  offer("ethernet", model.ethernet);
  if (!result) {
    return fail(EINVAL, "there is no section '{:.60}'; a line reads like general.log_max_qp=17",
                section);
  }
  return *result;
}

Result<std::string> read_model_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "re"),
                                                             std::fclose};
  std::string text(max_model_file_size + 1, '\0');
  if (file) {
    text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    return fail(errno, "model_file={} cannot be read: {}", path, std::strerror(errno));
  }
  if (text.size() > max_model_file_size) {
    return fail(EFBIG, "model_file={} is larger than {} MiB", path, max_model_file_size >> 20);
  }
  if (text.find('\0') != std::string::npos) {
    return fail(EINVAL, "model_file={} is not plain text: save it as UTF-8, not UTF-16", path);
  }
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace

Result<Model> Model::take_from(DeviceArgs& args) {
  const std::string name =
      RDMADEV_TRY(args.take_choice("model", {"cx5", "cx4lx", "cx6dx", "cx7", "vf"}));
  Model model;
  for (const std::string_view text : built_in_model(name)) {
    RDMADEV_TRY(model.read(text, name));
  }
  if (const auto path = RDMADEV_TRY(args.take("model_file"))) {
    RDMADEV_TRY(model.read(RDMADEV_TRY(read_model_file(*path)), *path));
  }
  return model;
}

Result<> Model::read(std::string_view text, std::string_view origin) {
  bool is_report = false;
  bool is_in_model = true;
  bool has_settings = false;
  for (unsigned number = 1; !text.empty(); ++number) {
    const bool is_heading = is_report && text.starts_with(report_heading);
    std::string_view line = cut_at(text, '\n');
    const std::string_view setting = cut_at(line, '#');
    if (is_heading || same_word(setting, report_title)) {
      is_report = true;
      is_in_model = same_word(setting, model_heading);
    } else if (is_in_model && !setting.empty()) {
      if (const Result<> taken = read_setting(*this, setting); !taken) {
        return fail(EINVAL, "{}, line {}: {}", origin, number, taken.error().message);
      }
      has_settings = true;
    }
  }
  if (is_report && !has_settings) {
    return fail(
        EINVAL,
        "the report {} holds no model: its card is no ConnectX-4 or later, or failed before "
        "it could describe itself",
        origin);
  }
  return {};
}

std::string_view Model::name() const {
  const hw::PciDevice* const device = hw::find_pci_device((*this)[FunctionTraits::device_id]);
  return device != nullptr ? device->name : "ConnectX";
}

}  // namespace rdmadev::mlx5::emu
