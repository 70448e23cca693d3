// When a process dies under Linux, its kernel sends a DREQ for each connection. A member has no
// kernel, so its peer's link follows their CM messages, and sends those DREQs in its name.
#pragma once

#include <map>

#include "lib/emu/link/link.hpp"
#include "lib/wire/cm.hpp"
#include "lib/wire/headers.hpp"
#include "lib/wire/mad.hpp"

namespace rdmadev::emu::fabric {

// A cheap test, for every frame. A MAD follows its DETH, and only the ICRC follows the MAD.
inline bool looks_like_cm_message(Frame frame) {
  constexpr size_t from_deth = sizeof(wire::Deth) + wire::mad_size + wire::icrc_size;
  constexpr size_t longest_headers = 80;
  return frame.size() - from_deth <= longest_headers &&
         load<wire::Deth>(frame.last<from_deth>().data()).qkey == wire::gsi_qkey &&
         load<uint8_t>(&frame.last<from_deth>()[sizeof(wire::Deth) + 1]) ==
             wire::mad_class::connection;
}

// The connections with one other member.
class ConnectionWatch {
 public:
  explicit ConnectionWatch(bool is_infiniband) : is_infiniband_(is_infiniband) {}

  // For frames that look like CM messages. With a full heap, a connection goes unwatched.
  void note_sent(Frame frame);
  void note_received(Frame frame);
  // Like note_sent(), but only for a message that ends a connection.
  void note_answer(Frame frame);

  // After the other has gone. Each round has a DREQ for each connection that has not answered one.
  void start_round();
  Frame next_disconnect_request();
  bool is_done() const { return connections_.empty() || rounds_ > most_rounds; }

 private:
  static constexpr unsigned most_rounds = 16;

  struct Connection {
    uint32_t own_qp;
    uint32_t their_id;  // 0 until they have replied
  };

  const std::byte* mad_in(Frame frame) const;

  bool is_infiniband_;
  std::map<uint32_t, Connection> connections_;  // by our communication ID
  std::array<std::byte, 384> their_frame_{};    // their last, for its headers
  size_t their_frame_size_ = 0;
  uint64_t next_id_ = UINT64_MAX;  // in this round
  unsigned rounds_ = 0;
};

}  // namespace rdmadev::emu::fabric
