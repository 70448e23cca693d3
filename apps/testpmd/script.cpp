#include "apps/testpmd/script.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "apps/testpmd/session.hpp"
#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

constexpr size_t max_script_size = 1 << 20;
constexpr unsigned max_script_nesting = 8;

template <class Work>
void at_line(const std::string& path, size_t number, const Work& work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    fail("{}:{}: {}", path, number, error.what());
  }
}

}  // namespace

std::string read_file(const std::string& path, size_t limit) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "rbe"),
                                                             std::fclose};
  std::string text;
  std::array<char, 1 << 16> block;
  while (const size_t size = file ? std::fread(block.data(), 1, block.size(), file.get()) : 0) {
    if (text.size() + size > limit) {
      fail("{} is longer than the limit of {} MiB", path, limit >> 20);
    }
    text.append(block.data(), size);
  }
  if (!file || std::ferror(file.get()) != 0) {
    fail("cannot read {}: {}", path, std::strerror(errno));
  }
  return text;
}

Script::Script(const Grammar& grammar, const std::string& path)
    : Script(grammar, path, read_file(path, max_script_size), 0) {}

Script::Script(const Grammar& grammar, std::string path, std::string text, size_t earlier_lines)
    : path_(std::move(path)) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.find('\0') != std::string::npos) {
    fail("{} is not plain text: if it is UTF-16, save it as UTF-8", path_);
  }
  text.erase(0, text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  const char line_end = text.find('\n') != std::string::npos ? '\n' : '\r';
  for (size_t number = earlier_lines; const std::string& line : split_at(text, line_end)) {
    at_line(path_, ++number, [&] {
      if (std::optional<Call> call = grammar.parse(line)) {
        const size_t start = line.find_first_not_of(" \t");
        lines_.push_back({number, line.substr(start, line.find_last_not_of(" \t\r") + 1 - start),
                          std::move(*call)});
      }
    });
  }
}

void Script::run(Session& session) const {
  if (session.script_nesting == max_script_nesting) {
    fail("files load each other more than {} deep", max_script_nesting);
  }
  ++session.script_nesting;
  const std::shared_ptr<void> leave(nullptr, [&](void*) { --session.script_nesting; });
  for (auto line = lines_.begin(); line != lines_.end() && !session.quitting; ++line) {
    at_line(path_, line->number, [&] {
      if (take_interrupt()) {
        fail("interrupted");
      }
      fmt::print("testpmd> {}\n", line->text);
      session.run(line->call);
    });
  }
}

void run_piped_commands(Session& session) {
  const std::string path = "/dev/stdin";
  std::string pending;
  size_t earlier_lines = 0;
  for (bool has_ended = false; !has_ended && !session.quitting && !take_interrupt();) {
    if (!input_waits()) {
      fmt::print("{}", session.tick());
      continue;
    }
    std::array<char, 1 << 16> block;
    const ssize_t size = read(STDIN_FILENO, block.data(), block.size());
    if (size < 0) {
      fail("cannot read {}: {}", path, std::strerror(errno));
    }
    has_ended = size == 0;
    if (pending.append(block.data(), size).size() > max_script_size) {
      fail("{} has a line of more than {} MiB", path, max_script_size >> 20);
    }
    const std::string lines =
        pending.substr(0, has_ended ? pending.size() : pending.rfind('\n') + 1);
    pending.erase(0, lines.size());
    Script(session.grammar, path, lines, earlier_lines).run(session);
    earlier_lines += std::ranges::count(lines, '\n');
  }
}

}  // namespace testpmd
