// A file that a device key names, such as capture=. A device that is refused leaves it as it was.
#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "lib/base/device_args.hpp"

namespace rdmadev::emu {

// If the file holds data, output waits in memory until DeviceArgs::accept() replaces that data.
// Otherwise it is written at once, so that the log of a bring-up that fails can be had.
class OutputFile {
 public:
  // The header is the start of the output. If the device is refused with nothing more written, a
  // file that did not exist is removed again.
  static Result<std::shared_ptr<OutputFile>> open(DeviceArgs& args, std::string_view key,
                                                  const std::string& path,
                                                  std::string_view header = {});
  OutputFile(std::FILE* file, std::string_view key, std::string path, bool is_new);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  // Any thread may call these. The first failure is logged.
  void write(std::initializer_list<std::string_view> pieces);
  // Says whether all output so far has been written.
  bool flush();

 private:
  void accept();
  void write_waiting_output();
  void check(bool succeeded);

  std::mutex mutex_;
  std::FILE* file_;
  std::string key_;
  std::string path_;
  bool remove_at_close_;
  bool has_old_data_ = false;
  bool failed_ = false;
  std::string waiting_;
};

}  // namespace rdmadev::emu
