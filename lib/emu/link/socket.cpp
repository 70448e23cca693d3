// A link over a connected socket that carries one frame in each message.
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "lib/base/close_on_fork.hpp"
#include "lib/emu/link/link.hpp"

namespace rdmadev::emu {
namespace {

struct MessageBatch {
  MessageBatch() {
    for (size_t i = 0; i < link_burst; ++i) {
      vectors[i] = {buffers[i].data(), buffers[i].size()};
      messages[i] = {.msg_hdr = {.msg_iov = &vectors[i], .msg_iovlen = 1}};
    }
  }

  std::array<mmsghdr, link_burst> messages;
  std::array<iovec, link_burst> vectors;
  std::array<std::array<std::byte, max_frame_size>, link_burst> buffers;
};

class SocketLink final : public Link {
 public:
  explicit SocketLink(CloseOnFork socket) : socket_(std::move(socket)) {}

  std::byte* claim() override {
    return committed_ == link_burst && flush() ? nullptr : out_.buffers[committed_].data();
  }

  void commit(size_t size) override { out_.vectors[committed_++].iov_len = size; }

  bool flush() override {
    while (sent_ < committed_) {
      const int count = sendmmsg(socket_.get(), &out_.messages[sent_], committed_ - sent_,
                                 MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
        return true;
      }
      // Any other failure loses the frame, as a broken wire would.
      sent_ += count < 0 ? 1 : count;
    }
    sent_ = committed_ = 0;
    return false;
  }

  std::span<const Frame> receive() override {
    const int received =
        recvmmsg(socket_.get(), in_.messages.data(), link_burst, MSG_DONTWAIT, nullptr);
    size_t count = 0;
    for (int i = 0; i < received; ++i) {
      const mmsghdr& message = in_.messages[i];
      if (message.msg_len == 0) {
        hung_up_ = hung_up_ || peer_has_hung_up();
      } else if ((message.msg_hdr.msg_flags & MSG_TRUNC) == 0) {
        frames_[count++] = {in_.buffers[i].data(), message.msg_len};
      }
    }
    return {frames_.data(), count};
  }

  bool carrier() override { return !hung_up_; }
  // A socket that has hung up is readable for ever.
  int descriptor() const override { return hung_up_ ? -1 : socket_.get(); }

 private:
  bool peer_has_hung_up() const {
    pollfd state{.fd = socket_.get(), .events = POLLRDHUP};
    return poll(&state, 1, 0) > 0;
  }

  CloseOnFork socket_;
  bool hung_up_ = false;
  unsigned committed_ = 0;
  unsigned sent_ = 0;
  std::array<Frame, link_burst> frames_;
  MessageBatch in_;
  MessageBatch out_;
};

}  // namespace

Result<std::unique_ptr<Link>> open_socket_link(int descriptor) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0) {
    return fail(errno, "fd={} must be an open socket: {}", descriptor, std::strerror(errno));
  }
  if (type != SOCK_DGRAM && type != SOCK_SEQPACKET) {
    return fail(EINVAL, "fd={} must be a datagram or seqpacket socket", descriptor);
  }
  CloseOnFork copy{[=] { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }};
  if (!copy) {
    return fail(errno, "cannot duplicate fd={}: {}", descriptor, std::strerror(errno));
  }
  return std::make_unique<SocketLink>(std::move(copy));
}

}  // namespace rdmadev::emu
