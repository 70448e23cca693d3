// A stream of management messages.
#pragma once

#include "apps/common/stream.hpp"

namespace testpmd {

using app::Stream;
using app::Traffic;

// Each stream to a device needs a number of its own, below this.
constexpr uint32_t max_streams = 64;
std::unique_ptr<Stream> make_rmpp_stream(const app::Device& from, const app::Device& to,
                                         const Traffic& traffic, uint32_t number);

}  // namespace testpmd
