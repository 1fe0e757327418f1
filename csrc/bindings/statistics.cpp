// Binds the running moments, shuffles, checks and episode counts of machine/statistics.h.
#include "machine/statistics.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>

#include "bindings/array.h"
#include "bindings/order.h"
#include "bindings/released.h"
#include "bindings/topics.h"

namespace fastrl {
namespace {

NumberTable table_of(py::handle numbers, Index columns, py::handle valid) {
  const Array array(numbers, "the table");
  if (columns < 1) throw py::value_error("a table needs a column");
  const Index rows = array.size() / columns;
  return {array.numbers(rows * columns), rows, columns, optional_flags(valid, "valid", rows)};
}

// `leaves` hold the moments' columns in order, `sizes` of them each.
void absorb_leaves(const py::list& leaves, const std::vector<Index>& sizes, py::handle valid,
                   py::handle count, py::handle mean, py::handle variance) {
  if (leaves.size() != sizes.size()) throw py::value_error("each leaf needs a size");
  std::vector<NumberTable> tables;
  Index columns = 0;
  for (size_t k = 0; k < sizes.size(); ++k) {
    tables.push_back(table_of(leaves[k], sizes[k], valid));
    columns += sizes[k];
  }
  double& total = *Array(count, "count").write<double>(1);
  auto* means = Array(mean, "mean").write<double>(columns);
  auto* variances = Array(variance, "variance").write<double>(columns);
  const double before = total;
  for (const NumberTable& table : tables) {
    run_sized(table.rows * table.columns,
              [&](int) { total = absorb(table, before, means, variances); });
    means += table.columns;
    variances += table.columns;
  }
}

std::tuple<double, double, double> moments(py::handle numbers, py::handle valid, double count,
                                           double mean, double variance) {
  count = absorb(table_of(numbers, 1, valid), count, &mean, &variance);
  return {count, mean, variance};
}

py::array_t<int64_t> permutations(uint64_t key, Index count, Index size) {
  require(count >= 0 && size >= 0, "sizes can't be negative");
  py::array_t<int64_t> result({count, size});
  shuffle(key, count, size, result.mutable_data());
  return result;
}

py::array_t<float> standardized_batches(py::handle numbers, py::handle order, Index batch_size) {
  const Array table(numbers, "the table");
  const Order rows(order, table.size());
  require(batch_size > 0, "a batch needs a row");
  py::array_t<float> result(rows.passes * rows.pass_size);
  standardize_batches(table.read<float>(table.size()), rows.numbers, rows.pass_size, batch_size,
                      {result.mutable_data(), static_cast<size_t>(result.size())});
  return result;
}

Index find_outside(py::handle numbers, Index columns, py::handle low, py::handle high,
                   py::handle valid) {
  const Array lows(low, "low");
  const Index bounds = lows.size() == 1 ? 1 : columns;
  const NumberTable table = table_of(numbers, columns, valid);
  const std::span<const double> least(lows.read<double>(bounds), bounds);
  const std::span<const double> most(Array(high, "high").read<double>(bounds), bounds);
  Index found = -1;
  run_sized(table.rows * columns, [&](int) { found = first_outside(table, least, most); });
  return found;
}

// One call for several tables, since a short rollout's time goes to the overhead of each.
bool tables_within(double size, const py::args& tables) {
  bool within = true;
  for (const py::handle each : tables) {
    const Array array(each, "a table");
    within &= all_within(array.numbers(array.size()), array.size(), size);
  }
  return within;
}

py::tuple follow(py::handle reward, py::handle terminated, py::handle truncated, py::handle valid,
                 double gamma, py::handle progress, py::handle discounted) {
  const Array rewards(reward, "reward");
  if (rewards.shape().size() != 2) throw py::value_error("reward must be [steps, envs]");
  const Index size = rewards.size();
  const Outcomes outcomes{rewards.shape()[0],
                          rewards.shape()[1],
                          rewards.read<float>(size),
                          Array(terminated, "terminated").flags(size),
                          Array(truncated, "truncated").flags(size),
                          Array(valid, "valid").flags(size)};
  const Episodes ended = follow_episodes(
      outcomes, gamma, Array(progress, "progress").write<double>(3 * outcomes.envs),
      discounted.is_none() ? nullptr : Array(discounted, "discounted").write<double>(size));
  return py::make_tuple(ended.returns, ended.lengths);
}

}  // namespace

void bind_statistics(py::module_& module) {
  module.def("absorb", absorb_leaves);
  module.def("moments", moments);
  module.def("permutations", permutations);
  module.def("standardized_batches", standardized_batches);
  module.def("first_outside", find_outside);
  module.def("all_within", tables_within);
  module.def("follow_episodes", follow);
}

}  // namespace fastrl
