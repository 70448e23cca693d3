#include "apps/info/qualify_file.hpp"

#include <fcntl.h>

#include <cstring>

#include "apps/common/failure.hpp"

namespace info {
namespace {

// With these, all sections together stay below the 4 MiB that the emulator reads.
constexpr size_t most_section_bytes = 320 << 10;
constexpr size_t last_lines_kept = 16;

}  // namespace

QualifyFile::QualifyFile(std::string path)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (!file_) {
    app::fail("cannot write {}: {}", path_, std::strerror(errno));
  }
  write("rdmadev qualification report\n");
}

void QualifyFile::begin_section(std::string_view name) { write(fmt::format("\n== {}\n", name)); }

// The indent keeps a line from passing for a heading.
void QualifyFile::add(const std::string& line) {
  std::string text = line.empty() ? "\n" : "  " + line + "\n";
  for (size_t at = 0; (at = text.find('\n', at) + 1) < text.size();) {
    text.insert(at, "  ");
  }
  section_bytes_ += text.size();
  if (section_bytes_ <= most_section_bytes) {
    return write(text);
  }
  last_lines_.push_back(std::move(text));
  if (last_lines_.size() > last_lines_kept) {
    last_lines_.pop_front();
    ++lines_left_out_;
  }
}

void QualifyFile::end_section() {
  if (lines_left_out_ != 0) {
    write(fmt::format("  # {} lines are left out\n", std::exchange(lines_left_out_, 0)));
  }
  for (const std::string& text : std::exchange(last_lines_, {})) {
    write(text);
  }
  section_bytes_ = 0;
  fdatasync(file_.get());
}

void QualifyFile::write(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(file_.get(), text.data(), text.size());
    if (count < 0) {
      app::fail("cannot write {}: {}", path_, std::strerror(errno));
    }
    text.remove_prefix(count);
  }
}

}  // namespace info
