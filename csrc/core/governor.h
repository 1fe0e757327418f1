// Decides whether other threads are worth using, from what they have lately gained.
#pragma once

#include <algorithm>
#include <ctime>

namespace fastrl {

inline double seconds(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// Where cores are scarce, a thread waits whole time slices for another that the system has
// descheduled. So callers book the seconds that other threads saved or cost them, and after a net
// loss they work alone for many times as long as that loss. No result depends on this.
class Governor {
 public:
  static Governor& of_this_thread() {
    thread_local Governor governor;
    return governor;
  }

  [[nodiscard]] bool allows(double now) const { return now >= alone_until_; }

  void book(double gain, double now) {
    credit_ = std::min(credit_ + gain, kMostCredit);
    if (credit_ > -kTolerated) return;
    alone_until_ = now + std::min(-credit_ * kPenalty, kLongest);
    credit_ = 0;
  }

 private:
  static constexpr double kMostCredit = 0.02, kTolerated = 0.002, kLongest = 2;  // seconds
  static constexpr double kPenalty = 40;
  double credit_ = 0, alone_until_ = 0;
};

}  // namespace fastrl
