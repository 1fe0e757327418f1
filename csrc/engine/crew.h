// The threads of one update, each with its own working memory.
#pragma once

#include <algorithm>
#include <deque>

#include "core/denormals.h"
#include "core/interrupt.h"
#include "core/threads.h"
#include "engine/actor_critic.h"

namespace fastrl {

struct Workspace {
  explicit Workspace(const ActorCritic& model)
      : pass(model),
        backward(model.width()),
        action(model.head.components),
        old(model.distribution_features()),
        of_policy(model.distribution_features()) {}

  static Scores<float> three(const Block& block) {
    return {block.data(), &block[kBlockRows], &block[2 * kBlockRows]};
  }

  Pass pass;
  BackwardScratch backward;
  Block action, old, of_policy;
  Block of_value{1}, scores{3}, weights{3}, first_column{1}, second_column{1};
};

class Crew {
 public:
  Crew(const ActorCritic& model, int threads) : model_(model), threads_(threads) {}

  // Calls body(task, workspace) for every task; `multiply_adds` is their total cost.
  template <class Body>
  void run(Index tasks, Index multiply_adds, Interrupt& interrupt, const Body& body) {
    const auto threads =
        multiply_adds < kWorthThreads ? 1 : static_cast<int>(std::min<Index>(threads_, tasks));
    while (std::ssize(workspaces_) < threads) workspaces_.emplace_back(model_);
    parallel_for(tasks, threads, [&](Index task, int thread) {
      const FlushDenormals flush;
      if (!interrupt.requested()) body(task, workspaces_[thread]);
    });
    interrupt.throw_if_requested();
  }

  // Calls body(first, rows, workspace) for each block of [0, size).
  template <class Body>
  void each_block(Index size, const Mlp& network, Interrupt& interrupt, const Body& body) {
    const Index cost = size * (model_.trunk.multiply_adds() + network.multiply_adds());
    run((size + kBlockRows - 1) / kBlockRows, cost, interrupt, [&](Index block, Workspace& w) {
      body(block * kBlockRows, std::min(kBlockRows, size - block * kBlockRows), w);
    });
  }

 private:
  const ActorCritic& model_;
  int threads_;
  std::deque<Workspace> workspaces_;
};

}  // namespace fastrl
