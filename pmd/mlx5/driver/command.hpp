// One firmware command: its input, its reply and how it ended.
#pragma once

#include <optional>

#include "lib/base/layout.hpp"
#include "lib/base/reserve.hpp"
#include "lib/mem/page_list.hpp"
#include "pmd/mlx5/hw/command.hpp"
#include "pmd/mlx5/hw/opcode.hpp"

namespace rdmadev::mlx5 {

class Command {
 public:
  // The extra bytes follow the layout, for an array of variable length at its end.
  template <class In = hw::MboxIn, class Out = hw::MboxOut>
  static Command make(hw::Opcode opcode, size_t extra_in = 0, size_t extra_out = 0) {
    Command command{opcode, In::size_bytes + extra_in, Out::size_bytes + extra_out};
    command.decode_input_ = decode_as<In>;
    command.decode_output_ = decode_as<Out>;
    return command;
  }

  // A command whose input is one number.
  template <class Out = hw::MboxOut, class In>
  static Command naming(hw::Opcode opcode, Field<In> field, uint32_t number) {
    Command command = make<In, Out>(opcode);
    command.in<In>().set(field, number);
    return command;
  }

  template <class Layout>
  View<Layout> in(size_t offset = 0) {
    return View<Layout>{input_.data() + offset};
  }
  template <class Layout>
  ConstView<Layout> out(size_t offset = 0) const {
    return ConstView<Layout>{output_.data() + offset};
  }
  template <class T>
  void set_op_mod(T op_mod) {
    in<hw::MboxIn>().set(hw::MboxIn::op_mod, op_mod);
  }

  hw::Opcode opcode() const { return opcode_; }
  // As the manual spells it: "CREATE_QP".
  std::string name() const;
  std::span<const std::byte> input() const { return input_; }
  std::span<std::byte> output() { return output_; }

  // Empty while the command is in flight.
  const std::optional<Result<>>& outcome() const { return outcome_; }
  // The firmware's own verdict, if it gave one.
  hw::CommandStatus status() const;
  // Takes the outcome from the delivery status and the reply.
  void complete(hw::DeliveryStatus delivery);
  void abort(const Error& cause);

 private:
  Command(hw::Opcode opcode, size_t input_size, size_t output_size);
  Result<> verdict(hw::DeliveryStatus delivery) const;

  hw::Opcode opcode_;
  reserve::Vector<std::byte> input_;
  reserve::Vector<std::byte> output_;
  Decoder decode_input_ = nullptr;
  Decoder decode_output_ = nullptr;
  std::optional<Result<>> outcome_;
};

}  // namespace rdmadev::mlx5
