// Which handler serves each opcode, and the layouts that it takes and gives.
#pragma once

#include <functional>
#include <unordered_map>

#include "pmd/mlx5/emu/refusal.hpp"
#include "pmd/mlx5/hw/qp.hpp"

namespace rdmadev::mlx5::emu {

// A command whose lengths have been checked against its layouts. The output is zero at first.
template <class In, class Out = hw::MboxOut>
struct Call {
  hw::Opcode opcode;
  uint16_t op_mod;
  ConstView<In> in;
  View<Out> out;
  // What follows each layout, such as a page list. The handler checks these lengths.
  std::span<const std::byte> in_tail;
  std::span<std::byte> out_tail;
};

template <class In>
inline constexpr size_t least_input_size = In::size_bytes;
// A card takes a QP's transition without the reserved words that follow the context.
template <>
inline constexpr size_t least_input_size<hw::ModifyQpIn> =
    (hw::ModifyQpIn::qpc.bit + hw::ModifyQpIn::qpc.width) / 8;

class CommandTable {
 public:
  struct Handler {
    size_t input_size;
    size_t output_size;
    std::string (*describe_input)(const std::byte*);
    std::string (*describe_output)(const std::byte*);
    std::function<Outcome<>(std::span<const std::byte>, std::span<std::byte>)> run;
  };

  // Takes anything that can be called as Outcome<>(const Call<In, Out>&).
  template <class In, class Out = hw::MboxOut, class Function>
  void add(hw::Opcode opcode, Function function) {
    handlers_[opcode] = {least_input_size<In>, Out::size_bytes, describe_as<In>, describe_as<Out>,
                         [=](std::span<const std::byte> in, std::span<std::byte> out) -> Outcome<> {
                           const ConstView<hw::MboxIn> header{in.data()};
                           return function(Call<In, Out>{
                               opcode, header.get<uint16_t>(hw::MboxIn::op_mod),
                               ConstView<In>{in.data()}, View<Out>{out.data()},
                               in.subspan(least_input_size<In>), out.subspan(Out::size_bytes)});
                         }};
  }

  template <class Owner, class In, class Out>
  void add(hw::Opcode opcode, Owner* owner, Outcome<> (Owner::*method)(const Call<In, Out>&)) {
    add<In, Out>(opcode, [=](const Call<In, Out>& call) { return (owner->*method)(call); });
  }

  const Handler* find(hw::Opcode opcode) const {
    const auto found = handlers_.find(opcode);
    return found == handlers_.end() ? nullptr : &found->second;
  }

 private:
  template <class Layout>
  static std::string describe_as(const std::byte* bytes) {
    if constexpr (std::is_same_v<Layout, hw::MboxIn> || std::is_same_v<Layout, hw::MboxOut>) {
      return {};
    } else {
      return describe(ConstView<Layout>{bytes});
    }
  }

  std::unordered_map<hw::Opcode, Handler> handlers_;
};

}  // namespace rdmadev::mlx5::emu
