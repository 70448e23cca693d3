#include "pmd/mlx4/emu/icm.hpp"

#include "pmd/mlx4/emu/capabilities.hpp"

namespace rdmadev::mlx4::emu {

using hw::MapEntry;

Result<> check_reachable(generic::Dma& dma, const HostChunk& chunk) {
  for (uint64_t done = 0; done < chunk.size;) {
    const auto part = dma.span(chunk.iova + done, chunk.size - done, generic::DmaDirection::write);
    if (part.empty()) {
      return refuse(CommandStatus::internal_err, "the card's memory at {:#x} cannot be written",
                    to_underlying(chunk.iova + done));
    }
    done += part.size();
  }
  return {};
}

Result<std::vector<HostChunk>> read_chunks(Command& command) {
  if (command.modifier == 0 || command.modifier > hw::max_map_entries) {
    return refuse(CommandStatus::bad_param, "a mailbox holds 1 to {} chunks, not {}",
                  hw::max_map_entries, command.modifier);
  }
  std::vector<HostChunk> chunks;
  for (size_t i = 0; i < command.modifier; ++i) {
    Record<MapEntry> record;
    const auto entry = record.view();
    RDMADEV_TRY(command.read(entry.bytes(), i * MapEntry::size_bytes));
    const uint64_t iova = uint64_t{entry.get(MapEntry::iova_h)} << 32 | entry.get(MapEntry::iova_l)
                                                                            << hw::icm_page_shift;
    const uint64_t size = hw::icm_page_size << entry.get(MapEntry::log_size);
    if (iova % size != 0) {
      return refuse(CommandStatus::bad_param, "the chunk at {:#x} is not aligned to its size of {}",
                    iova, size);
    }
    chunks.push_back({entry.get(MapEntry::virt), Iova{iova}, size});
    RDMADEV_TRY(check_reachable(command.dma, chunks.back()));
  }
  return chunks;
}

Icm::Chunks::const_iterator Icm::first_from(uint64_t address) const {
  // The key is a chunk's end.
  return chunks_.upper_bound(address);
}

Result<> Icm::map(Command& command) {
  Chunks added;
  for (const HostChunk& chunk : RDMADEV_TRY(read_chunks(command))) {
    const uint64_t start = chunk.icm_address;
    if (start % hw::icm_page_size != 0 || start >= max_icm_size) {
      return refuse(CommandStatus::bad_param, "{:#x} is no page of ICM", start);
    }
    for (const Chunks* others : {&chunks_, &added}) {
      const auto next = others->upper_bound(start);
      if (next != others->end() && next->second->icm_address < start + chunk.size) {
        return refuse(CommandStatus::icm_error, "ICM at {:#x} is mapped already", start);
      }
    }
    added[start + chunk.size] = std::make_shared<HostChunk>(chunk);
  }
  chunks_.merge(added);
  return {};
}

// Holes are allowed: Linux names a whole 256 KiB, also where it has mapped less.
Result<> Icm::unmap(const Command& command) {
  const uint64_t start = command.in_param;
  const uint64_t end = start + command.modifier * hw::icm_page_size;
  const auto first = first_from(start);
  auto last = first;
  for (; last != chunks_.end() && last->second->icm_address < end; ++last) {
    const HostChunk& chunk = *last->second;
    if (chunk.icm_address < start || last->first > end) {
      return refuse(CommandStatus::icm_error, "the range splits the chunk at {:#x}",
                    chunk.icm_address);
    }
    if (last->second.use_count() > 1) {
      return refuse(CommandStatus::icm_error, "ICM at {:#x} holds entries that are in use",
                    chunk.icm_address);
    }
    RDMADEV_TRY(check_reachable(dma_, chunk));
  }
  if (first == last) {
    return refuse(CommandStatus::icm_error, "no ICM is mapped at {:#x}", start);
  }
  chunks_.erase(first, last);
  pages_.fill({});
  return {};
}

void Icm::clear() {
  chunks_.clear();
  pages_.fill({});
}

Result<> Icm::hold(Lease& lease, uint64_t address, uint64_t length, std::string_view what) const {
  for (const uint64_t end = address + length; address < end;) {
    const auto chunk = first_from(address);
    if (chunk == chunks_.end() || chunk->second->icm_address > address) {
      return refuse(CommandStatus::icm_error, "no ICM is mapped at {:#x}, for {}", address, what);
    }
    lease.push_back(chunk->second);
    address = chunk->first;
  }
  return {};
}

bool Icm::look_up(uint64_t page, CachedPage& cached) const {
  const uint64_t address = page << hw::icm_page_shift;
  const auto chunk = first_from(address);
  if (chunk == chunks_.end() || chunk->second->icm_address > address) {
    return false;
  }
  cached = {page, chunk->second->iova + (address - chunk->second->icm_address)};
  return true;
}

Result<std::byte*> Icm::entry(uint64_t address) {
  const auto bytes = page_from(address);
  if (bytes.empty()) {
    return refuse(CommandStatus::icm_error, "ICM at {:#x} cannot be reached", address);
  }
  return bytes.data();
}

}  // namespace rdmadev::mlx4::emu
