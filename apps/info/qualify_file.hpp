// The report of a qualification. The emulated ConnectX reads it as a model
// (pmd/mlx5/emu/model.cpp), and so depends on its title, its headings and its size.
#pragma once

#include <deque>
#include <string>

#include "lib/base/file_descriptor.hpp"

namespace info {

// Each line is written at once, so whatever ends the run leaves the report up to that point.
class QualifyFile {
 public:
  explicit QualifyFile(std::string path);

  void begin_section(std::string_view name);
  // Of a section that is too long, the start and the last lines are kept.
  void add(const std::string& line);
  // Waits for the disk too, since the next step may stop the machine.
  void end_section();

 private:
  void write(std::string_view text);

  std::string path_;
  rdmadev::FileDescriptor file_;
  size_t section_bytes_ = 0;
  size_t lines_left_out_ = 0;
  std::deque<std::string> last_lines_;
};

}  // namespace info
