#include "cpu/kernels.h"
#include "cpu/matmul.h"
#include "cpu/special.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

constexpr Index at(Index feature, Index row) { return feature * kBlockRows + row; }
constexpr Index padded(Index rows) { return (rows + kLanes - 1) / kLanes * kLanes; }

// to[j * to_row + i] = from[i][j] for four sources and j < size.
FASTRL_INLINE void interleave(const float* const (&from)[4], Index size, float* to, Index to_row) {
  Index j = 0;
  for (; j + 4 <= size; j += 4) {
    Quad a = load<Quad>(from[0] + j);
    Quad b = load<Quad>(from[1] + j);
    Quad c = load<Quad>(from[2] + j);
    Quad d = load<Quad>(from[3] + j);
    transpose(a, b, c, d);
    store(to + j * to_row, a);
    store(to + (j + 1) * to_row, b);
    store(to + (j + 2) * to_row, c);
    store(to + (j + 3) * to_row, d);
  }
  for (; j < size; ++j) {
    store(to + j * to_row, Quad{from[0][j], from[1][j], from[2][j], from[3][j]});
  }
}

void gather(const float* table, Index features, const int64_t* index, Index rows, float* block) {
  const auto row = [&](Index i) { return table + index[i < rows ? i : rows - 1] * features; };
  for (Index i = 0; i < padded(rows); i += 4) {
    interleave({row(i), row(i + 1), row(i + 2), row(i + 3)}, features, block + i, kBlockRows);
  }
}

void gather_bytes(const uint8_t* table, Index features, float divisor, const int64_t* index,
                  Index rows, float* block) {
  constexpr Index kPanel = 64;  // features, whose lines of the block stay in the first-level cache
  alignas(64) float four[4][kPanel];
  for (Index first = 0; first < features; first += kPanel) {
    const Index width = least(kPanel, features - first);
    for (Index i = 0; i < rows; i += 4) {
      for (Index k = 0; k < 4; ++k) {
        const uint8_t* from = table + index[least(i + k, rows - 1)] * features + first;
        for (Index f = 0; f < width; ++f) four[k][f] = static_cast<float>(from[f]) / divisor;
      }
      interleave({four[0], four[1], four[2], four[3]}, width, block + at(first, i), kBlockRows);
    }
  }
}

void scatter(const float* block, Index features, Index rows, float* table) {
  Index f = 0;
  for (; f + 4 <= features; f += 4) {
    const float* line = block + at(f, 0);
    interleave({line, line + at(1, 0), line + at(2, 0), line + at(3, 0)}, rows, table + f,
               features);
  }
  for (; f < features; ++f) {
    for (Index row = 0; row < rows; ++row) table[row * features + f] = block[at(f, row)];
  }
}

void forward(const Dense& layer, const float* x, float* y, Index rows) {
  const float* bias = layer.bias;
  with_unit(layer.activation, [&](auto unit) {
    product(
        {layer.weight, layer.inputs, 1, x, kBlockRows, layer.inputs}, layer.outputs, rows,
        [=](Index m, Index) { return bias ? splat(bias[m]) : Floats{}; },
        [=](Index m, Index n, Floats c) { store(y + at(m, n), unit.output(c)); });
  });
}

constexpr Index kNarrowRows = kLanes > 8 ? 8 : 4;

void pack(const Dense& layer, float* packed) {
  const Index stride = whole_lines(layer.outputs);
  for (Index m = 0; m < stride; ++m)
    packed[m] = layer.bias && m < layer.outputs ? layer.bias[m] : 0;
  const auto row = [&](Index m) {
    return layer.weight + least(m, layer.outputs - 1) * layer.inputs;
  };
  const Index whole = layer.inputs / kLanes * kLanes;
  for (Index m = 0; m < stride; m += kLanes) {
    for (Index k = 0; k < whole; k += kLanes) {
      Floats square[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[i] = load(row(m + i) + k);
      transpose(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(packed + (1 + k + i) * stride + m, square[i]);
    }
  }
  const auto rest = [&](Index m) { return row(m) + whole; };
  for (Index m = 0; m < stride && whole < layer.inputs; m += 4) {
    interleave({rest(m), rest(m + 1), rest(m + 2), rest(m + 3)}, layer.inputs - whole,
               packed + (1 + whole) * stride + m, stride);
  }
}

// A block would leave most lanes idle, so here the outputs lie along them. Each is summed in the
// same order as in a block, so the bits are the same.
void forward_narrow(const Dense& layer, const float* packed, const float* x, float* y, Index rows) {
  constexpr Index kPanel = 128;
  const Index stride = whole_lines(layer.outputs);
  alignas(64) float panel[kNarrowRows * kPanel];
  for (Index first = 0; first < layer.outputs; first += kPanel) {
    const Index width = least(kPanel, layer.outputs - first);
    const Product p{x, 1, kBlockRows, packed + stride + first, stride, layer.inputs};
    const auto start = [&](Index, Index n) { return load(packed + first + n); };
    const auto finish = [&](Index m, Index n, Floats c) { store(panel + m * kPanel + n, c); };
    Index m = 0;
    for (; m + 4 <= rows; m += 4) product_rows<4>(p, m, width, start, finish);
    for (; m + 2 <= rows; m += 2) product_rows<2>(p, m, width, start, finish);
    if (m < rows) product_rows<1>(p, m, width, start, finish);
    with_unit(layer.activation, [&](auto unit) {
      for (float* row = panel; row < panel + rows * kPanel; row += kPanel) {
        for (Index n = 0; n < width; n += kLanes) store(row + n, unit.output(load(row + n)));
      }
    });
    const auto row = [&](Index k) { return panel + least(k, rows - 1) * kPanel; };
    for (Index k = 0; k < rows; k += 4) {
      interleave({row(k), row(k + 1), row(k + 2), row(k + 3)}, width, y + at(first, k), kBlockRows);
    }
  }
}

void forward_onto(const Dense& layer, const float* x, const float* start, const float* y,
                  float* out, Index rows) {
  with_unit(layer.activation, [&](auto unit) {
    product(
        {layer.weight, layer.inputs, 1, x, kBlockRows, layer.inputs}, layer.outputs, rows,
        [=](Index m, Index n) { return load(start + at(m, n)); },
        [=](Index m, Index n, Floats c) {
          store(out + at(m, n), unit.through(load(y + at(m, n)), c));
        });
  });
}

// This product walks down the weight's columns, and in a wide layer each step of that lands on
// another page. So it takes a band of the weight's rows at a time, whose part of dy stays in the
// first-level cache. Sums keep their order, and thus their bits.
void input_gradient(const Dense& layer, const float* dy, Activation below, const float* x,
                    float* dx, Index rows) {
  constexpr Index kBand = 64;
  const Index band = layer.outputs <= kMostCopied ? kMostCopied : kBand;
  for (Index k = 0; k < layer.outputs; k += band) {
    const Index depth = least(band, layer.outputs - k);
    const Product p{
        layer.weight + k * layer.inputs, 1, layer.inputs, dy + at(k, 0), kBlockRows, depth};
    with_unit(k + depth < layer.outputs ? Activation::kNone : below, [=](auto unit) {
      product<true>(
          p, layer.inputs, rows,
          [=](Index m, Index n) { return k > 0 ? load(dx + at(m, n)) : Floats{}; },
          [=](Index m, Index n, Floats c) {
            store(dx + at(m, n), unit.through(load(x + at(m, n)), c));
          });
    });
  }
}

// to[f * step] = the dot product of x with feature f of a block, or with `add` its sum with that.
void dot_features(const float* block, Index features, const float* x, Index rows, bool add,
                  float* to, Index step) {
  Index f = 0;
  for (; f + kLanes <= features; f += kLanes) {
    const auto dot = dots<Floats>(block + at(f, 0), kBlockRows, x, padded(rows));
    if (step == 1) {
      store(to + f, add ? load(to + f) + dot : dot);
      continue;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      to[(f + i) * step] = add ? to[(f + i) * step] + dot[i] : dot[i];
  }
  for (; f < features; ++f) {
    Floats c{};
    for (Index n = 0; n < rows; n += kLanes) c += load(block + at(f, n)) * load(x + n);
    to[f * step] = add ? to[f * step] + sum(c) : sum(c);
  }
}

// Whole vectors are summed, and the lanes after the last row may hold anything.
void clear_tail(float* block, Index features, Index rows) {
  if (rows % kLanes == 0) return;
  float* last = block + rows / kLanes * kLanes;
  for (Index f = 0; f < features; ++f, last += kBlockRows) {
    store(last, first_lanes(load(last), rows % kLanes));
  }
}

void total(float* x, Index features, Index rows, bool add, float* to) {
  clear_tail(x, features, rows);
  alignas(64) static constexpr struct Ones {
    constexpr Ones() {
      for (float& one : values) one = 1;
    }
    float values[kBlockRows]{};
  } kOnes;
  dot_features(x, features, kOnes.values, rows, add, to, 1);
}

// This product sums over rows, which lie along the lanes. For a wide layer it is worth transposing
// x first. Narrow layers, and the inputs left over after whole vectors, take dot products instead.
void outer(float* dy, Index outputs, float* x, Index inputs, Index rows, bool add, float* weight) {
  clear_tail(dy, outputs, rows);
  const Index wide = outputs < 8 ? 0 : inputs / kLanes * kLanes;
  clear_tail(x + at(wide, 0), inputs - wide, rows);
  if (outputs < 8) {
    for (Index m = 0; m < outputs; ++m) {
      dot_features(x, inputs, dy + at(m, 0), rows, add, weight + m * inputs, 1);
    }
    return;
  }
  // A panel of inputs at a time, so that it stays in the first-level cache.
  constexpr Index kPanel = 64;
  alignas(64) float scratch[kBlockRows * kBlockRows];
  for (Index first = 0; first < wide; first += kPanel) {
    const Index width = least(kPanel, wide - first);
    for (Index n = 0; n < width; n += kLanes) {
      for (Index row = 0; row < rows; row += kLanes) {
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = load(x + at(first + n + i, row));
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(scratch + at(row + i, n), square[i]);
      }
    }
    float* panel = weight + first;
    product(
        {dy, kBlockRows, 1, scratch, kBlockRows, rows}, outputs, width,
        [](Index, Index) { return Floats{}; },
        [=](Index m, Index n, Floats c) {
          float* to = panel + m * inputs + n;
          store(to, add ? load(to) + c : c);
        });
  }
  for (Index n = wide; n < inputs; ++n) {
    dot_features(dy, outputs, x + at(n, 0), rows, add, weight + n, inputs);
  }
}

}  // namespace

constinit const DenseKernels kDense{gather,         gather_bytes, scatter,        forward,
                                    kNarrowRows,    pack,         forward_narrow, forward_onto,
                                    input_gradient, total,        outer};

}  // namespace fastrl::FASTRL_LEVEL
