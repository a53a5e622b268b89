// Runs jobs side by side, each in a process of its own, since a process's peak memory never falls.
#pragma once

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <posenc/posenc.hpp>
#include <string>
#include <vector>

namespace train_short {

// Called after each unit of a job's work.
using Tick = std::function<void()>;

int exit_status_of(const auto& work) {
  try {
    work();
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return EXIT_FAILURE;
  }
}

// A job's process writes a zero byte to its pipe for each tick, and then its output.
class Workers {
 public:
  using Work = std::function<std::string(std::size_t job, const Tick&)>;
  using OnTick = std::function<void(std::size_t job)>;
  using OnOutput = std::function<void(std::size_t job, const std::string&)>;

  Workers(std::ptrdiff_t most, Work work, OnTick on_tick, OnOutput on_output)
      : most_(most),
        work_(std::move(work)),
        on_tick_(std::move(on_tick)),
        on_output_(std::move(on_output)) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    for (const Child& child : children_) kill(child.process, SIGKILL);
  }

  // Throws once a job fails.
  void run(const std::vector<std::size_t>& jobs) {
    for (const std::size_t job : jobs) {
      while (std::ssize(children_) == most_) listen();
      start(job);
    }
    while (!children_.empty()) listen();
  }

 private:
  struct Child {
    std::size_t job;
    pid_t process;
    int pipe;
    std::string output = {};
  };

  static void check_call(bool succeeded) {
    posenc::require(succeeded, "cannot run a process: ", std::strerror(errno));
  }

  void start(std::size_t job) {
    std::array<int, 2> ends{};
    check_call(pipe(ends.data()) == 0);
    const pid_t process = fork();
    check_call(process >= 0);
    if (process == 0) {
      // With no reader of its own, a child ends at its next tick if the parent is killed.
      close(ends[0]);
      for (const Child& sibling : children_) close(sibling.pipe);
      const auto send = [&](const std::string& text) {
        check_call(write(ends[1], text.data(), text.size()) == std::ssize(text));
      };
      std::_Exit(exit_status_of([&] { send(work_(job, [&] { send({'\0'}); })); }));
    }
    close(ends[1]);
    children_.push_back({job, process, ends[0]});
  }

  // Waits for one child to say something.
  void listen() {
    std::vector<pollfd> pipes;
    pipes.reserve(children_.size());
    for (const Child& child : children_) pipes.push_back({child.pipe, POLLIN, 0});
    check_call(poll(pipes.data(), pipes.size(), -1) > 0);
    const auto ready = std::ranges::find_if(pipes, [](pollfd one) { return one.revents != 0; });
    const auto child = children_.begin() + (ready - pipes.begin());

    std::array<char, 4096> buffer{};
    const ssize_t count = read(child->pipe, buffer.data(), buffer.size());
    check_call(count >= 0);
    for (const char byte : std::span(buffer).first(count)) {
      if (byte == '\0')
        on_tick_(child->job);
      else
        child->output += byte;
    }
    if (count > 0) return;
    const Child ended = std::move(*child);
    children_.erase(child);
    finish(ended);
  }

  void finish(const Child& child) {
    close(child.pipe);
    int status = 0;
    waitpid(child.process, &status, 0);
    posenc::require(!WIFSIGNALED(status), "training was stopped: ", strsignal(WTERMSIG(status)));
    posenc::require(WEXITSTATUS(status) == EXIT_SUCCESS, "a model failed, so the run stops");
    on_output_(child.job, child.output);
  }

  std::ptrdiff_t most_;
  Work work_;
  OnTick on_tick_;
  OnOutput on_output_;
  std::vector<Child> children_;
};

}  // namespace train_short
