// Distributions over actions, on blocks (see dense.h). fastrl/nets/heads.py defines them.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace fastrl {

enum class Family : uint8_t { kCategorical, kBernoulli, kGaussian };

// The parameters of a row, one feature each:
//   categorical  the log-probabilities of every choice, component after component
//   Bernoulli    a logit for each component
//   Gaussian     the means, then the log deviations
// Actions are floats in every family, one feature a component.
struct Head {
  Family family;
  Index components;
  const int64_t* choices;  // categorical: how many each component has
  bool squashed;           // Gaussian: log_prob is the density of tanh(action)
  const float* log_std;    // Gaussian: one a component, or null where the network gives them
  float log_std_offset;    // added to those that the network gives
};

// One feature each. A null member isn't wanted.
template <class T>
struct Scores {
  T* log_prob;
  T* entropy;
  T* kl;  // from `old` to these parameters
};

struct DistributionKernels {
  // From the network's output. `mask` is null, or a block that is zero at forbidden choices.
  void (*parameters)(const Head& head, const float* output, const float* mask, float* parameters,
                     Index rows);

  // `noise` is uniform, or normal for a Gaussian; null gives the mode.
  void (*sample)(const Head& head, const float* parameters, const float* noise, float* action,
                 Index rows);

  void (*score)(const Head& head, const float* parameters, const float* action, const float* old,
                const Scores<float>& scores, Index rows);

  // The gradient of the scores, weighted row by row and summed, with respect to the network's
  // output. With fixed deviations, theirs follows, one feature a component.
  void (*gradient)(const Head& head, const float* output, const float* parameters,
                   const float* action, const float* old, const Scores<const float>& weights,
                   float* gradient, Index rows);

  // Multiplies a change of the output, laid out like that gradient, by `share` times the
  // distribution's Fisher matrix, in place.
  void (*fisher)(const Head& head, const float* output, const float* parameters, float share,
                 float* change, Index rows);
};

}  // namespace fastrl
