#include "core/threads.h"

#ifdef _OPENMP
#include <pthread.h>

#include <atomic>
#endif

namespace fastrl {

#ifdef _OPENMP

namespace {

std::atomic<bool> forked{false};

// Registered when the module loads: the pool is shared with torch, which may start it before
// fastrl's first parallel region.
const bool kWatchingForks = pthread_atfork(nullptr, nullptr, [] { forked = true; }) == 0;

}  // namespace

bool threads_available() { return kWatchingForks && !forked; }

void run_parallel(Index tasks, int threads, void (*run)(const void*, Index, int),
                  const void* body) {
  std::atomic<Index> next_task{0};
  std::atomic<int> next_thread{0};
#pragma omp parallel num_threads(threads) default(none) \
    shared(tasks, run, body, next_task, next_thread)
  {
    const int thread = next_thread++;
    for (Index task = next_task++; task < tasks; task = next_task++) run(body, task, thread);
  }
}

#else

bool threads_available() { return false; }

void run_parallel(Index tasks, int /*threads*/, void (*run)(const void*, Index, int),
                  const void* body) {
  for (Index task = 0; task < tasks; ++task) run(body, task, 0);
}

#endif

}  // namespace fastrl
