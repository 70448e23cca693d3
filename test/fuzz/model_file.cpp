// The emulated ConnectX's model file, alone or in a qualification report. A model that is taken
// also decides what the card tells its driver, so the card is then started and used.
#include "pmd/mlx5/emu/model.hpp"
#include "test/fuzz/text_file.hpp"
#include "test/sim/virtual_world.hpp"
#include "test/support/loopback.hpp"
#include "test/support/meddled_card.hpp"

namespace fuzz {
namespace {

using namespace rdmadev;
namespace hw = mlx5::hw;

struct Setting {
  std::string name;
  uint32_t largest;
};

template <class Layout>
std::vector<Setting> settings_of(std::string_view section) {
  std::vector<Setting> settings;
  Layout::each_field([&](std::string_view name, auto field) {
    if constexpr (std::is_same_v<decltype(field), Field<Layout>>) {
      settings.push_back({fmt::format("{}.{}", section, name), static_cast<uint32_t>(field.max())});
    }
  });
  return settings;
}

std::string model_text(Editor& editor) {
  static const std::array sections{settings_of<hw::CmdHcaCap>("general"),
                                   settings_of<mlx5::emu::FunctionTraits>("function"),
                                   settings_of<hw::InitialSeg>("init"),
                                   settings_of<hw::HcaVportContext>("hca_vport"),
                                   settings_of<hw::PcamReg>("pcam"),
                                   settings_of<hw::PtysReg>("ptys"),
                                   settings_of<hw::PplmReg>("pplm"),
                                   settings_of<hw::QcamReg>("qcam"),
                                   settings_of<hw::DtorReg>("dtor"),
                                   settings_of<hw::RoceCap>("roce"),
                                   settings_of<hw::AtomicCaps>("atomic"),
                                   settings_of<hw::PerProtocolNetworkingOffloadCaps>("ethernet")};
  std::string text =
      editor.chooses() ? "rdmadev qualification report\n\n== card\n  a line\n\n== model\n" : "";
  for (unsigned count = editor.take() % 32; count != 0; --count) {
    const Setting& setting = editor.pick(editor.chooses() ? editor.pick(sections) : sections[0]);
    const uint32_t value = setting.largest > UINT8_MAX ? editor.number() : editor.take();
    text += fmt::format("  {}={:#x} # why\r\n", setting.name, value & setting.largest);
  }
  return editor.garbled(text);
}

// So that a driver that waits in vain soon gives up.
struct FastClock final : test::Meddler {
  void after_call() override { sim::pass_time(std::chrono::microseconds{200}); }
};

}  // namespace

void model_file(Editor& editor) {
  constexpr std::string_view cards[] = {"model=cx5", "model=cx7", "model=vf", "link=ib"};
  const std::string_view card = editor.pick(cards);
  const TextFile file{model_text(editor)};
  sim::begin_world(1);
  FastClock clock;
  const auto device = test::MeddledCard::open(
      fmt::format("emu_mlx5,{},timeout_ms=100,model_file={}", card, file.path()), clock);
  if (!device) {
    insist(!device.error().message.empty(), "a refusal names no cause");
    return;
  }
  std::optional<test::Loopback> loopback;  // its buffer must outlast the device
  try {
    const rdmadev_send_wr write = loopback.emplace(*device).write(0);
    rdmadev_post_send(loopback->qp, &write, 1);
    rdmadev_progress(*device);
  } catch (const test::CallFailed&) {  // NOLINT(bugprone-empty-catch): the card may be too small
  }
  rdmadev_close(*device);
}

}  // namespace fuzz
