#include "lib/base/result.hpp"

namespace rdmadev {

Error::Error(int number, std::string_view text) noexcept
    : Error(number, "{}", fmt::make_format_args(text)) {}

Error::Error(int number, fmt::string_view format, fmt::format_args args) noexcept : code(number) {
  try {
    message = fmt::vformat(format, args);
  } catch (const std::bad_alloc&) {
    message.clear();
  }
}

}  // namespace rdmadev
