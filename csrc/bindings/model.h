// Descriptions of torch's networks and optimizers. They keep the tensors, never their pointers:
// .to() and load_state_dict move memory, so every call views and checks it anew.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "bindings/array.h"
#include "engine/actor_critic.h"
#include "engine/optimizer.h"

namespace fastrl {

// A weight's and a bias's place among the parameters (-1 for no bias), and the activation.
using LayerDescription = std::tuple<Index, Index, std::string>;
using MlpDescription = std::vector<LayerDescription>;

std::vector<Held> hold(const py::tuple& tensors);

// Hands out parameters, with their shapes checked, and lays out the flat gradient.
class Claims {
 public:
  // With `once`, no two layers may share a parameter.
  Claims(std::span<const Held> tensors, bool once)
      : tensors_(tensors), parameters_(tensors.size()), once_(once) {}

  [[nodiscard]] Index columns(Index place) const;
  // A vector of `columns` elements, or a matrix with that many columns.
  const Parameter& claim(Index place, size_t axes, Index columns, bool of_policy);
  // `features` is the input's size, and becomes the output's.
  Mlp mlp(const MlpDescription& description, Index& features, bool of_policy);
  void claim_the_rest();
  // All parameters, and the size of a flat gradient.
  std::pair<std::vector<Parameter>, Index> finish();

 private:
  [[nodiscard]] Array tensor(Index place) const;

  std::span<const Held> tensors_;
  std::vector<Parameter> parameters_;
  bool once_;
  Index size_ = 0;
};

struct EncoderDescription {
  std::vector<Leaf> leaves;
  py::object mean, variance;  // None where observations aren't normalised
  double clip;

  [[nodiscard]] Encoder view() const;

  // One array a leaf, each of `rows` rows.
  [[nodiscard]] std::vector<Numbers> view_observations(const py::tuple& arrays, Index rows) const;
};

struct HeadDescription {
  Family family;
  std::vector<int64_t> start, choices;
  bool squashed;
  Index log_std;  // its place among the parameters, or -1
  float log_std_offset;
};

struct ModelDescription {
  std::vector<Held> parameters;
  EncoderDescription encoder;
  MlpDescription trunk, policy, critic;
  HeadDescription head;

  [[nodiscard]] ActorCritic view() const;
};

struct OptimizerDescription {
  double mean_decay, square_decay, epsilon;
  // A parameter's place, then its step count, mean (None for RMSprop) and mean square.
  std::vector<std::tuple<Index, Held, Held, Held>> slots;

  [[nodiscard]] Optimizer view(const std::vector<Parameter>& parameters, double lr) const;
};

}  // namespace fastrl
