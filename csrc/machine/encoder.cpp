#include "machine/encoder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace fastrl {

constexpr double kVarianceEpsilon = 1e-8;

Index Leaf::features() const {
  return choices.empty() ? size : std::accumulate(choices.begin(), choices.end(), Index{0});
}

Encoder::Encoder(std::span<const Leaf> leaves, std::span<const double> mean,
                 std::span<const double> variance, double clip)
    : leaves_(leaves), mean_(mean.size()), inverse_deviation_(mean.size()), clip_(clip) {
  renew(mean.data(), variance.data());
  for (const Leaf& leaf : leaves) features_ += leaf.features();
}

void Encoder::renew(const double* mean, const double* variance) {
  for (size_t k = 0; k < mean_.size(); ++k) {
    mean_[k] = mean[k];
    inverse_deviation_[k] = 1 / std::sqrt(variance[k] + kVarianceEpsilon);
  }
}

template <class T>
bool Encoder::encode_leaf(const Leaf& leaf, const T* raw, Index statistic, float* out) const {
  if (!leaf.choices.empty()) {
    for (Index i = 0; i < leaf.size; out += leaf.choices[i++]) {
      const double choice = static_cast<double>(raw[i]) - static_cast<double>(leaf.start[i]);
      const bool known = choice >= 0 && choice < static_cast<double>(leaf.choices[i]);
      if (!known || choice != std::floor(choice)) return false;
      std::fill_n(out, leaf.choices[i], 0.F);
      out[static_cast<Index>(choice)] = 1;
    }
    return true;
  }
  const bool normalize = leaf.normalized && !mean_.empty();
  bool finite = true;
  for (Index i = 0; i < leaf.size; ++i) {
    auto x = static_cast<double>(raw[i]);
    finite &= std::abs(x) <= std::numeric_limits<float>::max();
    if (normalize) {
      x = (x - mean_[statistic + i]) * inverse_deviation_[statistic + i];
      x = std::min(std::max(x, -clip_), clip_);
    }
    out[i] = leaf.divisor == 0 ? static_cast<float>(x) : static_cast<float>(x) / leaf.divisor;
  }
  return finite;
}

void Encoder::encode_rows(const Leaf& leaf, const Numbers& raw, Index statistic,
                          const int64_t* index, Index rows, float* table, Index stride) const {
  raw.visit([&](const auto* numbers) {
    for (Index row = 0; row < rows; ++row) {
      if (!encode_leaf(leaf, numbers + index[row] * leaf.size, statistic, table + row * stride)) {
        throw std::invalid_argument("an observation is not finite, or is outside its space");
      }
    }
  });
}

void Encoder::encode(std::span<const Numbers> raw, const int64_t* index, Index rows,
                     float* table) const {
  Index statistic = 0;
  for (size_t k = 0; k < leaves_.size(); ++k) {
    const Leaf& leaf = leaves_[k];
    encode_rows(leaf, raw[k], statistic, index, rows, table, features_);
    table += leaf.features();
    statistic += leaf.normalized ? leaf.size : 0;
  }
}

Features::Features(const Encoder& encoder, Index rows) : encoder_(encoder), index_(rows) {
  Index copied = 0;
  for (const Leaf& leaf : encoder.leaves_) copied += leaf.divisor == 0 ? leaf.features() : 0;
  floats_ = Scratch<float>(rows * copied);
  if (copied < encoder.features()) parts_.resize(encoder.leaves_.size());
}

Table Features::encode(std::span<const Numbers> raw, Index first) {
  const Index rows = std::ssize(index_);
  std::iota(index_.begin(), index_.end(), first);
  float* floats = floats_.data();
  if (parts_.empty()) {
    encoder_.encode(raw, index_.data(), rows, floats);
    return {floats, Table::kFloats, false};
  }
  Index statistic = 0;
  for (size_t k = 0; k < parts_.size(); ++k) {
    const Leaf& leaf = encoder_.leaves_[k];
    parts_[k] = {floats, leaf.features(), leaf.divisor};
    if (leaf.divisor != 0) {
      parts_[k].data = static_cast<const uint8_t*>(raw[k].data) + first * leaf.size;
      continue;
    }
    encoder_.encode_rows(leaf, raw[k], statistic, index_.data(), rows, floats, leaf.features());
    floats += rows * leaf.features();
    statistic += leaf.normalized ? leaf.size : 0;
  }
  return {parts_.data(), Table::kParts, false};
}

}  // namespace fastrl
