// Running the core without the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include "bindings/torch.h"
#include "core/index.h"
#include "core/interrupt.h"

namespace fastrl {

inline int torch_threads() { return torch().get_num_threads().cast<int>(); }

// Calls work(threads), where `elements` is about how many numbers it touches. A short call keeps
// the GIL and one thread: it is over before another thread could use either.
template <class Work>
void run_sized(Index elements, const Work& work) {
  constexpr Index kWorthReleasing = Index{1} << 15;
  constexpr Index kWorthSharing = Index{1} << 18;
  if (elements < kWorthReleasing) return work(1);
  const int threads = elements < kWorthSharing ? 1 : torch_threads();
  const py::gil_scoped_release released;
  work(threads);
}

// Calls work(interrupt) without the GIL. A signal handler's exception, such as KeyboardInterrupt,
// stops it and is raised here.
template <class Work>
auto run_interruptibly(const Work& work) {
  Interrupt interrupt([] {
    const py::gil_scoped_acquire acquired;
    return PyErr_CheckSignals() != 0;
  });
  try {
    const py::gil_scoped_release released;
    return work(interrupt);
  } catch (const Interrupted&) {
    throw py::error_already_set();
  }
}

}  // namespace fastrl
