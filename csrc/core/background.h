// A second thread, for work that goes on while the caller runs Python.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

namespace fastrl {

// The thread is not one of OpenMP's pool, because the user's own torch code would lose its threads
// inside a parallel region. A job runs on this one thread alone.
class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  // Whether a job is worth starting: `threads_available` holds, and cores aren't scarce.
  [[nodiscard]] static bool available();

  // Starts a job on the thread. Call `wait` before starting another.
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
  pid_t process_ = 0;  // the process that started the thread
};

}  // namespace fastrl
