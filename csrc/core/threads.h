// The one place where work is spread over OpenMP's threads.
#pragma once

#include "core/index.h"

namespace fastrl {

constexpr double kUsualPace = 35e9;  // a core's multiply-adds a second

// This many multiply-adds take about 40 microseconds. On less work, threads save too little.
constexpr Index kWorthThreads = 1'500'000;

// False without OpenMP, under a WorkingAlone, and in a forked child, where a parallel region would
// hang.
bool threads_available();

// While one of these lives, its thread shares out none of its work.
class WorkingAlone {
 public:
  explicit WorkingAlone(bool alone = true);
  WorkingAlone(const WorkingAlone&) = delete;
  WorkingAlone& operator=(const WorkingAlone&) = delete;
  ~WorkingAlone();

 private:
  bool before_;
};

void run_parallel(Index tasks, int threads, void (*run)(const void*, Index, int), const void* body);

// Calls body(task, thread) for every task, with thread < threads. The body must not throw, and
// its results must not depend on which thread runs it.
template <class Body>
void parallel_for(Index tasks, int threads, const Body& body) {
  if (threads < 2 || tasks < 2 || !threads_available()) {
    for (Index task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const auto run = [](const void* erased, Index task, int thread) {
    (*static_cast<const Body*>(erased))(task, thread);
  };
  run_parallel(tasks, threads, run, &body);
}

}  // namespace fastrl
