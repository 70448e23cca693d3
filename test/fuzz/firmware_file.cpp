// qedr's firmware file. The input is the whole file, or the sections of a well-framed one.
#include "pmd/qedr/driver/firmware_file.hpp"

#include "test/fuzz/editor.hpp"

namespace fuzz {
namespace {

using rdmadev::qedr::FirmwareFile;

std::vector<uint32_t> framed(Editor& editor) {
  constexpr size_t sections = 6;
  constexpr uint32_t end_of_list = UINT32_MAX;
  const auto& version = rdmadev::qedr::firmware_version;
  std::vector<uint32_t> words(1 + 2 * (sections + 1), end_of_list);
  for (size_t section = 0; section < sections; ++section) {
    const size_t start = words.size();
    if (section == 0) {
      words.push_back(version[0] | version[1] << 8 | version[2] << 16);
    }
    for (unsigned count = editor.take() % 32 * 2; count != 0; --count) {
      words.push_back(editor.take<uint32_t>());
    }
    words[1 + 2 * section] = 4 * (start - 1);
    words[2 + 2 * section] = 4 * (words.size() - start);
  }
  words.front() = 4 * words.size();
  words.insert(words.end(), 2, end_of_list);
  return words;
}

}  // namespace

void firmware_file(Editor& editor) {
  const bool is_whole = editor.chooses();
  const std::vector<uint32_t> words = is_whole ? std::vector<uint32_t>{} : framed(editor);
  const auto file = FirmwareFile::parse(is_whole ? editor.rest() : std::as_bytes(std::span{words}));
  if (!file) {
    insist(!file.error().message.empty(), "a refusal names no cause");
    return;
  }
  for (const FirmwareFile::Step& step : file->steps) {
    if (const auto* condition = std::get_if<rdmadev::qedr::step::IfMode>(&step)) {
      condition->holds(editor.take<uint32_t>());
    }
  }
}

}  // namespace fuzz
