// The NIC's receive flow tables.
#pragma once

#include <map>

#include "pmd/mlx5/emu/ethernet/tir.hpp"
#include "pmd/mlx5/hw/flow_table.hpp"

namespace rdmadev::mlx5::emu {

class Steering {
 public:
  Steering(Hca& hca, const ObjectTable<Tir>& tirs);
  ~Steering();

  static void advertise(View<hw::FlowTableNicCap> capability);

  // A frame that no entry claims is dropped.
  void steer(ReceivedFrame frame) const;

 private:
  using Match = Record<hw::FteMatchSetLyr24>;
  struct Table;

  struct Group : Object {
    using Object::Object;

    Use<Table> table;
    uint32_t first = 0;
    uint32_t last = 0;
    Match mask;
  };

  struct Entry {
    Use<Group> group;
    Match value;
    uint32_t flow_tag;
    std::vector<Use<Tir>> tirs;
    Use<Table> next;
  };

  struct Table : Object {
    using Object::Object;

    uint32_t level = 0;
    uint32_t log_size = 0;
    Use<Table> on_miss;
    std::map<uint32_t, Entry> entries;
  };

  template <class In>
  Outcome<Table*> table_of(ConstView<In> in) const;
  Outcome<Use<Table>> table_after(uint32_t level, uint32_t id) const;
  Outcome<Use<Table>> miss_table(uint32_t level, ConstView<hw::FlowTableContext> context) const;
  Outcome<> add_destinations(const Table& table, const Call<hw::SetFteIn>& call,
                             Entry& entry) const;

  Outcome<> create_table(const Call<hw::CreateFlowTableIn, hw::CreateFlowTableOut>& call);
  Outcome<> modify_table(const Call<hw::ModifyFlowTableIn>& call);
  Outcome<> destroy_table(const Call<hw::DestroyFlowTableIn>& call);
  Outcome<> set_root(const Call<hw::SetFlowTableRootIn>& call);
  Outcome<> create_group(const Call<hw::CreateFlowGroupIn, hw::CreateFlowGroupOut>& call);
  Outcome<> set_entry(const Call<hw::SetFteIn>& call);
  Outcome<> delete_entry(const Call<hw::DeleteFteIn>& call);

  const ObjectTable<Tir>& tirs_;
  ObjectTable<Table> tables_;
  ObjectTable<Group> groups_;
  std::optional<uint32_t> root_;
};

}  // namespace rdmadev::mlx5::emu
