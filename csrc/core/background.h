// A second thread, for work that goes on while the caller runs Python.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

namespace fastrl {

// It is no part of OpenMP's pool, within whose regions the user's own torch code would lose its
// threads. A job runs on this one thread alone.
class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  // False in a forked child, and while cores are scarce.
  [[nodiscard]] static bool available();

  // Call `wait` between two of these.
  void start(std::function<void()> job);

  // Returns when no job is under way, with whatever the last one threw.
  std::exception_ptr wait();

 private:
  enum State : int { kIdle, kBusy, kEnding };  // NOLINT(*-enum-size): the system waits on an int

  void serve();

  std::function<void()> job_;
  std::exception_ptr failure_;
  double took_ = 0;  // the last job's processor time
  std::atomic<State> state_{kIdle};
  std::unique_ptr<std::thread> thread_;
  pid_t process_ = 0;  // the one that has the thread
};

}  // namespace fastrl
