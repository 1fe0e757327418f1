#include "bindings/model.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/topics.h"

namespace fastrl {
namespace {

Activation activation_named(const std::string& name) {
  if (name == "tanh") return Activation::kTanh;
  if (name == "relu") return Activation::kRelu;
  if (name == "elu") return Activation::kElu;
  require(name == "none", "unknown activation");
  return Activation::kNone;
}

bool all_positive(const std::vector<int64_t>& sizes) {
  return std::ranges::all_of(sizes, [](int64_t size) { return size > 0 && size <= 1 << 24; });
}

using LeafDescription = std::tuple<Index, bool, std::vector<int64_t>, std::vector<int64_t>>;

EncoderDescription describe_encoder(const std::vector<LeafDescription>& leaves, py::object mean,
                                    py::object variance, double clip) {
  EncoderDescription encoder{{}, std::move(mean), std::move(variance), clip};
  require(!leaves.empty(), "an observation needs a leaf");
  for (const auto& [size, normalized, start, choices] : leaves) {
    require(size > 0 && start.size() == choices.size() && all_positive(choices) &&
                (choices.empty() || std::ssize(choices) == size),
            "a leaf's sizes disagree");
    encoder.leaves.push_back({size, normalized, start, choices});
  }
  return encoder;
}

HeadDescription describe_head(const std::string& family, std::vector<int64_t> start,
                              std::vector<int64_t> choices, bool squashed, Index log_std,
                              float log_std_offset) {
  const bool categorical = family == "categorical";
  require(categorical || family == "bernoulli" || family == "gaussian", "unknown family");
  require(!start.empty() && all_positive(choices) &&
              choices.size() == (categorical ? start.size() : 0) &&
              (log_std < 0 || family == "gaussian"),
          "a head's sizes disagree");
  const Family other = family == "gaussian" ? Family::kGaussian : Family::kBernoulli;
  return {categorical ? Family::kCategorical : other,
          std::move(start),
          std::move(choices),
          squashed,
          log_std,
          log_std_offset};
}

ModelDescription describe_model(const py::tuple& parameters, const EncoderDescription& encoder,
                                const MlpDescription& trunk, const MlpDescription& policy,
                                const MlpDescription& critic, const HeadDescription& head) {
  return {hold(parameters), encoder, trunk, policy, critic, head};
}

OptimizerDescription describe_optimizer(
    double mean_decay, double square_decay, double epsilon,
    const std::vector<std::tuple<Index, py::object, py::object, py::object>>& slots) {
  return {mean_decay, square_decay, epsilon, {slots.begin(), slots.end()}};
}

}  // namespace

std::vector<Held> hold(const py::tuple& tensors) {
  std::vector<Held> held;
  held.reserve(tensors.size());
  for (const py::handle tensor : tensors)
    held.emplace_back(py::reinterpret_borrow<py::object>(tensor));
  return held;
}

Array Claims::tensor(Index place) const {
  require(place >= 0 && place < std::ssize(parameters_), "no such parameter");
  return tensors_[place].view("a parameter");
}

Index Claims::columns(Index place) const {
  const Array array = tensor(place);
  return array.shape().empty() ? 0 : array.shape().back();
}

const Parameter& Claims::claim(Index place, size_t axes, Index columns, bool of_policy) {
  const Array array = tensor(place);
  require(array.size() > 0 && array.shape().size() == axes && array.shape().back() == columns,
          "a parameter's shape doesn't fit its layer's input");
  require(!once_ || parameters_[place].data == nullptr, "each parameter must be used once");
  if (parameters_[place].data == nullptr) {
    parameters_[place] = {array.write<float>(array.size()), array.size(), size_, of_policy};
    size_ += whole_lines(array.size());  // each gradient starts on a cache line
  }
  return parameters_[place];
}

Mlp Claims::mlp(const MlpDescription& description, Index& features, bool of_policy) {
  Mlp mlp;
  mlp.layers.reserve(description.size());
  for (const auto& [weight_place, bias_place, activation] : description) {
    const Parameter& weight = claim(weight_place, 2, features, of_policy);
    const Index outputs = weight.size / features;
    const Parameter bias = bias_place < 0 ? Parameter{} : claim(bias_place, 1, outputs, of_policy);
    const Dense dense{weight.data, bias.data, features, outputs, activation_named(activation)};
    mlp.layers.push_back({dense, weight.at, bias.at});
    features = outputs;
  }
  return mlp;
}

void Claims::claim_the_rest() {
  for (Index place = 0; place < std::ssize(parameters_); ++place) {
    claim(place, std::max<size_t>(tensor(place).shape().size(), 1), columns(place), true);
  }
}

std::pair<std::vector<Parameter>, Index> Claims::finish() {
  require(std::ranges::all_of(parameters_, [](const Parameter& p) { return p.data != nullptr; }),
          "each parameter must be used once");
  return {std::move(parameters_), size_};
}

Encoder EncoderDescription::view() const {
  if (mean.is_none()) return {leaves, {}, {}, clip};
  Index size = 0;
  for (const Leaf& leaf : leaves) size += leaf.normalized ? leaf.size : 0;
  const auto statistic = [size](py::handle tensor) {
    return std::span(Array(tensor, "the normaliser's statistics").read<double>(size), size);
  };
  return {leaves, statistic(mean), statistic(variance), clip};
}

std::vector<Numbers> EncoderDescription::view_observations(const py::tuple& arrays,
                                                           Index rows) const {
  require(arrays.size() == leaves.size(), "each leaf needs an array");
  std::vector<Numbers> numbers;
  numbers.reserve(leaves.size());
  for (size_t k = 0; k < leaves.size(); ++k) {
    numbers.push_back(Array(arrays[k], "obs").numbers(rows * leaves[k].size));
  }
  return numbers;
}

ActorCritic ModelDescription::view() const {
  const Index components = std::ssize(head.start);
  ActorCritic model{
      encoder.view(),
      {},
      {},
      {},
      {head.family, components, head.choices.data(), head.squashed, nullptr, head.log_std_offset},
      head.start,
      0,
      {},
      0};
  Claims claims(parameters, true);
  Index outputs = model.encoder.features();
  model.trunk = claims.mlp(trunk, outputs, true);
  Index values = outputs;
  model.policy = claims.mlp(policy, outputs, true);
  if (head.log_std >= 0) {
    const Parameter& log_std = claims.claim(head.log_std, 1, components, true);
    model.head.log_std = log_std.data;
    model.log_std_at = log_std.at;
    outputs += components;
  }
  model.critic = claims.mlp(critic, values, false);
  require(!policy.empty() && outputs == model.distribution_features(),
          "the policy's output doesn't fit the action space");
  require(!critic.empty() && values == 1, "the critic must give one value");
  std::tie(model.parameters, model.flat_size) = claims.finish();
  return model;
}

Optimizer OptimizerDescription::view(const std::vector<Parameter>& parameters, double lr) const {
  Optimizer optimizer{lr, mean_decay, square_decay, epsilon, {}};
  optimizer.slots.reserve(slots.size());
  for (const auto& [place, steps, mean, square] : slots) {
    require(place >= 0 && place < std::ssize(parameters), "no such parameter");
    const Parameter& parameter = parameters[place];
    const auto state = [](const Held& tensor, Index size) {
      return tensor.view("the optimizer's state").write<float>(size);
    };
    optimizer.slots.push_back({parameter, state(steps, 1),
                               mean.is_none() ? nullptr : state(mean, parameter.size),
                               state(square, parameter.size)});
  }
  return optimizer;
}

void bind_model(py::module_& module) {
  py::class_<EncoderDescription>(module, "Encoder").def(py::init(&describe_encoder));
  py::class_<HeadDescription>(module, "Head").def(py::init(&describe_head));
  py::class_<ModelDescription>(module, "Model")
      .def(py::init(&describe_model))
      .def("check",
           [](const ModelDescription& model) { return model.view().distribution_features(); });
  py::class_<OptimizerDescription>(module, "Optimizer").def(py::init(&describe_optimizer));
}

}  // namespace fastrl
