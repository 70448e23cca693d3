// A reply from one of VFIO's *_INFO calls: a structure, then a chain of capabilities.
#pragma once

#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <cstring>
#include <vector>

#include "lib/base/close_on_fork.hpp"
#include "lib/base/endian.hpp"
#include "lib/base/result.hpp"

namespace rdmadev::vfio {

template <class Header>
class Info {
 public:
  static Result<Info> query(const CloseOnFork& file, unsigned long request, Header question) {
    Info info;
    // The first call says how much room the capabilities need.
    question.argsz = sizeof question;
    while (info.bytes_.size() < question.argsz) {
      info.bytes_.resize(question.argsz);
      store(info.bytes_.data(), question);
      if (ioctl(file.get(), request, info.bytes_.data()) != 0) {
        return fail(errno, "VFIO's query {:#x} failed: {}", request, std::strerror(errno));
      }
      question.argsz = info.header().argsz;
    }
    return info;
  }

  Header header() const { return load<Header>(bytes_.data()); }

  // For a capability that is a count and an array: its elements, or none if it is absent.
  template <class Capability, class Element>
  std::vector<Element> list(uint16_t id, __u32 Capability::* count) const {
    for (uint32_t at = header().cap_offset; at != 0;) {
      const auto link = load<vfio_info_cap_header>(&bytes_[at]);
      if (link.id == id) {
        Capability capability;
        std::memcpy(&capability, &bytes_[at], sizeof capability);
        std::vector<Element> elements(capability.*count);
        for (size_t i = 0; i < elements.size(); ++i) {
          elements[i] = load<Element>(&bytes_[at + sizeof capability + i * sizeof(Element)]);
        }
        return elements;
      }
      at = link.next;
    }
    return {};
  }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace rdmadev::vfio
