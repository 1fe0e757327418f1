// From a rollout in which every row is a transition to its samples. fastrl/agent/iteration.py
// defines it, and fastrl/agent/reward_scale.py the scale of its rewards.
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
  bool standardizes;  // the advantages, over the whole rollout

  // What it writes. The first two have room for the next observations of all rows too.
  float* features;
  float* value;
  float* advantage;
  float* value_target;
};

class Estimator {
 public:
  // `critic` is the program of `machine`, from encoded observations to values, row by row.
  Estimator(Estimation tables, const Program& critic, Machine& machine, const Encoder& encoder);

  // False if the advantages are not finite. `scale`, unless null, is that of the discounted
  // returns.
  bool run(const RunningMoments* scale, uint64_t key, Interrupt& interrupt);

  const Estimation tables;

 private:
  void evaluate(uint64_t key, Interrupt& interrupt);

  const Program& critic_;
  Machine& machine_;
  const Encoder& encoder_;
  Index rows_;
  std::vector<int64_t> all_, others_;  // the second are the rows whose next observation is no row's
  std::vector<float> reward_, next_value_;
};

}  // namespace fastrl
