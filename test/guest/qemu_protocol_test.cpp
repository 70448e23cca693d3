// The corners of QEMU's two protocols that a guest's boot does not reach.
#include <sys/socket.h>

#include "lib/emu/qemu/proxy.hpp"
#include "lib/emu/qemu/qtest.hpp"
#include "test/guest/fake_card.hpp"

namespace rdmadev::test {
namespace {

using namespace emu::qemu;

class Protocol : public SlotTest {
 protected:
  FileDescriptor connect() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    qemu = FileDescriptor{ends[0]};
    return FileDescriptor{ends[1]};
  }

  template <class Items>
  void send_all(const Items& items) {
    const auto bytes = std::as_bytes(std::span{items});
    ASSERT_EQ(write(qemu.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

  std::string received() {
    std::string text(100, '\0');
    text.resize(std::max<ssize_t>(read(qemu.get(), text.data(), text.size()), 0));
    return text;
  }

  FileDescriptor qemu;
};

using Words = std::vector<uint32_t>;

TEST_F(Protocol, ProxyAnswersAMessageThatArrivesInPieces) {
  Proxy proxy{connect(), *slot};
  for (const uint32_t word : Words{3, 0, 12, 0, PCI_DEVICE_ID, 0, 2}) {
    EXPECT_EQ(received(), "");
    send_all(Words{word});
    EXPECT_TRUE(must(proxy.serve()));
  }
  const std::array<uint64_t, 3> reply{1, 8, 0x5678};
  EXPECT_EQ(received(), std::string(reinterpret_cast<const char*>(reply.data()), sizeof reply));
  qemu = {};
  EXPECT_FALSE(must(proxy.serve()));
}

TEST_F(Protocol, ProxyNamesAnotherVersionsMessages) {
  for (const Words& message : {Words{9, 0, 0, 0}, Words{3, 0, 4, 0, 0}, Words{0, 0, ~0U, ~0U}}) {
    Proxy proxy{connect(), *slot};
    send_all(message);
    EXPECT_TRUE(fails_with(proxy.serve(), EPROTO, "use QEMU 7.2"));
  }
  Proxy proxy{connect(), *slot};
  send_all(Words{6, 0, 0, 0});
  EXPECT_TRUE(fails_with(proxy.serve(), EPROTO, "without its file descriptors"));
}

TEST_F(Protocol, QtestMatchesAnswersToCommands) {
  using namespace std::string_view_literals;
  Qtest qtest{connect()};
  uint64_t value = 0;
  qtest.write32(0xfee0'0000, 0x21);
  qtest.read64(0x10, [&](uint64_t answer) { value = answer; });
  qtest.flush();
  EXPECT_EQ(received(), "writel 0xfee00000 0x21\nreadq 0x10\n");

  send_all("OK\nOK 0x0000"sv);
  EXPECT_TRUE(must(qtest.receive()));
  EXPECT_FALSE(qtest.idle());
  send_all("000100000abc\n"sv);
  EXPECT_TRUE(must(qtest.receive()));
  EXPECT_TRUE(qtest.idle());
  EXPECT_EQ(value, 0x1'0000'0abcU);

  qtest.write32(0, 0);
  send_all("FAIL Unknown command\n"sv);
  EXPECT_TRUE(fails_with(qtest.receive(), EPROTO, "FAIL Unknown command"));
}

}  // namespace
}  // namespace rdmadev::test
