// What all of the FastLinQ's structures share. They are little-endian, with Linux's field names.
#pragma once

#include <cstdint>

#include "lib/base/layout.hpp"

namespace rdmadev::qedr::hw {

// A field's first bit, or a layout's size.
constexpr uint32_t at(uint32_t byte, uint32_t bit = 0) { return byte * 8 + bit; }

// For a layout of one word: a value at its field's place, and a field's value.
template <class Layout>
constexpr uint32_t to_field(Field<Layout> field, uint32_t value) {
  return (value & field.max()) << field.shift();
}
template <class Layout>
constexpr uint32_t from_field(Field<Layout> field, uint32_t word) {
  return word >> field.shift() & field.max();
}

// The firmware moves to a ring's next page after this many bytes, whatever the host's page size.
inline constexpr unsigned ring_page_shift = 12;
inline constexpr uint32_t ring_page_size = 1U << ring_page_shift;

// The firmware takes an address as numbers: a MAC as three of 16 bits, a GID as four of 32. This
// turns the wire's order into that, and back.
template <class Number, class Bytes>
Bytes swap_each(Bytes bytes) {
  for (size_t i = 0; i < bytes.size(); i += sizeof(Number)) {
    store(&bytes[i], byte_swap(load<Number>(&bytes[i])));
  }
  return bytes;
}

}  // namespace rdmadev::qedr::hw
