#include "pmd/mlx5/emu/ethernet/steering.hpp"

namespace rdmadev::mlx5::emu {
namespace {

using hw::CommandStatus;
using hw::FlowContext;
using hw::FlowTableContext;
using hw::Opcode;
using Headers = hw::FteMatchSetLyr24;
using Transport = FrameHeaders::Transport;

constexpr unsigned log_max_table_size = 16;
constexpr unsigned log_max_tables = 16;
constexpr unsigned log_max_destinations = 6;
constexpr uint32_t max_level = 255;

// Sets every bit of each field that a layout declares.
template <class Layout>
void fill_fields(View<Layout> view) {
  Layout::each_field([&](std::string_view /*name*/, auto field) {
    if constexpr (requires { field.max(); }) {
      view.set(field, field.max());
    } else {
      std::ranges::fill(view.at(field), std::byte{0xff});
    }
  });
}

Record<Headers> key_of(const FrameHeaders& headers) {
  Record<Headers> key;
  const auto view = key.view();
  store(&view.bytes()[Headers::smac_47_16.bit / 8], headers.source);
  store(&view.bytes()[Headers::dmac_47_16.bit / 8], headers.destination);
  std::ranges::copy_backward(headers.source_ip, view.at(Headers::src_ipv4_src_ipv6).end());
  std::ranges::copy_backward(headers.destination_ip, view.at(Headers::dst_ipv4_dst_ipv6).end());
  view.set(Headers::ethertype, headers.ethertype)
      .set(Headers::ip_version, headers.ip_version)
      .set(Headers::ip_protocol, headers.protocol)
      .set(Headers::frag, headers.fragment);
  if (const auto tag = headers.vlan_tag) {
    view.set(headers.service_vlan ? Headers::svlan_tag : Headers::cvlan_tag, true)
        .set(Headers::first_prio, *tag >> 13)
        .set(Headers::first_cfi, *tag >> 12)
        .set(Headers::first_vid, *tag);
  }
  const bool tcp = headers.transport == Transport::tcp;
  view.set(tcp ? Headers::tcp_sport : Headers::udp_sport, headers.source_port)
      .set(tcp ? Headers::tcp_dport : Headers::udp_dport, headers.destination_port);
  return key;
}

bool matches(ConstView<Headers> key, ConstView<Headers> mask, ConstView<Headers> value) {
  for (size_t i = 0; i < Headers::size_bytes; ++i) {
    if ((key.bytes()[i] & mask.bytes()[i]) != value.bytes()[i]) {
      return false;
    }
  }
  return true;
}

bool within(ConstView<Headers> bits, ConstView<Headers> mask) { return matches(bits, mask, bits); }

Outcome<> check_type(uint32_t table_type) {
  if (table_type != hw::flow_table_type_nic_rx) {
    return refuse(CommandStatus::bad_parameter, "there are no flow tables of type {}", table_type);
  }
  return {};
}

}  // namespace

Steering::Steering(Hca& hca, const ObjectTable<Tir>& tirs)
    : tirs_(tirs),
      tables_(hca.pages(), "flow table", 1, 1U << log_max_tables),
      groups_(hca.pages(), "flow group", 1, 1U << log_max_tables) {
  CommandTable& commands = hca.commands();
  commands.add(Opcode::create_flow_table, this, &Steering::create_table);
  commands.add(Opcode::modify_flow_table, this, &Steering::modify_table);
  commands.add(Opcode::destroy_flow_table, this, &Steering::destroy_table);
  commands.add(Opcode::set_flow_table_root, this, &Steering::set_root);
  commands.add(Opcode::create_flow_group, this, &Steering::create_group);
  add_destroy_command(commands, Opcode::destroy_flow_group, groups_,
                      hw::DestroyFlowGroupIn::group_id);
  commands.add(Opcode::set_flow_table_entry, this, &Steering::set_entry);
  commands.add(Opcode::delete_flow_table_entry, this, &Steering::delete_entry);
}

// Tables and groups use one another, so no order of destruction would do by itself.
Steering::~Steering() {
  tables_.for_each([](Table& table) {
    table.entries.clear();
    table.on_miss = {};
  });
}

void Steering::advertise(View<hw::FlowTableNicCap> capability) {
  using Properties = hw::FlowTablePropLayout;
  const auto properties = capability.at(hw::FlowTableNicCap::flow_table_properties_nic_receive);
  capability.set(hw::FlowTableNicCap::nic_rx_multi_path_tirs, true);
  properties.set(Properties::ft_support, true)
      .set(Properties::modify_root, true)
      .set(Properties::ignore_flow_level, true)
      .set(Properties::identified_miss_table_mode, true)
      .set(Properties::log_max_ft_size, log_max_table_size)
      .set(Properties::max_ft_level, max_level)
      .set(Properties::log_max_ft_num, log_max_tables)
      .set(Properties::log_max_destination, log_max_destinations)
      .set(Properties::log_max_flow, log_max_table_size);
  fill_fields(properties.at(Properties::ft_field_support));
  fill_fields(properties.at(Properties::ft_field_bitmask_support));
}

void Steering::steer(ReceivedFrame frame) const {
  const Match key = key_of(frame.headers);
  const Table* table = root_ ? tables_.find(*root_) : nullptr;
  // Entries that ignore levels can form a loop.
  for (uint32_t hops = 0; table != nullptr && hops <= max_level; ++hops) {
    const auto hit = std::ranges::find_if(table->entries, [&](const auto& item) {
      return matches(key.view(), item.second.group->mask.view(), item.second.value.view());
    });
    if (hit == table->entries.end()) {
      table = table->on_miss.get();
      continue;
    }
    const Entry& entry = hit->second;
    frame.flow_tag = entry.flow_tag;
    for (const auto& tir : entry.tirs) {
      tir->receive(frame);
    }
    table = entry.next.get();
  }
}

template <class In>
Outcome<Steering::Table*> Steering::table_of(ConstView<In> in) const {
  RDMADEV_TRY(check_type(in.get(In::table_type)));
  return tables_.get(in.get(In::table_id));
}

Outcome<Use<Steering::Table>> Steering::table_after(uint32_t level, uint32_t id) const {
  auto table = RDMADEV_TRY(tables_.use(id));
  if (table->level <= level) {
    return refuse(CommandStatus::bad_parameter, "a table of level {} cannot follow one of level {}",
                  table->level, level);
  }
  return table;
}

Outcome<Use<Steering::Table>> Steering::miss_table(uint32_t level,
                                                   ConstView<FlowTableContext> context) const {
  switch (context.get<hw::FlowTableMissAction>(FlowTableContext::table_miss_action)) {
    case hw::FlowTableMissAction::def:
      return {};
    case hw::FlowTableMissAction::fwd:
      return table_after(level, context.get(FlowTableContext::table_miss_id));
  }
  return refuse(CommandStatus::bad_parameter, "this card has no such miss action");
}

Outcome<> Steering::create_table(const Call<hw::CreateFlowTableIn, hw::CreateFlowTableOut>& call) {
  RDMADEV_TRY(check_type(call.in.get(hw::CreateFlowTableIn::table_type)));
  const auto context = call.in.at(hw::CreateFlowTableIn::flow_table_context);
  if (context.get(FlowTableContext::log_size) > log_max_table_size) {
    return refuse(CommandStatus::bad_parameter, "the table's log_size is above log_max_ft_size");
  }
  auto on_miss = RDMADEV_TRY(miss_table(context.get(FlowTableContext::level), context));
  Table* table = RDMADEV_TRY(tables_.create());
  table->level = context.get(FlowTableContext::level);
  table->log_size = context.get(FlowTableContext::log_size);
  table->on_miss = std::move(on_miss);
  call.out.set(hw::CreateFlowTableOut::table_id, table->number());
  return {};
}

Outcome<> Steering::modify_table(const Call<hw::ModifyFlowTableIn>& call) {
  Table* table = RDMADEV_TRY(table_of(call.in));
  if (call.in.get(hw::ModifyFlowTableIn::modify_field_select) !=
      hw::modify_flow_table_miss_table_id) {
    return refuse(CommandStatus::bad_parameter, "only a table's miss action can be changed");
  }
  table->on_miss =
      RDMADEV_TRY(miss_table(table->level, call.in.at(hw::ModifyFlowTableIn::flow_table_context)));
  return {};
}

Outcome<> Steering::destroy_table(const Call<hw::DestroyFlowTableIn>& call) {
  const uint32_t id = RDMADEV_TRY(table_of(call.in))->number();
  RDMADEV_TRY(tables_.destroy(id));
  if (root_ == id) {
    root_.reset();
  }
  return {};
}

Outcome<> Steering::set_root(const Call<hw::SetFlowTableRootIn>& call) {
  if (call.op_mod == 0) {
    root_ = RDMADEV_TRY(table_of(call.in))->number();
  } else {
    root_.reset();
  }
  return {};
}

Outcome<> Steering::create_group(const Call<hw::CreateFlowGroupIn, hw::CreateFlowGroupOut>& call) {
  using In = hw::CreateFlowGroupIn;
  Table* table = RDMADEV_TRY(table_of(call.in));
  const uint32_t first = call.in.get(In::start_flow_index);
  const uint32_t last = call.in.get(In::end_flow_index);
  bool overlaps = false;
  groups_.for_each([&](const Group& other) {
    overlaps |= other.table.get() == table && other.first <= last && first <= other.last;
  });
  if (first > last || last >> table->log_size != 0 || overlaps) {
    return refuse(CommandStatus::bad_index, "entries {} to {} are not a free range of the table",
                  first, last);
  }
  const uint32_t criteria = call.in.get(In::match_criteria_enable);
  const Match mask =
      criteria == 0 ? Match{}
                    : Match{call.in.at(In::match_criteria).at(hw::FteMatchParam::outer_headers)};
  Match supported;
  fill_fields(supported.view());
  if ((criteria & ~hw::match_outer_headers) != 0 || !within(mask.view(), supported.view())) {
    return refuse(CommandStatus::bad_parameter, "the group matches a field that is not supported");
  }
  Group* group = RDMADEV_TRY(groups_.create());
  group->table = Use{table};
  group->first = first;
  group->last = last;
  group->mask = mask;
  call.out.set(hw::CreateFlowGroupOut::group_id, group->number());
  return {};
}

Outcome<> Steering::add_destinations(const Table& table, const Call<hw::SetFteIn>& call,
                                     Entry& entry) const {
  using Destination = hw::DestFormatStruct;
  const auto context = call.in.at(hw::SetFteIn::flow_context);
  const uint32_t count = context.get(FlowContext::destination_list_size);
  if (count == 0 || count > 1U << log_max_destinations ||
      count > call.in_tail.size() / Destination::size_bytes) {
    return refuse(CommandStatus::bad_parameter, "the entry cannot forward to {} destinations",
                  count);
  }
  for (uint32_t i = 0; i < count; ++i) {
    const auto destination = context.at(FlowContext::destination[i]);
    const auto type = destination.get<hw::FlowDestinationType>(Destination::destination_type);
    const uint32_t id = destination.get(Destination::destination_id);
    if (type == hw::FlowDestinationType::tir) {
      entry.tirs.push_back(RDMADEV_TRY(tirs_.use(id)));
    } else if (type == hw::FlowDestinationType::flow_table && !entry.next) {
      const bool any_level = call.in.get<bool>(hw::SetFteIn::ignore_flow_level);
      entry.next = RDMADEV_TRY(any_level ? tables_.use(id) : table_after(table.level, id));
    } else {
      return refuse(CommandStatus::bad_parameter,
                    "an entry forwards to TIRs and at most one table");
    }
  }
  return {};
}

Outcome<> Steering::set_entry(const Call<hw::SetFteIn>& call) {
  Table* table = RDMADEV_TRY(table_of(call.in));
  const auto context = call.in.at(hw::SetFteIn::flow_context);
  const uint32_t index = call.in.get(hw::SetFteIn::flow_index);
  auto group = RDMADEV_TRY(groups_.use(context.get(FlowContext::group_id)));
  if (group->table.get() != table || index < group->first || index > group->last) {
    return refuse(CommandStatus::bad_index, "entry {} lies outside its group", index);
  }
  if (table->entries.contains(index) != (call.op_mod != 0)) {
    return refuse(CommandStatus::bad_resource_state,
                  "op_mod must be 0 for a new entry, and 1 for one that exists");
  }
  const auto value = context.at(FlowContext::match_value).at(hw::FteMatchParam::outer_headers);
  if (!within(value, group->mask.view())) {
    return refuse(CommandStatus::bad_parameter,
                  "the entry's value has bits outside its group's mask");
  }
  Entry entry{std::move(group), Match{value}, context.get(FlowContext::flow_tag)};
  const auto action = context.get<hw::FlowContextAction>(FlowContext::action);
  if (action == hw::FlowContextAction::fwd_dest) {
    RDMADEV_TRY(add_destinations(*table, call, entry));
  } else if (action != hw::FlowContextAction::drop) {
    return refuse(CommandStatus::bad_parameter, "an entry either forwards or drops");
  }
  table->entries.insert_or_assign(index, std::move(entry));
  return {};
}

Outcome<> Steering::delete_entry(const Call<hw::DeleteFteIn>& call) {
  const uint32_t index = call.in.get(hw::DeleteFteIn::flow_index);
  if (RDMADEV_TRY(table_of(call.in))->entries.erase(index) == 0) {
    return refuse(CommandStatus::bad_resource, "the table has no entry {}", index);
  }
  return {};
}

}  // namespace rdmadev::mlx5::emu
