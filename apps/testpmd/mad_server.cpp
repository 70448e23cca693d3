#include "apps/testpmd/mad_server.hpp"

#include "apps/common/describe.hpp"

namespace testpmd {

MadServer::MadServer(rdmadev_device* device)
    : agent_(device, test_class, {method_get, method_set, method_send}) {}

Words MadServer::serve() {
  Words lines;
  while (std::optional<MadAgent::Event> event = agent_.poll()) {
    if (event->ends_send) {
      continue;
    }
    last_ = std::move(event->message);
    MadHeader header = MadHeader::of(last_.get());
    const rdmadev_mad_address& source = *rdmadev_mad_source(last_.get());
    const size_t length = rdmadev_mad_length(last_.get());
    lines.push_back(fmt::format("received {} bytes of method {:#x}, attribute {:#x}, from {}",
                                length - rdmadev_mad_header_size(test_class), header.method,
                                be16toh(header.attribute),
                                source.path.dlid != 0 ? fmt::format("LID {}", source.path.dlid)
                                                      : app::gid_text(source.path.dgid)));
    if (header.method == method_get || header.method == method_set) {
      header.method = method_get | method_response;
      const uint32_t flags = length > RDMADEV_MAD_SIZE ? RDMADEV_MAD_SEND_RMPP : 0;
      try {
        agent_.send({.flags = flags, .to = source}, header, data_of(last_.get()));
      } catch (const std::runtime_error& error) {
        lines.push_back(fmt::format("could not answer: {}", error.what()));
      }
    }
  }
  return lines;
}

}  // namespace testpmd
