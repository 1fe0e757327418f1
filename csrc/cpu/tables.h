// The instructions kInput and kOutput, which move rows between a row-major table and a block.
#pragma once

#include "cpu/elementwise.h"
#include "cpu/kernels.h"

namespace fastrl::FASTRL_LEVEL {

inline void input(const Instruction& i, const Frame& frame) {
  static constexpr struct Counting {
    constexpr Counting() {
      for (Index k = 0; k < kBlockRows; ++k) rows[k] = k;
    }
    int64_t rows[kBlockRows]{};
  } kCounting;
  const Table& table = frame.inputs[i.which];
  const bool direct = frame.order == nullptr || table.in_order;
  const int64_t* index = direct ? kCounting.rows : frame.order + frame.position;
  const Index features = i.features;
  const Index first = direct ? frame.position * features : 0;
  float* out = address(frame, i.out);
  if (table.kind == Table::kParts) {
    const auto* part = static_cast<const TablePart*>(table.data);
    for (Index f = 0; f < features; f += part++->features) {
      const Index skipped = direct ? frame.position * part->features : 0;
      if (part->divisor == 0) {
        kDense.gather(static_cast<const float*>(part->data) + skipped, part->features, index,
                      frame.rows, out + f * kBlockRows);
      } else {
        kDense.gather_bytes(static_cast<const uint8_t*>(part->data) + skipped, part->features,
                            part->divisor, index, frame.rows, out + f * kBlockRows);
      }
    }
    return;
  }
  if (table.kind == Table::kFloats && features > 1) {
    return kDense.gather(static_cast<float*>(table.data) + first, features, index, frame.rows, out);
  }
  with_numbers(table, [&, rows = frame.rows](const auto* numbers) {
    for (Index f = 0; f < features; ++f) {
      for (Index row = 0; row < rows; ++row) {
        out[f * kBlockRows + row] = static_cast<float>(numbers[first + index[row] * features + f]);
      }
    }
  });
}

inline void output(const Instruction& i, const Frame& frame) {
  const Table& table = frame.outputs[i.which];
  if (table.data == nullptr) return;
  const float* x = address(frame, i.x);
  const Index features = i.features;
  if (table.kind == Table::kFloats && features >= 4) {
    float* const first = static_cast<float*>(table.data) + frame.position * features;
    return kDense.scatter(x, features, frame.rows, first);
  }
  with_numbers(table, [&, rows = frame.rows]<class T>(T* numbers) {
    numbers += frame.position * features;
    for (Index f = 0; f < features; ++f) {
      for (Index row = 0; row < rows; ++row) {
        const float value = x[f * kBlockRows + row];
        const bool fits = std::is_same_v<T, float> || abs(value) < 1e18F;
        numbers[row * features + f] = fits ? static_cast<T>(value) : T{};
      }
    }
  });
}

}  // namespace fastrl::FASTRL_LEVEL
