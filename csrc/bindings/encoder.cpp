#include "bindings/encoder.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <tuple>

#include "bindings/released.h"
#include "bindings/topics.h"

namespace fastrl {
namespace {

using LeafDescription = std::tuple<Index, bool, float, std::vector<int64_t>, std::vector<int64_t>>;

BoundEncoder describe_encoder(const std::vector<LeafDescription>& leaves, py::object mean,
                              py::object variance, double clip) {
  BoundEncoder encoder{{}, std::move(mean), std::move(variance), clip};
  require(!leaves.empty(), "an observation needs a leaf");
  for (const auto& [size, normalized, divisor, start, choices] : leaves) {
    require(size > 0 && (divisor == 0 || (!normalized && choices.empty())) &&
                start.size() == choices.size() &&
                std::ranges::all_of(choices, [](int64_t n) { return n > 0 && n <= 1 << 24; }) &&
                (choices.empty() || std::ssize(choices) == size),
            "a leaf's sizes disagree");
    encoder.leaves.push_back({size, normalized, divisor, start, choices});
  }
  return encoder;
}

// Each part is a table for each leaf, and the numbers of the rows to take, or None for all.
py::array encode_rows(const BoundEncoder& self,
                      const std::vector<std::pair<py::tuple, py::handle>>& parts) {
  std::vector<int64_t> index;
  std::vector<std::pair<std::vector<Numbers>, Index>> sources;  // each with its count of rows
  for (const auto& [obs, chosen] : parts) {
    require(!obs.empty(), "each leaf needs an array");
    const Index rows = Array(obs[0], "obs").size() / self.leaves[0].size;
    const Index count = chosen.is_none() ? rows : Array(chosen, "rows").size();
    index.resize(index.size() + count);
    const std::span own = std::span(index).last(count);
    if (chosen.is_none()) {
      std::iota(own.begin(), own.end(), 0);
    } else {
      std::copy_n(Array(chosen, "rows").read<int64_t>(count), count, own.begin());
      require(std::ranges::all_of(own, [&](int64_t k) { return k >= 0 && k < rows; }),
              "no such row");
    }
    sources.emplace_back(self.view_observations(obs, rows), count);
  }
  const Encoder encoder = self.view();
  py::array_t<float> table({std::ssize(index), encoder.features()});
  float* to = table.mutable_data();
  run_sized(table.size(), [&](int) {
    Index first = 0;
    for (const auto& [raw, count] : sources) {
      encoder.encode(raw, index.data() + first, count, to + first * encoder.features());
      first += count;
    }
  });
  return table;
}

// See `value_rows` in fastrl/_core.pyi.
py::tuple value_rows(const py::tuple& obs, const py::tuple& next_obs, py::handle terminated,
                     py::handle valid) {
  const Array valids(valid, "valid");
  require(valids.shape().size() == 2 && valids.size() > 0 && obs.size() == next_obs.size(),
          "valid must be [steps, envs]");
  const Index rows = valids.size();
  const Index envs = valids.shape()[1];
  const uint8_t* counts = valids.flags(rows);
  const uint8_t* ends = Array(terminated, "terminated").flags(rows);
  std::vector<bool> follows(rows);
  for (Index row = 0; row + envs < rows; ++row) follows[row] = counts[row + envs];
  for (size_t k = 0; k < obs.size(); ++k) {
    const auto now = Array(obs[k], "obs").bytes();
    const auto next = Array(next_obs[k], "next_obs").bytes();
    const bool alike = now.size() == next.size();
    const size_t bytes = now.size() / rows;
    for (Index row = 0; row + envs < rows; ++row) {
      follows[row] = follows[row] && alike &&
                     std::memcmp(&next[row * bytes], &now[(row + envs) * bytes], bytes) == 0;
    }
  }
  py::array_t<int64_t> places({Index{2}, rows / envs, envs});
  int64_t* own = places.mutable_data();
  int64_t* next = own + rows;
  int64_t count = 0;
  for (Index row = 0; row < rows; ++row) own[row] = counts[row] ? count++ : -1;
  std::vector<int64_t> others;
  for (Index row = 0; row < rows; ++row) {
    const bool needed = counts[row] && !ends[row];
    next[row] = !needed ? -1 : follows[row] ? own[row + envs] : count++;
    if (needed && !follows[row]) others.push_back(row);
  }
  return py::make_tuple(places, py::array_t<int64_t>(std::ssize(others), others.data()));
}

}  // namespace

Index BoundEncoder::features() const {
  Index total = 0;
  for (const Leaf& leaf : leaves) total += leaf.features();
  return total;
}

Index BoundEncoder::normalized_columns() const {
  Index total = 0;
  for (const Leaf& leaf : leaves) total += leaf.normalized ? leaf.size : 0;
  return total;
}

Encoder BoundEncoder::view() const {
  if (mean.is_none()) return {leaves, {}, {}, clip};
  const Index size = normalized_columns();
  const auto statistic = [size](py::handle tensor) {
    return std::span(Array(tensor, "the normaliser's statistics").read<double>(size), size);
  };
  return {leaves, statistic(mean), statistic(variance), clip};
}

std::vector<Numbers> BoundEncoder::view_observations(const py::tuple& arrays, Index rows) const {
  require(arrays.size() == leaves.size(), "each leaf needs an array");
  std::vector<Numbers> numbers;
  numbers.reserve(leaves.size());
  for (size_t k = 0; k < leaves.size(); ++k) {
    numbers.push_back(Array(arrays[k], "obs").numbers(rows * leaves[k].size));
    require(leaves[k].divisor == 0 || numbers[k].dtype <= DType::kUInt8, "frames must be bytes");
  }
  return numbers;
}

void bind_encoder(py::module_& module) {
  py::class_<BoundEncoder>(module, "Encoder")
      .def(py::init(&describe_encoder))
      .def("encode", encode_rows);
  module.def("value_rows", value_rows);
}

}  // namespace fastrl
