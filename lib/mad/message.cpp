#include "lib/mad/message.hpp"

#include <algorithm>

std::span<const std::byte> rdmadev_mad_message::piece(size_t offset) const {
  if (offset >= length) {
    return {};
  }
  if (offset < head.size()) {
    return std::span{head}.first(std::min(length, head.size())).subspan(offset);
  }
  const size_t each = head.size() - header_size;
  const size_t within = (offset - header_size) % each;
  return {segments->buffers[(offset - header_size) / each] + data_offset + within,
          std::min(each - within, length - offset)};
}

size_t rdmadev_mad_message::read(size_t offset, std::span<std::byte> to) const {
  size_t copied = 0;
  for (auto from = piece(offset); copied < to.size() && !from.empty();
       from = piece(offset + copied)) {
    const size_t count = std::min(from.size(), to.size() - copied);
    std::memcpy(&to[copied], from.data(), count);
    copied += count;
  }
  return copied;
}

namespace rdmadev::mad {

Key Key::of(Header mad, const rdmadev_mad_address& peer) {
  Key key{mad.get(MadHeader::transaction), {}, class_of(mad), wire::is_response(mad)};
  // A directed route has no address to compare, and only InfiniBand has LIDs.
  if (key.mgmt_class != wire::mad_class::subnet_directed) {
    key.peer = peer.path.dlid != 0 ? decltype(key.peer){0, peer.path.dlid}
                                   : load<decltype(key.peer)>(&peer.path.dgid);
  }
  return key;
}

Duration time_for_tries(Duration timeout, uint32_t retries) {
  constexpr Duration longest = std::chrono::years{10};
  const int64_t tries = int64_t{retries} + 1;
  return timeout > longest / tries ? longest : timeout * tries;
}

}  // namespace rdmadev::mad
