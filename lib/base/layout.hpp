// Big-endian bit layouts, declared once as a device's manual gives them: bit 0 is the most
// significant bit of the first byte. A field belongs to its layout's type, so it cannot be applied
// to another, and it is checked at compile time to lie inside it.
//
//   RDMADEV_LAYOUT(CreateCqIn, 0x880,           // name, size in bits
//     (Bits, opcode, 0x0, 16)                   // up to 32 bits, inside one 32-bit word
//     (Part<Cqc>, cq_context, 0x80)             // another layout; part[i] for an array of them
//     (Bits64, cookie, 0x280)
//     (Bytes, gid, 0x300, 128)                  // bytes as they are; offset and size in bits
//     (Bits64, pas, 0x880));                    // at the very end: an open array, pas[i]
//
//   View<CreateCqIn> in{bytes};
//   in.at(CreateCqIn::cq_context).set(Cqc::log_cq_size, 8).set(Cqc::c_eqn, eq);
//
// In an RDMADEV_LITTLE_LAYOUT the words are little-endian, and bit 0 is the least significant.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "lib/base/endian.hpp"
#include "lib/base/result.hpp"

namespace rdmadev {

template <class Layout>
struct Field {
  uint32_t bit;
  uint32_t width;

  constexpr uint32_t max() const { return ~uint32_t{0} >> (32 - width); }
  constexpr uint32_t shift() const { return Layout::little ? bit % 32 : 32 - width - bit % 32; }
  constexpr Field operator[](uint32_t index) const { return {bit + index * width, width}; }
  constexpr bool aligned() const { return width > 0 && bit % 32 + width <= 32; }
};

template <class Layout>
struct Field64 {
  static constexpr uint32_t width = 64;
  uint64_t bit;

  constexpr Field64 operator[](uint64_t index) const { return {bit + index * width}; }
  constexpr bool aligned() const { return bit % 32 == 0; }
};

template <class Layout>
struct ByteField {
  uint32_t bit;
  uint32_t width;

  constexpr bool aligned() const { return bit % 8 == 0 && width % 8 == 0; }
};

template <class Layout, class Inner>
struct NestedField {
  static constexpr uint32_t width = Inner::size_bytes * 8;
  uint64_t bit;

  constexpr NestedField operator[](uint64_t index) const { return {bit + index * width}; }
  constexpr bool aligned() const { return bit % 32 == 0; }
};

// A layout laid over bytes that the caller owns, and has checked to be long enough.
template <class Layout, class Byte = std::byte>
class View {
 public:
  explicit View(Byte* data) : data_(data) {}

  operator View<Layout, const std::byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return View<Layout, const std::byte>{data_};
  }

  std::span<Byte, Layout::size_bytes> bytes() const {
    return std::span<Byte, Layout::size_bytes>{data_, Layout::size_bytes};
  }

  template <class T = uint32_t>
  T get(Field<Layout> field) const {
    return static_cast<T>(load<Word>(word_of(field)) >> field.shift() & field.max());
  }

  uint64_t get(Field64<Layout> field) const { return load<Word64>(data_ + field.bit / 8); }

  // Keeps the bits of the value that fit.
  template <class T>
  View set(Field<Layout> field, T value) const {
    const uint32_t mask = field.max() << field.shift();
    const uint32_t others = load<Word>(word_of(field)) & ~mask;
    store(word_of(field), Word{others | (static_cast<uint32_t>(value) << field.shift() & mask)});
    return *this;
  }

  template <class T>
  View set(Field64<Layout> field, T value) const {
    store(data_ + field.bit / 8, Word64{static_cast<uint64_t>(value)});
    return *this;
  }

  std::span<Byte> at(ByteField<Layout> field) const {
    return {data_ + field.bit / 8, field.width / 8};
  }

  template <class Inner>
  View<Inner, Byte> at(NestedField<Layout, Inner> field) const {
    return View<Inner, Byte>{data_ + field.bit / 8};
  }

 private:
  using Word = std::conditional_t<Layout::little, uint32_t, Be32>;
  using Word64 = std::conditional_t<Layout::little, uint64_t, Be64>;

  Byte* word_of(Field<Layout> field) const { return data_ + size_t{field.bit} / 32 * 4; }

  Byte* data_;
};

template <class Layout>
using ConstView = View<Layout, const std::byte>;

// A layout with its own bytes, zero at first.
template <class Layout>
class Record {
 public:
  Record() = default;
  explicit Record(ConstView<Layout> from) {
    std::memcpy(bytes_.data(), from.bytes().data(), bytes_.size());
  }

  View<Layout> view() { return View<Layout>{bytes_.data()}; }
  ConstView<Layout> view() const { return ConstView<Layout>{bytes_.data()}; }

 private:
  alignas(8) std::array<std::byte, Layout::size_bytes> bytes_{};
};

namespace detail {

void print_number(std::string& text, std::string_view prefix, std::string_view name,
                  uint64_t value);
void print_bytes(std::string& text, std::string_view prefix, std::string_view name,
                 std::span<const std::byte> bytes);

template <class Layout>
struct FieldPrinter {
  ConstView<Layout> view;
  std::string& text;
  std::string prefix;

  template <class F>
  void operator()(std::string_view name, F field) const {
    if (field.bit < Layout::size_bytes * 8) {
      print(name, field);
    }
  }
  void print(std::string_view name, Field<Layout> field) const {
    print_number(text, prefix, name, view.get(field));
  }
  void print(std::string_view name, Field64<Layout> field) const {
    print_number(text, prefix, name, view.get(field));
  }
  void print(std::string_view name, ByteField<Layout> field) const {
    print_bytes(text, prefix, name, view.at(field));
  }
  template <class Inner>
  void print(std::string_view name, NestedField<Layout, Inner> field) const {
    Inner::each_field(FieldPrinter<Inner>{view.at(field), text, prefix + std::string{name} + '.'});
  }
};

}  // namespace detail

// The fields that are not zero, as " name=0x1 part.name=0x2". Open arrays are left out.
template <class Layout, class Byte>
std::string describe(View<Layout, Byte> view) {
  std::string text;
  Layout::each_field(detail::FieldPrinter<Layout>{view, text, {}});
  return text;
}

// For bytes whose layout is forgotten by the time that they are printed.
using Decoder = std::string (*)(const std::byte* bytes);
template <class Layout>
std::string decode_as(const std::byte* bytes) {
  return describe(ConstView<Layout>{bytes});
}

}  // namespace rdmadev

#define RDMADEV_LAYOUT(Name, bits, fields) RDMADEV_ORDERED_LAYOUT(Name, bits, false, fields)
#define RDMADEV_LITTLE_LAYOUT(Name, bits, fields) RDMADEV_ORDERED_LAYOUT(Name, bits, true, fields)
#define RDMADEV_ORDERED_LAYOUT(Name, bits, is_little, fields) \
  struct Name {                                               \
    static constexpr bool little = is_little;                 \
    using Bits = ::rdmadev::Field<Name>;                      \
    using Bits64 = ::rdmadev::Field64<Name>;                  \
    using Bytes = ::rdmadev::ByteField<Name>;                 \
    template <class Inner>                                    \
    using Part = ::rdmadev::NestedField<Name, Inner>;         \
    static constexpr std::size_t size_bytes = bits / 8;       \
    RDMADEV_SEQUENCE(RDMADEV_DECLARE_A fields)                \
    template <class Visitor>                                  \
    static void each_field(const Visitor& visit) {            \
      RDMADEV_SEQUENCE(RDMADEV_VISIT_A fields)                \
    }                                                         \
  }

// An enum class, and name_of(), which gives "" for a value that it lacks.
//
//   RDMADEV_NAMED_ENUM(Status, uint8_t, (ok, 0) (bad_op, 2));
#define RDMADEV_NAMED_ENUM(Name, Underlying, values)                         \
  enum class Name : Underlying { RDMADEV_SEQUENCE(RDMADEV_VALUE_A values) }; \
  constexpr std::string_view name_of(Name value) {                           \
    using Enum = Name;                                                       \
    switch (value) { RDMADEV_SEQUENCE(RDMADEV_CASE_A values) }               \
    return {};                                                               \
  }                                                                          \
  static_assert(true)

// Each pair of macros below takes turns over a sequence "(...) (...) (...)".
#define RDMADEV_SEQUENCE(...) RDMADEV_END_SEQUENCE(__VA_ARGS__)
#define RDMADEV_END_SEQUENCE(...) __VA_ARGS__##_END

#define RDMADEV_DECLARE(Kind, name, ...)   \
  static constexpr Kind name{__VA_ARGS__}; \
  static_assert(name.aligned() &&          \
                (name.bit + name.width <= size_bytes * 8 || name.bit == size_bytes * 8));
#define RDMADEV_DECLARE_A(...) RDMADEV_DECLARE(__VA_ARGS__) RDMADEV_DECLARE_B
#define RDMADEV_DECLARE_B(...) RDMADEV_DECLARE(__VA_ARGS__) RDMADEV_DECLARE_A
#define RDMADEV_DECLARE_A_END
#define RDMADEV_DECLARE_B_END

#define RDMADEV_VISIT_A(Kind, name, ...) \
  visit(#name, name);                    \
  RDMADEV_VISIT_B
#define RDMADEV_VISIT_B(Kind, name, ...) \
  visit(#name, name);                    \
  RDMADEV_VISIT_A
#define RDMADEV_VISIT_A_END
#define RDMADEV_VISIT_B_END

#define RDMADEV_VALUE(name, number) name = number,
#define RDMADEV_VALUE_A(...) RDMADEV_VALUE(__VA_ARGS__) RDMADEV_VALUE_B
#define RDMADEV_VALUE_B(...) RDMADEV_VALUE(__VA_ARGS__) RDMADEV_VALUE_A
#define RDMADEV_VALUE_A_END
#define RDMADEV_VALUE_B_END

#define RDMADEV_CASE_A(name, number) \
  case Enum::name:                   \
    return #name;                    \
    RDMADEV_CASE_B
#define RDMADEV_CASE_B(name, number) \
  case Enum::name:                   \
    return #name;                    \
    RDMADEV_CASE_A
#define RDMADEV_CASE_A_END
#define RDMADEV_CASE_B_END
