// An observation normaliser. It keeps torch's statistics and never their pointers, which may move.
#pragma once

#include <vector>

#include "bindings/array.h"
#include "machine/encoder.h"

namespace fastrl {

struct BoundEncoder {
  std::vector<Leaf> leaves;
  py::object mean, variance;  // None where observations aren't normalised
  double clip;

  [[nodiscard]] Index features() const;
  [[nodiscard]] Index normalized_columns() const;
  // Returns an encoder with a copy of the statistics as they are now.
  [[nodiscard]] Encoder view() const;
  // `arrays` must hold one array of `rows` rows for each leaf.
  [[nodiscard]] std::vector<Numbers> view_observations(const py::tuple& arrays, Index rows) const;
};

}  // namespace fastrl
