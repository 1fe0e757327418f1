#include "cpu/elementwise.h"
#include "cpu/kernels.h"
#include "cpu/noise.h"
#include "cpu/tables.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

// The features of one vector of rows, or with V a float, those of a shared value.
template <class V>
struct Features {
  static constexpr Index kStride = kWidth<V> == 1 ? 1 : kBlockRows;
  FASTRL_INLINE V operator[](Index f) const { return load<V>(first + f * kStride); }
  FASTRL_INLINE void set(Index f, V v) const { store(first + f * kStride, v); }
  FASTRL_INLINE Features from(Index f) const { return {first + f * kStride}; }
  float* first;
};

template <class V>
FASTRL_INLINE V combined(Operation operation, V x, V y) {
  if (operation == Operation::kAdd) return x + y;
  return operation == Operation::kMinimum ? minimum(x, y) : maximum(x, y);
}

template <class V>
V reduced(Operation operation, Features<V> x, Index depth) {  // NOLINT(misc-no-recursion)
  if (depth > 64) {  // in halves, so that rounding errors grow with the logarithm of the length
    return combined(operation, reduced(operation, x, depth / 2),
                    reduced(operation, x.from(depth / 2), depth - depth / 2));
  }
  V result = x[0];
  for (Index k = 1; k < depth; ++k) result = combined(operation, result, x[k]);
  return result;
}

// A NaN counts as the largest, as in torch.
template <class V>
FASTRL_INLINE V argmax(Features<V> x, Index depth) {
  V best = x[0];
  V place{};
  for (Index k = 1; k < depth; ++k) {
    const V later = x[k] <= best ? place : splat<V>(static_cast<float>(k));
    place = best <= kInfinity ? later : place;
    best = maximum(best, x[k]);
  }
  return place;
}

template <class V>
FASTRL_INLINE void cumsum(Features<V> x, Index depth, bool backwards, Features<V> out) {
  V total{};
  for (Index k = 0; k < depth; ++k) {
    const Index f = backwards ? depth - 1 - k : k;
    out.set(f, total += x[f]);
  }
}

// The instructions that move or combine features, and are the same in code of either kind.
template <class V>
FASTRL_INLINE void rearrange(const Instruction& i, const Frame& frame, Index rows) {
  const auto each = [&](const auto& body) {
    float* const out = address(frame, i.out);
    float* const x = address(frame, i.x);
    const Index features = i.features;
    for (Index n = 0; n < rows; n += kWidth<V>) {
      for (Index f = 0; f < features; ++f) body(Features<V>{out + n}, Features<V>{x + n}, f);
    }
  };
  const Index depth = i.depth;
  const int32_t* const indices = frame.indices;
  switch (i.opcode) {
    case Opcode::kFill:
      return each([a = i.a](auto out, auto, Index f) { out.set(f, splat<V>(a)); });
    case Opcode::kCopy:
      return each([](auto out, auto x, Index f) { out.set(f, x[f]); });
    case Opcode::kTake:
      return each([at = indices + i.which](auto out, auto x, Index f) { out.set(f, x[at[f]]); });
    case Opcode::kPut:
      return each([at = indices + i.which](auto out, auto x, Index f) {
        out.set(at[f], out[at[f]] + x[f]);
      });
    case Opcode::kReduce:
      return each([&](auto out, auto x, Index f) {
        out.set(f, reduced(i.operation, x.from(f * depth), depth));
      });
    case Opcode::kArgmax:
      return each([&](auto out, auto x, Index f) { out.set(f, argmax(x.from(f * depth), depth)); });
    default:
      return each([&](auto out, auto x, Index f) {
        cumsum(x.from(f * depth), depth, i.a != 0, out.from(f * depth));
      });
  }
}

// False unless each row's index is one of `count`.
FASTRL_INLINE bool in_range(const float* index, Index count, Index rows) {
  Floats outside{};
  for (Index n = 0; n < rows; n += kLanes) {
    const Floats x = load(index + n);
    outside += first_lanes(1.F - truth((x >= 0) & (x < static_cast<float>(count))), rows - n);
  }
  return sum(outside) == 0;
}

void pick(const float* x, Index choices, const float* index, Index rows, float* out) {
  for (Index n = 0; n < rows; n += kLanes) {
    Floats picked{};
    for (Index f = 0; f < choices; ++f) {
      picked = load(index + n) == static_cast<float>(f) ? load(x + f * kBlockRows + n) : picked;
    }
    store(out + n, picked);
  }
}

void place(const float* x, Index features, const float* index, Index rows, float* out) {
  for (Index n = 0; n < rows; n += kLanes) {
    for (Index f = 0; f < features; ++f) {
      const Floats value = load(index + n) == static_cast<float>(f) ? load(x + n) : Floats{};
      store(out + f * kBlockRows + n, value);
    }
  }
}

// Runs an instruction whose operand y is an index. False if an index is out of range.
bool indexed(const Instruction& i, const Frame& frame) {
  float* out = address(frame, i.out);
  float* x = address(frame, i.x);
  const float* y = address(frame, i.y);
  const Index features = i.features;
  if (!in_range(y, i.opcode == Opcode::kPlace ? features : i.depth, frame.rows)) return false;
  if (i.opcode == Opcode::kPick) pick(x, i.depth, y, frame.rows, out);
  if (i.opcode == Opcode::kPlace) place(x, features, y, frame.rows, out);
  if (i.opcode == Opcode::kPick || i.opcode == Opcode::kPlace) return true;
  if (i.opcode == Opcode::kScatter && !frame.add) {
    __builtin_memset(out, 0, i.depth * features * sizeof(float));
  }
  for (Index row = 0; row < frame.rows; ++row) {
    const Index first = static_cast<Index>(y[row]) * features;
    for (Index f = 0; f < features; ++f) {
      if (i.opcode == Opcode::kLookup) out[f * kBlockRows + row] = x[first + f];
      if (i.opcode == Opcode::kScatter) out[first + f] += x[f * kBlockRows + row];
    }
  }
  return true;
}

// The mean over features of term(f), in four chains to hide the latency of each.
template <class Term>
FASTRL_INLINE Floats mean_of(Index features, const Term& term) {
  Floats totals[4] = {};
  Index f = 0;
  for (; f + 4 <= features; f += 4) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) totals[k] += term(f + k);
  }
  for (; f < features; ++f) totals[0] += term(f);
  return (totals[0] + totals[1] + totals[2] + totals[3]) / static_cast<float>(features);
}

void normalize(const Instruction& i, const Frame& frame) {
  const Index size = i.features;
  for (Index n = 0; n < frame.rows; n += kLanes) {
    const Features<Floats> out{address(frame, i.out) + n};
    const Features<Floats> x{address(frame, i.x) + n};
    const Floats mean = i.b != 0 ? mean_of(size, [=](Index f) { return x[f]; }) : Floats{};
    if (i.opcode == Opcode::kNormalize) {
      const Floats variance = mean_of(size, [=](Index f) { return (x[f] - mean) * (x[f] - mean); });
      const Floats scale = 1.F / sqrt(variance + i.a);
      for (Index f = 0; f < size; ++f) out.set(f, (x[f] - mean) * scale);
      out.set(size, scale);
    } else {
      const Features<Floats> y{address(frame, i.y) + n};
      const Floats along = mean_of(size, [=](Index f) { return x[f] * y[f]; });
      const Floats scale = y[size];
      for (Index f = 0; f < size; ++f) out.set(f, (x[f] - mean - along * y[f]) * scale);
    }
  }
}

void total(const Instruction& i, const Frame& frame) {
  float* out = address(frame, i.out);
  float* x = address(frame, i.x);
  if (i.operation == Operation::kAdd)
    return kDense.total(x, i.features, frame.rows, frame.add, out);
  for (Index f = 0; f < i.features; ++f) {
    const float extreme = reduced(i.operation, Features<float>{x + f * kBlockRows}, frame.rows);
    out[f] = frame.add ? combined(i.operation, out[f], extreme) : extreme;
  }
}

FASTRL_INLINE void multiply(const Instruction& i, const Frame& frame) {
  const auto at = [&](const Operand& operand) { return address(frame, operand); };
  if (i.opcode == Opcode::kTransposed) {
    return kDense.input_gradient({at(i.y), nullptr, i.features, i.depth, Activation::kNone},
                                 at(i.x), i.activation, at(i.w), at(i.out), frame.rows);
  }
  const Dense layer{at(i.y), i.z.memory == kAbsent ? nullptr : at(i.z), i.depth, i.features,
                    i.activation};
  if (i.opcode == Opcode::kLinearOnto) {
    kDense.forward_onto(layer, at(i.x), at(i.z), at(i.w), at(i.out), frame.rows);
  } else if (frame.narrow && frame.narrow[i.which]) {
    kDense.forward_narrow(layer, frame.narrow[i.which], at(i.x), at(i.out), frame.rows);
  } else {
    kDense.forward(layer, at(i.x), at(i.out), frame.rows);
  }
}

void convolve(const Instruction& i, const Frame& frame) {
  const auto at = [&](const Operand& operand) { return address(frame, operand); };
  const Convolution layer{at(i.y),
                          i.z.memory == kAbsent ? nullptr : at(i.z),
                          frame.indices + i.which,
                          static_cast<Index>(i.b),
                          i.features,
                          i.depth,
                          static_cast<Index>(i.a),
                          i.activation};
  if (i.opcode == Opcode::kConvolve) {
    kConvolution.forward(layer, at(i.x), at(i.out), frame.rows);
  } else if (i.opcode == Opcode::kConvolveTransposed) {
    kConvolution.input_gradient(layer, at(i.x), at(i.out), frame.rows);
  } else {
    kConvolution.weight_gradient(layer, at(i.x), at(i.y), frame.rows, frame.add, at(i.out));
  }
}

bool run_rows(const Instruction* code, Index size, const Frame& frame) {
  for (const Instruction* end = code + size; code < end; ++code) {
    const Instruction& i = *code;
    switch (i.opcode) {
      case Opcode::kMap:
        map_rows(i, frame);
        break;
      case Opcode::kNoise:
        for (Index f = 0; f < i.features; ++f) {
          const Index first = (f / i.depth * frame.batch + frame.first) * i.depth + f % i.depth;
          draw(frame.key, i.which, i.a != 0, first, i.depth, frame.rows,
               address(frame, i.out) + f * kBlockRows);
        }
        break;
      case Opcode::kInput:
        input(i, frame);
        break;
      case Opcode::kOutput:
        output(i, frame);
        break;
      case Opcode::kPick:
      case Opcode::kPlace:
      case Opcode::kLookup:
      case Opcode::kScatter:
        if (!indexed(i, frame)) return false;
        break;
      case Opcode::kLinear:
      case Opcode::kLinearOnto:
      case Opcode::kTransposed:
        multiply(i, frame);
        break;
      case Opcode::kConvolve:
      case Opcode::kConvolveTransposed:
      case Opcode::kConvolveOuter:
        convolve(i, frame);
        break;
      case Opcode::kNormalize:
      case Opcode::kNormalizeSlope:
        normalize(i, frame);
        break;
      case Opcode::kToRecords:
      case Opcode::kFromRecords:
        kLoops.convert(i, frame);
        break;
      case Opcode::kTotal:
        total(i, frame);
        break;
      case Opcode::kOuter:
        kDense.outer(address(frame, i.x), i.features, address(frame, i.y), i.depth, frame.rows,
                     frame.add, address(frame, i.out));
        break;
      default:
        rearrange<Floats>(i, frame, frame.rows);
    }
  }
  return true;
}

void run_shared(const Instruction* code, Index size, const Frame& frame) {
  for (const Instruction* end = code + size; code < end; ++code) {
    if (code->opcode == Opcode::kMap) {
      map_shared(*code, frame);
    } else if (code->opcode == Opcode::kNoise) {
      noise(frame.key, code->which, code->a != 0, code->features, address(frame, code->out));
    } else if (code->opcode == Opcode::kPack) {
      const float* bias = code->y.memory == kAbsent ? nullptr : address(frame, code->y);
      kDense.pack({address(frame, code->x), bias, code->depth, code->features, Activation::kNone},
                  address(frame, code->out));
    } else {
      rearrange<float>(*code, frame, 1);
    }
  }
}

}  // namespace

constinit const InstructionKernels kInstructions{run_rows, run_shared, noise};

}  // namespace fastrl::FASTRL_LEVEL
