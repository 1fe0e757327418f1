#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

namespace fastrl {

struct Interrupted : std::exception {};

// Lets a long computation notice Ctrl-C.
class Interrupt {
 public:
  // Makes an interrupt that is never requested.
  Interrupt() : Interrupt([] { return false; }) {}

  // `poll` returns true to stop. It runs only on the constructing thread, and seldom.
  explicit Interrupt(bool (*poll)()) : poll_(poll) {}

  // Any thread may ask, as often as it likes.
  bool requested() {
    if (!stop_ && std::this_thread::get_id() == owner_ && Clock::now() >= next_poll_) {
      stop_ = poll_();
      next_poll_ = Clock::now() + kInterval;
    }
    return stop_;
  }

  void throw_if_requested() const {
    if (stop_) throw Interrupted();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{50};

  bool (*poll_)();
  std::thread::id owner_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kInterval;
  std::atomic<bool> stop_{false};
};

}  // namespace fastrl
