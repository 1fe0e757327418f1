#include "core/threads.h"

#ifdef _OPENMP
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#endif

namespace fastrl {

#ifdef _OPENMP

namespace {

std::atomic<bool> forked{false};

// Registered when the module loads: the pool is shared with torch, which may start it before
// fastrl's first parallel region.
const bool kWatchingForks = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;

double seconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// Where cores are scarce, a parallel region waits whole time slices for a thread that the system
// has descheduled. So each region's gain is booked, and after a net loss the caller works alone for
// many times as long. No result depends on this.
class Governor {
 public:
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

}  // namespace

bool threads_available() { return kWatchingForks && !forked; }

void run_parallel(Index tasks, int threads, void (*run)(const void*, Index, int),
                  const void* body) {
  thread_local Governor governor;
  const double began = seconds(CLOCK_MONOTONIC);
  if (!governor.allows(began)) {
    for (Index task = 0; task < tasks; ++task) run(body, task, 0);
    return;
  }
  std::atomic<Index> next_task{0};
  const pthread_t caller = pthread_self();
  double alone = 0;  // how long the caller would have taken, judged by its own tasks
  std::atomic<int> next_thread{0};
#pragma omp parallel num_threads(threads) default(none) \
    shared(tasks, run, body, next_task, next_thread, caller, alone)
  {
    const int thread = next_thread++;
    const bool calling = pthread_equal(pthread_self(), caller) != 0;
    const double before = calling ? seconds(CLOCK_THREAD_CPUTIME_ID) : 0;
    double done = 0;
    for (Index task = next_task++; task < tasks; task = next_task++, ++done)
      run(body, task, thread);
    if (calling && done > 0) {
      alone = (seconds(CLOCK_THREAD_CPUTIME_ID) - before) * static_cast<double>(tasks) / done;
    }
  }
  const double ended = seconds(CLOCK_MONOTONIC);
  governor.book(alone - (ended - began), ended);
}

#else

bool threads_available() { return false; }

void run_parallel(Index tasks, int /*threads*/, void (*run)(const void*, Index, int),
                  const void* body) {
  for (Index task = 0; task < tasks; ++task) run(body, task, 0);
}

#endif

}  // namespace fastrl
