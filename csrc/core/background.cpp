#include "core/background.h"

#include <unistd.h>

#include <utility>

#include "core/governor.h"
#include "core/threads.h"

namespace fastrl {
namespace {

// Waking a thread takes as long as a small update, so it spins for a while before it sleeps.
template <class T>
void wait_while(const std::atomic<T>& state, T value) {
  constexpr double kSpinSeconds = 1e-3;
  for (const double until = seconds() + kSpinSeconds; state == value && seconds() < until;) {
  }
  state.wait(value);
}

}  // namespace

Background::~Background() {
  if (!thread_) return;
  if (process_ != getpid()) {  // a fork has the object without its thread
    [[maybe_unused]] const std::thread* left = thread_.release();
    return;
  }
  wait_while(state_, kBusy);
  state_ = kEnding;
  state_.notify_all();
  thread_->join();
}

bool Background::available() {
  return threads_available() && Governor::of_this_thread().allows(seconds());
}

void Background::start(std::function<void()> job) {
  if (!thread_) {
    thread_ = std::make_unique<std::thread>([this] { serve(); });
    process_ = getpid();
  }
  job_ = std::move(job);
  state_ = kBusy;
  state_.notify_all();
}

std::exception_ptr Background::wait() {
  const double began = seconds();
  wait_while(state_, kBusy);
  const double ended = seconds();
  Governor::of_this_thread().book(std::exchange(took_, 0) - (ended - began), ended);
  return std::exchange(failure_, nullptr);
}

void Background::serve() {
  const WorkingAlone alone;
  for (wait_while(state_, kIdle); state_ == kBusy; wait_while(state_, kIdle)) {
    const double began = seconds(CLOCK_THREAD_CPUTIME_ID);
    try {
      job_();
    } catch (...) {
      failure_ = std::current_exception();
    }
    took_ = seconds(CLOCK_THREAD_CPUTIME_ID) - began;
    state_ = kIdle;
    state_.notify_all();
  }
}

}  // namespace fastrl
