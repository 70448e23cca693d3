// Management datagrams: an agent, and the header of the vendor class that this program speaks.
#pragma once

#include <endian.h>

#include <memory>
#include <optional>
#include <rdmadev.hpp>
#include <span>
#include <string>
#include <vector>

namespace testpmd {

constexpr uint8_t test_class = 0x30;
constexpr uint8_t method_get = 1;
constexpr uint8_t method_set = 2;
constexpr uint8_t method_send = 3;
constexpr uint8_t method_response = 0x80;

using rdmadev::MadMessage;

// The common header, as it is on the wire: its longer fields are big-endian.
struct MadHeader {
  uint8_t base_version = 1;
  uint8_t mgmt_class = test_class;
  uint8_t class_version = 1;
  uint8_t method = method_get;
  uint16_t status = 0;
  uint16_t class_specific = 0;
  uint64_t transaction = 0;
  uint16_t attribute = htobe16(0x10);
  uint16_t reserved = 0;
  uint32_t modifier = 0;

  static MadHeader of(const rdmadev_mad_message* message);
  // The class's whole header, with the version that this program speaks.
  std::vector<std::byte> bytes() const;
};

// What follows the class's header.
std::vector<std::byte> data_of(const rdmadev_mad_message* message);

class MadAgent {
 public:
  struct Event {
    bool ends_send;
    std::string failure;  // of that send, or empty
    MadMessage message;
  };

  MadAgent(rdmadev_device* device, uint8_t mgmt_class, std::initializer_list<uint8_t> served = {});

  // `how` gives the address, the flags, the timeout and the retries.
  void send(rdmadev_mad_send_attr how, const MadHeader& header,
            std::span<const std::byte> data) const;
  std::optional<Event> poll() const;

 private:
  rdmadev::MadAgent agent_;
};

}  // namespace testpmd
