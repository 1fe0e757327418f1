#include "core/threads.h"

#ifdef _OPENMP
#include <pthread.h>

#include <atomic>

#include "core/governor.h"
#endif

namespace fastrl {
namespace {

thread_local bool works_alone = false;

}  // namespace

WorkingAlone::WorkingAlone(bool alone) : before_(works_alone) { works_alone = before_ || alone; }

WorkingAlone::~WorkingAlone() { works_alone = before_; }

#ifdef _OPENMP

namespace {

std::atomic<bool> forked{false};

// Registered when the module loads: the pool is shared with torch, which may start it before
// fastrl's first parallel region.
const bool kWatchingForks = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;

}  // namespace

bool threads_available() { return kWatchingForks && !forked && !works_alone; }

void run_parallel(Index tasks, int threads, void (*run)(const void*, Index, int),
                  const void* body) {
  Governor& governor = Governor::of_this_thread();
  const double began = seconds();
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
  const double ended = seconds();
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
