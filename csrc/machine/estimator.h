// Computes the features, values, advantages and value targets of a rollout in which every row is a
// transition. fastrl/agent/iteration.py defines them, and fastrl/agent/reward_scale.py the scale of
// the rewards.
#pragma once

#include <vector>

#include "machine/encoder.h"
#include "machine/machine.h"
#include "machine/statistics.h"

namespace fastrl {

struct RunningMoments {
  double count = 0, mean = 0, variance = 0;
};

struct Estimation {
  Outcomes outcomes;
  std::vector<Numbers> obs, next_obs;
  float gamma, gae_lambda;
  bool standardizes;  // whether the advantages are standardised over the whole rollout

  // The results. `features` and `value` have room for the next observations of all rows too.
  float* features;
  float* value;
  float* advantage;
  float* value_target;
};

class Estimator {
 public:
  // `critic` is the program of `machine`, from encoded observations to values, row by row.
  Estimator(Estimation tables, const Program& critic, Machine& machine, const Encoder& encoder);

  // False if the advantages are not finite. Unless it is null, `scale` holds the moments of the
  // discounted returns, by which the rewards are scaled.
  bool run(const RunningMoments* scale, uint64_t key, Interrupt& interrupt);

  const Estimation tables;

 private:
  void evaluate(uint64_t key, Interrupt& interrupt);

  const Program& critic_;
  Machine& machine_;
  const Encoder& encoder_;
  Index rows_;
  // `others_` are the rows that need a next value, and whose next observation is no row's own.
  std::vector<int64_t> all_, others_;
  std::vector<float> reward_, next_value_;
};

}  // namespace fastrl
