#include "apps/nvmf/reloader.hpp"

#include "lib/nvmf/file_worker.hpp"

namespace nvmf {
namespace {

constexpr std::chrono::milliseconds reloader_interval{50};
// For the last commands on a namespace that an earlier reload removed, and this one may open again.
constexpr std::chrono::seconds closing_patience{3};

}  // namespace

Reloader::Reloader(Target& target, std::filesystem::path file)
    : target_(target), file_(std::move(file)) {
  if (!file_.empty()) {
    thread_ = std::thread(&Reloader::run, this);
  }
}

void Reloader::stop() {
  is_stopping_ = true;
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Reloader::run() {
  pthread_setname_np(pthread_self(), "nvmf-reload");
  run_on_any_cpu();
  for (Time last_reload; !is_stopping_; std::this_thread::sleep_for(reloader_interval)) {
    const bool is_all_closed = target_.subsystems().close_removed();
    if ((is_all_closed || Clock::now() > last_reload + closing_patience) &&
        is_asked_.exchange(false)) {
      reload();
      last_reload = Clock::now();
    }
  }
}

void Reloader::reload() {
  const EventLog& log = target_.subsystems().log();
  try {
    const std::vector<std::string> changes = target_.reconfigure(read_config(file_));
    for (const std::string& change : changes) {
      log.write("{}", change);
    }
    log.write("reloaded {}", file_.native());
  } catch (const std::exception& error) {
    log.write("cannot reload, so the configuration stays as it was: {}", error.what());
  }
}

}  // namespace nvmf
