// Keys, CQs, SRQs and QPs on the register-level test host. Each maker takes a function that may
// spoil the context before the command runs.
#pragma once

#include <algorithm>

#include "pmd/mlx5/hw/cq.hpp"
#include "pmd/mlx5/hw/cqe.hpp"
#include "pmd/mlx5/hw/mkey.hpp"
#include "pmd/mlx5/hw/qp.hpp"
#include "pmd/mlx5/hw/srq.hpp"
#include "pmd/mlx5/hw/umr.hpp"
#include "test/mlx5/firmware/test_host.hpp"

namespace rdmadev::mlx5::test {

template <class Layout>
using Edit = std::function<void(View<Layout>)>;

template <class Layout, class Value>
Edit<Layout> with(Field<Layout> field, Value value) {
  return [=](View<Layout> view) { view.set(field, value); };
}

// The bytes of these plain values, one after the other.
template <class... Parts>
Bytes join(const Parts&... parts) {
  Bytes bytes;
  const auto append = [&]<class Part>(const Part& part) {
    std::span<const std::byte> view;
    if constexpr (std::is_same_v<Part, Bytes>) {
      view = part;
    } else {
      view = std::as_bytes(std::span{&part, 1});
    }
    bytes.resize(bytes.size() + view.size());
    std::ranges::copy_backward(view, bytes.end());
  };
  (append(parts), ...);
  return bytes;
}

Bytes pattern(size_t size, uint8_t seed = 1);
Bytes inline_segment(const Bytes& payload);

// Memory in 4 KiB pages that are not neighbours, which starts part of the way into the first.
struct Scattered {
  std::vector<Buffer> buffers;
  size_t start = 0;

  std::vector<uint64_t> pages() const;
  void write(size_t offset, const Bytes& bytes) const;
  Bytes read(size_t offset, size_t length) const;
};

struct Region : Scattered {
  uint32_t key = 0;
  uint64_t address = 0;

  hw::DataSegment data(size_t offset, uint32_t length) const {
    return {length, key, address + offset};
  }
  hw::RemoteAddressSegment remote(size_t offset = 0) const { return {address + offset, key}; }
};

struct TestCq {
  uint32_t number = 0;
  unsigned log_size = 0;
  unsigned entry_size = 0;
  Buffer buffer;
  Buffer record;
  uint32_t consumed = 0;
};

struct TestQp {
  uint32_t number = 0;
  hw::ServiceType service{};
  Scattered buffer;
  size_t sq_offset = 0;
  Buffer record;
  uint16_t sent = 0;
  uint16_t received = 0;
};

enum class SrqCommand : uint8_t { srq, xrc_srq, rmp, xrq };

struct TestSrq {
  uint32_t number = 0;
  Scattered buffer;
  Buffer record;
  uint16_t posted = 0;
};

struct Control {
  hw::WqeOpcode opcode;
  uint8_t flags = hw::control::cq_update;
  uint32_t immediate = 0;
};

class VerbsTest : public testing::Test {
 protected:
  // Every send queue and receive queue has this shape.
  static constexpr unsigned log_queue_size = 6;
  static constexpr unsigned log_stride = 7;
  static constexpr uint32_t qkey = 0x11111111;

  // `configure` runs before INIT_HCA.
  explicit VerbsTest(const std::string& keys = "link=ib",
                     const std::function<void(TestHost&)>& configure = {});

  Scattered scatter(size_t size, size_t start = 0);

  Command<hw::CreateMkeyIn> mkey_command(const Region& region, size_t size);
  // With every right, at an address that is 0x123 bytes into a page.
  Region make_region(size_t size, const Edit<hw::Mkc>& edit = {});
  uint32_t make_key(const Edit<hw::Mkc>& edit);
  uint32_t make_free_key(hw::MkeyAccessMode mode, const Edit<hw::Mkc>& edit = {});

  Command<hw::CreateCqIn> cq_command(TestCq& made, unsigned log_size, unsigned entry_size = 64);
  TestCq make_cq(unsigned log_size, unsigned entry_size = 64, const Edit<hw::Cqc>& edit = {});
  std::optional<hw::Cqe> poll(TestCq& queue);
  // The next entry of `cq`, which must be there.
  hw::Cqe next();
  // "ok", or the name of the next entry's syndrome.
  std::string outcome();

  Command<hw::CreateQpIn> qp_command(TestQp& made, hw::ServiceType service,
                                     const Edit<hw::Qpc>& edit = {});
  TestQp make_qp(hw::ServiceType service = hw::ServiceType::rc, const Edit<hw::Qpc>& edit = {});
  Command<hw::ModifyQpIn> transition(hw::Opcode opcode, const TestQp& qp, uint32_t peer = 0);
  void connect(const TestQp& qp, uint32_t peer = 0, const Edit<hw::Qpc>& edit = {});
  // A requester and a responder, both ready to send.
  std::pair<TestQp, TestQp> make_pair(hw::ServiceType service = hw::ServiceType::rc,
                                      const Edit<hw::Qpc>& requester = {},
                                      const Edit<hw::Qpc>& responder = {});
  void force(hw::Opcode opcode, const TestQp& qp);
  hw::QpState state_of(const TestQp& qp);

  // Writes a WQE, and the doorbell record.
  static void write_wqe(TestQp& qp, Control control, const Bytes& segments = {});
  void ring(const TestQp& qp);
  void post(TestQp& qp, Control control, const Bytes& segments = {});
  static void post_receive(TestQp& qp, const Bytes& segments);

  // The queue starts `page_offset` 64ths into a page of 4 KiB.
  Bytes srq_command(SrqCommand kind, TestSrq& made, unsigned page_offset = 0);
  TestSrq make_srq(SrqCommand kind, unsigned page_offset = 0);
  TestSrq create_srq(TestSrq made, const Bytes& command);
  // WQEs are linked in steps of 5, so that their order is not the buffer's. Returns the index.
  static uint16_t post_receive(TestSrq& srq, const Bytes& segments);
  static Edit<hw::Qpc> on(const TestSrq& srq);
  uint32_t alloc_xrcd();

  // The events since the last call, as "type number", but for page requests.
  std::vector<std::string> events();
  static std::string event(hw::EventType type, uint32_t number);

  TestHost host;
  uint32_t pd = 0;
  uint32_t xrcd = 0;
  uint16_t lid = 1;
  TestCq cq;
};

}  // namespace rdmadev::mlx5::test
