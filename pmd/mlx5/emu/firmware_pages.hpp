// The host pages on loan to the firmware, which keeps its objects' contexts in them.
#pragma once

#include <optional>
#include <utility>

#include "lib/base/reserve.hpp"
#include "lib/emu/dma.hpp"
#include "pmd/mlx5/emu/command_table.hpp"
#include "pmd/mlx5/emu/options.hpp"
#include "pmd/mlx5/hw/hca.hpp"

namespace rdmadev::mlx5::emu {

class FirmwarePages {
 public:
  static constexpr size_t boot_pages = 6;
  static constexpr size_t init_pages = 300;
  static constexpr size_t contexts_per_page = 16;
  // What the init pages have room for: enough to get as far as an EQ for page requests.
  static constexpr size_t initial_contexts = 64;

  FirmwarePages(rdmadev::emu::Dma& dma, Whim& whim, const Model& model)
      : dma_(dma),
        whim_(whim),
        embedded_cpu_(model.init.view().get<bool>(hw::InitialSeg::embedded_cpu)) {}

  bool belong_to_embedded_cpu() const { return embedded_cpu_; }

  // For a command that names a function, of which the card has only this one.
  template <class In>
  Outcome<> check_function(ConstView<In> in) const {
    if (in.get(In::function_id) != 0 || in.get(In::embedded_cpu_function) != embedded_cpu_) {
      return refuse(hw::CommandStatus::bad_parameter,
                    "there is no function {} with embedded_cpu_function={}",
                    in.get(In::function_id), in.get(In::embedded_cpu_function));
    }
    return {};
  }

  void add_commands(CommandTable& commands);

  size_t held() const { return pages_.size(); }
  // While the HCA runs, the boot and init pages are in use.
  void set_running(bool running);
  // Whether an EQ would hear a page request.
  void set_listening(bool listening) { listening_ = listening; }
  // As in a reset: the pages are the host's again, with no command.
  void forget();

  Outcome<> claim_context();
  void release_contexts(size_t count) { contexts_ -= count; }

  // True, once, after a refused claim that an answer to the page request may put right.
  bool take_starved() { return std::exchange(starved_, false); }
  // A count that the driver has yet to be told: pages wanted, or below zero, pages to spare.
  std::optional<int32_t> take_request();

  // These read pages, and give the address of one that is gone or was overwritten.
  std::optional<Iova> patrol();
  std::optional<Iova> check_all();

 private:
  using ManageCall = Call<hw::ManagePagesIn, hw::ManagePagesOut>;

  Outcome<> query(const Call<hw::QueryPagesIn, hw::QueryPagesOut>& call) const;
  Outcome<> manage(const ManageCall& call);
  Outcome<> accept(const ManageCall& call);
  Outcome<> adopt(Iova page);
  Outcome<> give_back(const ManageCall& call);

  size_t needed() const;
  size_t spare() const { return held() - std::min(held(), needed()); }
  void drop_last();
  bool intact(Iova page);

  rdmadev::emu::Dma& dma_;
  Whim& whim_;
  bool embedded_cpu_;
  reserve::Deque<Iova> pages_;
  reserve::Set<Iova> known_;
  size_t contexts_ = 0;
  size_t patrolled_ = 0;
  bool running_ = false;
  bool listening_ = false;
  bool starved_ = false;
  // The driver answered the last request with "cannot give".
  bool denied_ = false;
  // The request that awaits its answer, or 0.
  int32_t request_ = 0;
  bool announced_ = false;
};

}  // namespace rdmadev::mlx5::emu
