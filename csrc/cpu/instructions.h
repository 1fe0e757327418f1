// The instructions of the block machine. fastrl/compiler/lowering.py writes them.
//
// A value is of one of two kinds. A row value has some features for each row of a batch, and lies
// in blocks (see dense.h). A shared value is one flat vector for the whole batch: a parameter, a
// sum over the rows, or a function of those. Code is of the same two kinds, by what it writes.
// Row code may hold loops over time, in which row values lie in records instead (see loops.h).
#pragma once

#include <cstdint>

#include "core/index.h"
#include "cpu/dense.h"

namespace fastrl {

// Functions of x, y and z, and of the numbers a and b. Truth is 1 or 0.
// clang-format off
#define FASTRL_OPERATIONS(X) \
  X(kAffine, "affine")   /* a x + b */ \
  X(kAdd, "add")         /* a x + b y */ \
  X(kClamp, "clamp")     /* x within [a, b] */ \
  X(kWhere, "where")     /* y where x, and otherwise z */ \
  X(kMul, "mul") X(kDiv, "div") X(kPow, "pow") X(kMinimum, "minimum") X(kMaximum, "maximum") \
  X(kLess, "less") X(kLessEqual, "less_equal") X(kEqual, "equal") \
  X(kAbs, "abs") X(kFloor, "floor") X(kRound, "round") X(kSqrt, "sqrt") \
  X(kExp, "exp") X(kExpm1, "expm1") X(kLog, "log") X(kLog1p, "log1p") \
  X(kSin, "sin") X(kCos, "cos") X(kAtan, "atan") X(kErf, "erf") \
  X(kLgamma, "lgamma") X(kDigamma, "digamma") X(kTrigamma, "trigamma") \
  X(kSigmoid, "sigmoid") X(kSoftplus, "softplus") \
  X(kTanh, "tanh") X(kRelu, "relu") X(kElu, "elu") X(kSilu, "silu") X(kGelu, "gelu") \
  /* x times the slope at the output y */ \
  X(kTanhSlope, "tanh_slope") X(kReluSlope, "relu_slope") X(kEluSlope, "elu_slope") \
  X(kSigmoidSlope, "sigmoid_slope") \
  /* Fused for the gates in a loop: x y + z, and x y times the slope at the output z */ \
  X(kMulAdd, "mul_add") X(kMulSigmoidSlope, "mul_sigmoid_slope") X(kMulTanhSlope, "mul_tanh_slope") \
  /* x times the slope at the input y */ \
  X(kSiluSlope, "silu_slope") X(kGeluSlope, "gelu_slope")

#define FASTRL_OPCODES(X) \
  /* In code of either kind. */ \
  X(kMap, "map")         /* out = operation(x, y, z) */ \
  X(kFill, "fill")       /* out = a */ \
  X(kCopy, "copy")       /* out = x */ \
  X(kTake, "take")       /* out[f] = x[index[f]], where x has `depth` features */ \
  X(kPut, "put")         /* out[index[f]] += x[f], where out has `depth` features */ \
  X(kReduce, "reduce")   /* out[f] = operation over the f-th run of `depth` features of x */ \
  X(kArgmax, "argmax")   /* the same for the place of the first largest */ \
  X(kCumsum, "cumsum")   /* running sums within those runs; with a, from their ends */ \
  X(kNoise, "noise")     /* draw `which` of shape [features / depth, rows, depth]; with a, normal */ \
  /* In shared code alone. */ \
  X(kPack, "pack")       /* out = the bias y, which may be absent, and the matrix x transposed, */ \
                         /* as DenseKernels::pack writes them */ \
  /* In row code alone. */ \
  X(kInput, "input")     /* out = this block's rows of input `which`; with a, at a first step only */ \
  X(kOutput, "output")   /* this block's rows of output `which` = x */ \
  X(kPick, "pick")       /* out = x[y], where x has `depth` features */ \
  X(kPlace, "place")     /* out[y] = x, and the other features 0 */ \
  X(kLookup, "lookup")   /* out = row y of the shared [depth, features] matrix x */ \
  X(kLinear, "linear")   /* out = activation(y x + z), for a shared y and z; z may be absent */ \
  X(kLinearOnto, "linear_onto") /* out = (y x + z) slope(w), for a row value z */ \
  X(kTransposed, "transposed")  /* out = (y^T x) slope(w) */ \
  /* A convolution has `features` channels and `a` positions, and its input has `b` features. */ \
  /* The indices hold its patches, each of `depth` features (see convolution.h). */ \
  X(kConvolve, "convolve")      /* out = activation(x convolved with y, + z); z may be absent */ \
  X(kConvolveTransposed, "convolve_transposed") /* out = its input's gradient, from x and y */ \
  X(kNormalize, "normalize")    /* out = x over its deviation, with epsilon a; centred if b. */ \
                                /* One more feature keeps the inverse of that deviation. */ \
  X(kNormalizeSlope, "normalize_slope") /* out = x times the Jacobian of the kNormalize y */ \
  X(kToRecords, "to_records")     /* out = x, from a block into its rows' records */ \
  X(kFromRecords, "from_records") /* out = x, the other way */ \
  X(kLoop, "loop")       /* The next `features` instructions run for each step; with a, backwards. */ \
                         /* Each row has `depth` floats of scratch. */ \
  /* In a loop alone. */ \
  X(kCarry, "carry")     /* out = y in the step that ran before, or else x */ \
  X(kProduct, "product") /* out = x y + z + w, for a shared [depth, whole_lines(features)] matrix y */ \
                         /* and a shared z; z and the row value w may be absent */ \
  /* These sum over the rows, into a shard's own memory. */ \
  X(kTotal, "total")     /* out = operation over the rows of x */ \
  X(kOuter, "outer")     /* out = x y^T, a [features, depth] matrix */ \
  X(kConvolveOuter, "convolve_outer") /* out = the weight's gradient, from x and the input y */ \
  X(kScatter, "scatter") /* row y of the [depth, features] matrix out += x */
// clang-format on

#define FASTRL_ENUMERATOR(name, text) name,
enum class Operation : uint8_t { FASTRL_OPERATIONS(FASTRL_ENUMERATOR) };
enum class Opcode : uint8_t { FASTRL_OPCODES(FASTRL_ENUMERATOR) };
#undef FASTRL_ENUMERATOR

// The memory in which an operand lies. Torch's tensor number k is kTensors + k.
enum Memory : int8_t {
  kAbsent = -1,
  kScratch,  // row values of the block under way
  kKept,     // row values that later code reads, for each block
  kRecords,  // row values of loops, for each row
  kSums,     // a shard's own copy of the start of kShared
  kShared,
  kTensors
};

// `at` is the offset of the first feature and `step` the distance to the next, both in floats. A
// step of 0 broadcasts the first feature.
struct Operand {
  int32_t memory, step;
  Index at;
};

struct Instruction {
  Opcode opcode;
  Operation operation;
  Activation activation;
  Index which, features, depth;
  float a, b;
  Operand out, x, y, z, w;
};

// Some columns of an input, in a row-major table of their own. Frames stay bytes until they are
// read.
struct TablePart {
  const void* data;
  Index features;
  float divisor;  // what its bytes are divided by; 0 if it holds floats
};

// A row-major table that code reads or writes.
struct Table {
  enum Kind : uint8_t { kFloats, kIntegers, kFlags, kParts };
  void* data;  // a null output isn't wanted; with kParts, the TableParts that make up an input
  Kind kind;
  bool in_order;  // it has a row for each position of the order, and not for each sample
};

// What code runs on: one block of a batch, or nothing but shared values.
struct Frame {
  float* const* memory;
  const int32_t* indices;  // all instructions' indices; each one's begin at its `which`
  const Table* inputs;
  const Table* outputs;
  const int64_t* order;  // the sample at each position; null is the position itself
  Index position, rows;  // the position of the block's first row, and its count of rows
  Index first, batch;    // that row's number in its batch, and the batch's size
  uint64_t key;          // the key of the random draws
  bool add;              // the sums go on from an earlier block
  // Each kLinear's weights as DenseKernels::forward_narrow reads them, or null.
  const float* const* narrow;
  const Index* records;  // the record of each of the block's rows
  Index record_size;
};

struct InstructionKernels {
  // False if an index was out of range.
  bool (*run_rows)(const Instruction* code, Index size, const Frame& frame);
  void (*run_shared)(const Instruction* code, Index size, const Frame& frame);

  // The first `count` numbers of draw `number` under this key: standard normal, or uniform in
  // [0, 1). `out` has room for whole_lines(count).
  void (*noise)(uint64_t key, Index number, bool normal, Index count, float* out);
};

}  // namespace fastrl
