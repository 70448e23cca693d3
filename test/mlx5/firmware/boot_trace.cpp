#include "test/mlx5/firmware/boot_trace.hpp"

#include <zlib.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include "pmd/mlx5/hw/command.hpp"

namespace rdmadev::mlx5::test {
namespace {

using Bytes = std::vector<std::byte>;
using hw::CmdQueueEntry;

// Each dump is a queue entry followed by mailbox blocks, in lines such as
// "[  +0.000001] 010: 01040000 00000000 00000000 00000000". A command's two dumps are adjacent.
std::vector<Bytes> read_dumps(gzFile file) {
  std::vector<Bytes> dumps;
  std::array<char, 512> line{};
  while (gzgets(file, line.data(), line.size()) != nullptr) {
    const std::string text = line.data();
    std::istringstream words{text.substr(text.find(']') + 1)};
    size_t offset = 0;
    if (text.find("dump command") != std::string::npos) {
      dumps.emplace_back();
    } else if (words >> std::hex >> offset && words.get() == ':' && !dumps.empty()) {
      for (uint32_t word = 0; words >> word; offset += sizeof word) {
        dumps.back().resize(offset + sizeof word);
        store(&dumps.back()[offset], Be32{word});
      }
    }
  }
  return dumps;
}

// Returns how many of the bytes the dump had.
size_t unpack(const Bytes& dump, ByteField<CmdQueueEntry> inline_data, Field<CmdQueueEntry> length,
              Bytes& message) {
  const ConstView<CmdQueueEntry> entry{dump.data()};
  message.assign(entry.at(inline_data).begin(), entry.at(inline_data).end());
  for (size_t block = CmdQueueEntry::size_bytes; block + hw::CmdIfBox::size_bytes <= dump.size();
       block += hw::CmdIfBox::size_bytes) {
    message.insert(message.end(), &dump[block], &dump[block + hw::mailbox_data_size]);
  }
  const size_t recorded = std::min<size_t>(message.size(), entry.get(length));
  message.resize(entry.get(length));
  return recorded;
}

}  // namespace

std::optional<std::vector<TracedCommand>> read_boot_trace() {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{gzopen(BOOT_TRACE_PATH, "rb"), gzclose};
  if (!file) {
    return std::nullopt;
  }
  const std::vector<Bytes> dumps = read_dumps(file.get());
  std::vector<TracedCommand> commands(dumps.size() / 2);
  for (size_t i = 0; i < commands.size(); ++i) {
    TracedCommand& command = commands[i];
    command.input_recorded = unpack(dumps[2 * i], CmdQueueEntry::command_input_inline_data,
                                    CmdQueueEntry::input_length, command.input);
    command.output_recorded = unpack(dumps[2 * i + 1], CmdQueueEntry::command_output_inline_data,
                                     CmdQueueEntry::output_length, command.output);
    const ConstView<hw::MboxIn> header{command.input.data()};
    command.opcode = header.get<hw::Opcode>(hw::MboxIn::opcode);
    command.op_mod = header.get<uint16_t>(hw::MboxIn::op_mod);
  }
  return commands;
}

}  // namespace rdmadev::mlx5::test
