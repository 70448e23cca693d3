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
  Script(const Grammar& grammar, std::string path);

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

}  // namespace testpmd
