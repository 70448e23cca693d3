// A file of commands.
#pragma once

#include "apps/testpmd/grammar.hpp"

namespace testpmd {

// Fails on a file that is longer than the limit.
std::string read_file(const std::string& path, size_t limit);

// Failures begin with "FILE:LINE: ".
class Script {
 public:
  // Parses it all, so that a mistake in the last line is found before the first one runs.
  Script(const Grammar& grammar, const std::string& path);
  // A part of one, which comes after so many lines.
  Script(const Grammar& grammar, std::string path, std::string text, size_t earlier_lines);

  void run(Session& session) const;

 private:
  struct Line {
    size_t number;
    std::string text;
    Call call;
  };

  std::string path_;
  std::vector<Line> lines_;
};

// Runs the lines of the standard input as they arrive, until it ends.
void run_piped_commands(Session& session);

}  // namespace testpmd
