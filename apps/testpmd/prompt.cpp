#include "apps/testpmd/prompt.hpp"

#include <cmdline_rdline.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "apps/testpmd/signals.hpp"

namespace testpmd {
namespace {

// Keys arrive one by one and unechoed, Ctrl-C among them.
class RawTerminal {
 public:
  RawTerminal() {
    tcgetattr(STDIN_FILENO, &saved_);
    termios raw = saved_;
    raw.c_lflag &= ~(ICANON | ECHO | ISIG);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }
  RawTerminal(const RawTerminal&) = delete;
  ~RawTerminal() { tcsetattr(STDIN_FILENO, TCSANOW, &saved_); }

 private:
  termios saved_{};
};

std::string common_start(const Words& words) {
  std::string start = words.front();
  for (const std::string& word : words) {
    start.erase(std::ranges::mismatch(start, word).in1, start.end());
  }
  return start;
}

class LineEditor {
 public:
  explicit LineEditor(Session& session)
      : session_(session), editor_(rdline_new(echo, accept, complete, this), rdline_free) {}

  // Empty at the end of input.
  std::optional<std::string> read_line() {
    const RawTerminal terminal;
    line_.reset();
    rdline_newline(editor_.get(), "testpmd> ");
    while (!line_) {
      std::fflush(stdout);
      if (!input_waits()) {
        if (const std::string news = session_.tick(); !news.empty()) {
          print_above(news);
        }
      } else if (char key = 0; read(STDIN_FILENO, &key, 1) != 1 ||
                               rdline_char_in(editor_.get(), key) == RDLINE_RES_EOF) {
        break;
      }
      if (is_terminated()) {
        break;
      }
    }
    return line_;
  }

 private:
  static LineEditor& of(rdline* editor) {
    return *static_cast<LineEditor*>(rdline_get_opaque(editor));
  }
  static int echo(rdline* /*editor*/, char letter) { return std::putchar(letter); }

  static void accept(rdline* editor, const char* text, unsigned /*size*/) {
    const std::string line{text, std::strcspn(text, "\n")};
    if (line.find_first_not_of(' ') != std::string::npos) {
      rdline_add_history(editor, line.c_str());
    }
    of(editor).line_ = line;
  }

  // The state is 0 for Tab, and negative for '?'.
  static int complete(rdline* editor, const char* line, char* addition, unsigned room, int* state) {
    try {
      const std::string text = *state == 0 ? of(editor).extend(line) : of(editor).explain(line);
      std::snprintf(addition, room, "%s", text.c_str());
      return text.empty() ? 0 : RDLINE_RES_COMPLETE;
    } catch (const std::runtime_error&) {
      return 0;  // inside quotation marks
    }
  }

  std::string extend(std::string_view line) {
    const Words words = session_.grammar.complete(
        line, [&](std::string_view placeholder) { return session_.names_for(placeholder); });
    if (words.empty()) {
      return explain(line);
    }
    const size_t typed = line.size() - (line.find_last_of(" \t") + 1);
    std::string rest = common_start(words).substr(typed) + (words.size() == 1 ? " " : "");
    if (rest.empty()) {
      list({fmt::format("{}", fmt::join(words, "  "))});
    }
    return rest;
  }

  std::string explain(std::string_view line) {
    if (const Words lines = session_.grammar.help(line); !lines.empty()) {
      list(lines);
    }
    return {};
  }

  void list(const Words& lines) {
    fmt::print("\n{}\n", fmt::join(lines, "\n"));
    rdline_redisplay(editor_.get());
  }

  void print_above(const std::string& text) {
    fmt::print("\r\033[K{}", text);
    rdline_redisplay(editor_.get());
  }

  Session& session_;
  std::unique_ptr<rdline, decltype(&rdline_free)> editor_;
  std::optional<std::string> line_;
};

}  // namespace

void run_prompt(Session& session) {
  fmt::print("Type help for the commands. Tab completes a word, and ? shows what can follow.\n");
  LineEditor editor(session);
  while (!session.quitting) {
    const std::optional<std::string> line = editor.read_line();
    if (!line) {
      fmt::print("\n");
      return;
    }
    try {
      take_ctrl_c();
      if (const std::optional<Call> call = session.grammar.parse(*line)) {
        session.run(*call);
      }
    } catch (const std::runtime_error& error) {
      fmt::print(stderr, "Error: {}\n", error.what());
    }
  }
}

}  // namespace testpmd
