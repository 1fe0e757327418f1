// Runs CUDA kernels on the CPU, with their real launch geometry: one fiber a thread, one block at a
// time. A warp runs as far as it can before the next one starts, so a missing barrier shows as a
// wrong result once warps run in shuffled order.
#pragma once

// NOLINTBEGIN: it defines CUDA's reserved names, and fibers need setjmp
#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

struct Dimension {
  unsigned x;
};
inline Dimension threadIdx, blockIdx, blockDim;

namespace emulator {

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  jmp_buf place;
  State state;
  uint64_t offered, received;
  int from;
  std::unique_ptr<char[]> stack;
};

inline Fiber fibers[1024];
inline jmp_buf scheduler;
inline const std::function<void()>* kernel;
inline bool shuffled = false, failing = false;
inline int64_t launches = 0;

inline void wait_as(State state) {
  fibers[threadIdx.x].state = state;
  if (_setjmp(fibers[threadIdx.x].place) == 0) _longjmp(scheduler, 1);
}

inline void live() {
  for (;;) {
    (*kernel)();
    wait_as(State::kDone);
  }
}

[[gnu::noinline]] inline void resume(int thread) {
  constexpr size_t kStack = 1 << 16;
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler) != 0) return;
  if (fiber.stack) _longjmp(fiber.place, 1);
  ucontext_t context;
  getcontext(&context);
  fiber.stack = std::make_unique<char[]>(kStack);
  context.uc_stack = {fiber.stack.get(), 0, kStack};
  makecontext(&context, live, 0);
  setcontext(&context);
}

inline std::vector<int> order(int count) {
  static std::mt19937 random(0);
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (shuffled) std::shuffle(numbers.begin(), numbers.end(), random);
  return numbers;
}

// False if only some lanes reach a shuffle.
inline bool run_warp(int first) {
  Fiber* lanes = fibers + first;
  for (const std::vector<int> turns = order(32);;) {
    for (const int lane : turns) {
      if (lanes[lane].state == State::kReady) resume(first + lane);
    }
    const auto waiting =
        std::count_if(lanes, lanes + 32, [](Fiber& f) { return f.state == State::kAtShuffle; });
    if (waiting < 32) return waiting == 0;
    for (int lane = 0; lane < 32; ++lane) {
      lanes[lane].received = lanes[lanes[lane].from].offered;
      lanes[lane].state = State::kReady;
    }
  }
}

inline const char* run(int64_t blocks, int threads, const std::function<void()>& body) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  if (failing) return "the emulator was told to fail";
  if (threads < 32 || threads > 1024 || threads % 32 != 0) return "invalid configuration";
  ++launches;
  kernel = &body;
  blockDim.x = threads;
  for (const int block : order(blocks)) {
    blockIdx.x = block;
    for (int done = 0; done < threads;) {
      for (int t = 0; t < threads; ++t) fibers[t].state = State::kReady;
      bool sound = true;
      for (const int warp : order(threads / 32)) sound = sound && run_warp(32 * warp);
      done =
          std::count_if(fibers, fibers + threads, [](Fiber& f) { return f.state == State::kDone; });
      if (sound && (done == 0 || done == threads)) continue;
      for (Fiber& fiber : fibers) fiber.stack.reset();
      return "only some threads reached a barrier or a shuffle";
    }
  }
  return nullptr;
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait_as(emulator::State::kAtBarrier); }

template <class T>
T __shfl_sync(unsigned /*whole warp*/, T value, int from) {
  emulator::Fiber& fiber = emulator::fibers[threadIdx.x];
  std::memcpy(&fiber.offered, &value, sizeof value);
  fiber.from = from & 31;
  emulator::wait_as(emulator::State::kAtShuffle);
  std::memcpy(&value, &fiber.received, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

inline void atomicMax(int* at, int value) { *at = std::max(*at, value); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return static_cast<__uint128_t>(a) * b >> 64; }

// For the tests. Returns how many launches there have been.
extern "C" [[gnu::used, gnu::visibility("default")]] inline int64_t emulate(bool shuffled,
                                                                            bool failing) {
  emulator::shuffled = shuffled;
  emulator::failing = failing;
  return emulator::launches;
}
// NOLINTEND
