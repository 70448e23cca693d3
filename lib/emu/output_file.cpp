#include "lib/emu/output_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "lib/base/log.hpp"

namespace rdmadev::emu {

Result<std::shared_ptr<OutputFile>> OutputFile::open(DeviceArgs& args, std::string_view key,
                                                     const std::string& path,
                                                     std::string_view header) {
  std::FILE* file = std::fopen(path.c_str(), "wbxe");
  const bool is_new = file != nullptr;
  if (!is_new && errno == EEXIST) {
    file = std::fopen(path.c_str(), "abe");
  }
  if (file == nullptr) {
    return fail(errno, "cannot write {}={}: {}", key, path, std::strerror(errno));
  }
  auto output = std::make_shared<OutputFile>(file, key, path, is_new);
  output->waiting_ = header;
  args.when_accepted([weak = std::weak_ptr{output}] {
    if (const auto accepted = weak.lock()) {
      accepted->accept();
    }
  });
  return output;
}

OutputFile::OutputFile(std::FILE* file, std::string_view key, std::string path, bool is_new)
    : file_(file), key_(key), path_(std::move(path)), remove_at_close_(is_new) {
  struct stat status{};
  has_old_data_ =
      fstat(fileno(file_), &status) == 0 && S_ISREG(status.st_mode) && status.st_size != 0;
}

OutputFile::~OutputFile() {
  check(std::fclose(file_) == 0);
  if (remove_at_close_) {
    unlink(path_.c_str());
  }
}

void OutputFile::write(std::initializer_list<std::string_view> pieces) {
  const std::lock_guard lock{mutex_};
  for (const std::string_view piece : pieces) {
    waiting_ += piece;
  }
  if (!has_old_data_) {
    write_waiting_output();
  }
}

bool OutputFile::flush() {
  const std::lock_guard lock{mutex_};
  check(std::fflush(file_) == 0);
  return !failed_;
}

void OutputFile::accept() {
  const std::lock_guard lock{mutex_};
  if (std::exchange(has_old_data_, false)) {
    check(ftruncate(fileno(file_), 0) == 0);
  }
  write_waiting_output();
  check(std::fflush(file_) == 0);
}

void OutputFile::write_waiting_output() {
  remove_at_close_ = false;
  check(std::fwrite(waiting_.data(), 1, waiting_.size(), file_) == waiting_.size());
  waiting_.clear();
}

void OutputFile::check(bool succeeded) {
  if (!succeeded && !std::exchange(failed_, true)) {
    log(LogLevel::error, "{}={} is incomplete: {}", key_, path_, std::strerror(errno));
  }
}

}  // namespace rdmadev::emu
