// An emulated card with the test between it and its slot.
#pragma once

#include "lib/emu/local/local_function.hpp"
#include "lib/rdmadev/api.hpp"
#include "pmd/mlx4/emu/connectx3.hpp"
#include "pmd/mlx5/emu/connectx.hpp"
#include "pmd/qedr/emu/fastlinq.hpp"

namespace rdmadev::test {

struct Meddler {
  virtual ~Meddler() = default;
  virtual void before_dma(Iova /*iova*/, const emu::DmaWindow& /*window*/) {}
  virtual void before_write(unsigned /*bar*/, uint64_t& /*offset*/, uint64_t& /*value*/) {}
  virtual void after_call() {}

  // As after a surprise removal: reads give all ones, and nothing else happens.
  bool has_vanished = false;
};

class MeddledCard final : public emu::PciModel, emu::PciHost {
 public:
  // As rdmadev_open(), for an emulator.
  static Result<rdmadev_device*> open(const std::string& spec, Meddler& meddler) {
    DeviceArgs args = RDMADEV_TRY(DeviceArgs::parse(spec));
    Settings settings = RDMADEV_TRY(Settings::take(args));
    const std::string family = args.name().substr(std::strlen("emu_"));
    const auto make = family == "mlx5"   ? mlx5::emu::make_connectx
                      : family == "mlx4" ? mlx4::emu::make_connectx3
                                         : qedr::emu::make_fastlinq;
    auto device = std::make_unique<rdmadev_device>(RDMADEV_TRY(emu::make_local_function(
        args, [&](emu::PciHost& slot) -> Result<std::unique_ptr<emu::PciModel>> {
          auto card = std::make_unique<MeddledCard>(slot, meddler);
          card->card_ = RDMADEV_TRY(make(args, *card));
          return card;
        })));
    RDMADEV_TRY(args.check_all_taken());
    RDMADEV_TRY(device->start(*std::ranges::find(pmd_table(), family, &Pmd::name), settings));
    return device.release();
  }

  MeddledCard(emu::PciHost& slot, Meddler& meddler) : slot_(slot), meddler_(meddler) {}

  emu::PciDescription description() const override { return card_->description(); }
  Time next_deadline() const override { return card_->next_deadline(); }
  int wake_descriptor() const override { return card_->wake_descriptor(); }
  emu::Port* network_port() override { return card_->network_port(); }

  uint64_t bar_read(unsigned bar, uint64_t offset, unsigned size) override {
    uint64_t value = UINT64_MAX >> (64 - 8 * size);
    call([&] { value = card_->bar_read(bar, offset, size); });
    return value;
  }
  void bar_write(unsigned bar, uint64_t offset, uint64_t value, unsigned size) override {
    meddler_.before_write(bar, offset, value);
    call([&] { card_->bar_write(bar, offset, value, size); });
  }
  void reset() override {
    call([&] { card_->reset(); });
  }
  bool step(Time now) override {
    bool worked = false;
    call([&] { worked = card_->step(now); });
    return worked;
  }

 private:
  // The card keeps no translation between calls, so the meddler sees all that it touches.
  void call(const auto& action) {
    if (!meddler_.has_vanished) {
      drop_translations();
      action();
      meddler_.after_call();
    }
  }

  emu::DmaWindow translate(Iova iova) override {
    const emu::DmaWindow window = slot_.translate(iova);
    meddler_.before_dma(iova, window);
    return window;
  }
  void interrupt(unsigned vector) override { slot_.interrupt(vector); }

  emu::PciHost& slot_;
  Meddler& meddler_;
  std::unique_ptr<emu::PciModel> card_;
};

}  // namespace rdmadev::test
