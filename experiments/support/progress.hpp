// A one-line progress bar on stderr, for the examples and benchmarks that run for minutes.
//
//   support::Progress progress("training", steps);
//   for (...) { ...; progress.advance(); }
#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

namespace support {

// Redraws in place on a terminal. A log or a pipe gets one plain line for each tenth of the work.
class Progress {
 public:
  Progress(std::string label, std::int64_t total)
      : label_(std::move(label)), total_(std::max<std::int64_t>(total, 1)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (line_open_) std::fputc('\n', stderr);
  }

  // Counts `amount` more units as done. The note, such as the current loss, follows the bar.
  void advance(std::int64_t amount = 1, std::string_view note = {}) {
    const std::int64_t before = std::exchange(done_, std::min(done_ + amount, total_));
    const std::int64_t marks = on_terminal_ ? 500 : 10;
    if (done_ * marks / total_ > before * marks / total_) draw(note);
  }

 private:
  using Clock = std::chrono::steady_clock;

  void draw(std::string_view note) {
    constexpr int bar_width = 20;
    const bool finished = done_ == total_;
    const double share = static_cast<double>(done_) / static_cast<double>(total_);
    const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
    const auto seconds = static_cast<int>(finished ? elapsed : elapsed * (1 - share) / share);
    const std::string bar(static_cast<std::size_t>(share * bar_width), '#');

    if (on_terminal_) std::fputs("\r\033[K", stderr);
    std::fprintf(stderr, "%s [%-*s] %3d%% %d:%02d %s  %s", label_.c_str(), bar_width, bar.c_str(),
                 static_cast<int>(100 * done_ / total_), seconds / 60, seconds % 60,
                 finished ? "in all" : "left", std::string(note).c_str());
    line_open_ = on_terminal_ && !finished;
    if (!line_open_) std::fputc('\n', stderr);
  }

  std::string label_;
  std::int64_t total_;
  std::int64_t done_ = 0;
  Clock::time_point start_ = Clock::now();
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  bool line_open_ = false;
};

}  // namespace support
