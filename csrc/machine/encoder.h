// Turns raw observations into the features that networks see, as fastrl/nets/normalizer.py defines.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/numbers.h"
#include "core/scratch.h"
#include "cpu/instructions.h"

namespace fastrl {

// One array of an observation.
struct Leaf {
  Index size;
  bool normalized;
  float divisor;  // what programs divide by if they read this leaf as bytes; otherwise 0
  // For one-hot leaves, each element's first value and number of values; otherwise empty.
  std::vector<int64_t> start, choices;

  [[nodiscard]] Index features() const;
};

class Encoder {
 public:
  // `mean` and `variance` cover the normalised leaves in order; both are empty for no change.
  Encoder(std::span<const Leaf> leaves, std::span<const double> mean,
          std::span<const double> variance, double clip);

  [[nodiscard]] Index features() const { return features_; }

  // Takes on other statistics, of the same size.
  void renew(const double* mean, const double* variance);

  // Writes rows index[0..rows) of the arrays `raw`, one for each leaf, as rows 0..rows of a table.
  // Throws for a value that is not finite or not one of the choices.
  void encode(std::span<const Numbers> raw, const int64_t* index, Index rows, float* table) const;

 private:
  friend class Features;

  void encode_rows(const Leaf& leaf, const Numbers& raw, Index statistic, const int64_t* index,
                   Index rows, float* table, Index stride) const;
  template <class T>
  bool encode_leaf(const Leaf& leaf, const T* raw, Index statistic, float* out) const;

  std::span<const Leaf> leaves_;
  std::vector<double> mean_, inverse_deviation_;
  double clip_;
  Index features_ = 0;
};

// A program's input table of `rows` encoded observations. It borrows the leaves that stay bytes,
// such as frames, and holds a copy of the rest.
class Features {
 public:
  Features(const Encoder& encoder, Index rows);

  // Encodes the rows from `first` on. Throws as Encoder::encode does.
  Table encode(std::span<const Numbers> raw, Index first);

 private:
  const Encoder& encoder_;
  std::vector<int64_t> index_;
  std::vector<TablePart> parts_;  // one for each leaf, or none where no leaf is borrowed
  Scratch<float> floats_;
};

}  // namespace fastrl
