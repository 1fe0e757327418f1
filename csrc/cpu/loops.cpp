#include "cpu/elementwise.h"
#include "cpu/kernels.h"
#include "cpu/matmul.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

// An operand in the rows of one step. A shared one has a pitch of 0.
struct Rows {
  FASTRL_INLINE float* operator[](Index row) const { return first + row * pitch; }
  float* first;
  Index pitch;
  Index step;
};

struct Step {
  FASTRL_INLINE Rows operator()(const Operand& x) const {
    float* const at = address(frame, x);
    if (x.memory == kRecords) return {at + first * frame.record_size, frame.record_size, x.step};
    return {at, x.memory == kScratch ? scratch_size : 0, x.step};
  }

  const Frame& frame;
  Index scratch_size;  // the floats of scratch that each row has
  Index first, rows;   // the step's first record, and its count of rows
};

// Every operand has room for whole vectors. The lanes after its last feature may hold anything.
template <class Function>
FASTRL_INLINE void map(const Function& function, Index features, Index first, Index end, Rows out,
                       Rows x, Rows y, Rows z) {
  if (x.step && y.step && z.step) {
    for (Index row = first; row < end; ++row) {
      for (Index n = 0; n < features; n += kLanes) {
        store(out[row] + n, function(load(x[row] + n), load(y[row] + n), load(z[row] + n)));
      }
    }
    return;
  }
  for (Index row = first; row < end; ++row) {
    const auto read = [row](Rows v, Index n) { return v.step ? load(v[row] + n) : splat(*v[row]); };
    for (Index n = 0; n < features; n += kLanes) {
      store(out[row] + n, function(read(x, n), read(y, n), read(z, n)));
    }
  }
}

// `other` is the step that ran before this one. A sequence that has no row there begins with x.
void carry(const Instruction& i, const Step& step, const Step& other) {
  const auto same = [](Floats x, Floats, Floats) { return x; };
  const Index going_on = least(other.rows, step.rows);
  const Rows x = step(i.x);
  const Rows y = other(i.y);
  map(same, i.features, 0, going_on, step(i.out), y, y, y);
  map(same, i.features, going_on, step.rows, step(i.out), x, x, x);
}

// Takes a panel of the matrix at a time, so that it stays in the first-level cache for all rows.
void multiply(const Instruction& i, const Step& step) {
  constexpr Index kPanel = 64;
  const Rows x = step(i.x);
  const Rows out = step(i.out);
  const Index stride = whole_lines(i.features);
  const float* const matrix = step(i.y).first;
  const float* const bias = i.z.memory == kAbsent ? nullptr : step(i.z).first;
  const Rows onto = i.w.memory == kAbsent ? Rows{} : step(i.w);
  for (Index first = 0; first < i.features; first += kPanel) {
    product(
        {x.first, x.pitch, 1, matrix + first, stride, i.depth}, step.rows,
        least(i.features - first, kPanel),
        [=](Index, Index n) { return bias ? load(bias + first + n) : Floats{}; },
        [=](Index m, Index n, Floats c) {
          store(out[m] + first + n, onto.first ? c + load(onto[m] + first + n) : c);
        });
  }
}

template <class Term>
FASTRL_INLINE float mean_of(Index features, const Term& term) {
  Floats total{};
  for (Index n = 0; n < features; n += kLanes) total += first_lanes(term(n), features - n);
  return sum(total) / static_cast<float>(features);
}

void normalize(const Instruction& i, const Step& step) {
  const Index size = i.features;
  for (Index row = 0; row < step.rows; ++row) {
    float* const out = step(i.out)[row];
    const float* const x = step(i.x)[row];
    const float mean = i.b != 0 ? mean_of(size, [=](Index n) { return load(x + n); }) : 0;
    const auto centred = [=](Index n) { return load(x + n) - mean; };
    if (i.opcode == Opcode::kNormalize) {
      const float variance = mean_of(size, [=](Index n) { return centred(n) * centred(n); });
      const float scale = 1.F / sqrt(variance + i.a);
      for (Index n = 0; n < size; n += kLanes) store(out + n, centred(n) * scale);
      out[size] = scale;
    } else {
      const float* const y = step(i.y)[row];
      const float along = mean_of(size, [=](Index n) { return load(x + n) * load(y + n); });
      for (Index n = 0; n < size; n += kLanes) {
        store(out + n, (centred(n) - along * load(y + n)) * y[size]);
      }
    }
  }
}

template <class T>
FASTRL_INLINE void copy(const T* from, Index features, float* to) {
  if constexpr (std::is_same_v<T, float>) {
    for_lanes<float>(features, [=]<class V>(Index n, V) { store(to + n, load<V>(from + n)); });
  } else {
    for (Index n = 0; n < features; ++n) to[n] = static_cast<float>(from[n]);
  }
}

void input(const Instruction& i, const Step& step, const Index* rows) {
  const Frame& frame = step.frame;
  const Table& table = frame.inputs[i.which];
  const Rows out = step(i.out);
  const auto sample = [&](Index row) {
    const Index position = frame.position + rows[step.first + row];
    return frame.order && !table.in_order ? frame.order[position] : position;
  };
  const auto take = [&](const auto* numbers, Index first, Index features) {
    for (Index row = 0; row < step.rows; ++row) {
      copy(numbers + sample(row) * features, features, out[row] + first);
    }
  };
  if (table.kind != Table::kParts) {
    return with_numbers(table, [&](const auto* numbers) { take(numbers, 0, i.features); });
  }
  const auto* part = static_cast<const TablePart*>(table.data);
  for (Index f = 0; f < i.features; f += part++->features) {
    if (part->divisor == 0) {
      take(static_cast<const float*>(part->data), f, part->features);
      continue;
    }
    take(static_cast<const uint8_t*>(part->data), f, part->features);
    for (Index row = 0; row < step.rows; ++row) {
      for (Index k = f; k < f + part->features; ++k) out[row][k] /= part->divisor;
    }
  }
}

// In a loop, a row's values are flat vectors as shared ones are, so the kernels of shared code can
// run on each row in turn.
void as_shared_code(Instruction i, const Step& step) {
  const Rows out = step(i.out);
  const Rows x = step(i.x);
  i.out = {0, i.out.step, 0};
  i.x = {1, i.x.step, 0};
  Frame frame = step.frame;
  for (Index row = 0; row < step.rows; ++row) {
    float* const memory[] = {out[row], x[row]};
    frame.memory = memory;
    kInstructions.run_shared(&i, 1, frame);
  }
}

void run_step(const Instruction& i, const Step& step, const Step& before, const Index* rows) {
  switch (i.opcode) {
    case Opcode::kMap:
      return with_operation(i, [&](const auto& function) {
        map(function, i.features, 0, step.rows, step(i.out), step(i.x), step(i.y), step(i.z));
      });
    case Opcode::kCopy:
      for (Index row = 0; row < step.rows; ++row)
        copy(step(i.x)[row], i.features, step(i.out)[row]);
      return;
    case Opcode::kCarry:
      return carry(i, step, before);
    case Opcode::kProduct:
      return multiply(i, step);
    case Opcode::kNormalize:
    case Opcode::kNormalizeSlope:
      return normalize(i, step);
    case Opcode::kInput:
      if (i.a == 0 || before.rows == 0) input(i, step, rows);
      return;
    default:
      return as_shared_code(i, step);
  }
}

void run(const Instruction* loop, const Frame& frame, const Records& steps) {
  Index first_before = 0;
  Index rows_before = 0;
  for (Index k = 0; k < steps.count; ++k) {
    const Index t = loop->a != 0 ? steps.count - 1 - k : k;
    const Step step{frame, loop->depth, steps.starts[t], steps.starts[t + 1] - steps.starts[t]};
    const Step before{frame, loop->depth, first_before, rows_before};
    for (Index n = 1; n <= loop->features; ++n) run_step(loop[n], step, before, steps.rows);
    first_before = step.first;
    rows_before = step.rows;
  }
}

// Transposes a square of a vector's width, whose lines are from(k) and to(k). Past an edge, a side
// repeats its last line, so that one is written last.
template <class From, class To>
FASTRL_INLINE void turn(const From& from, const To& to) {
  Floats square[kLanes];
#pragma GCC unroll 16
  for (int k = 0; k < kLanes; ++k) square[k] = load(from(k));
  transpose(square);
#pragma GCC unroll 16
  for (int k = kLanes - 1; k >= 0; --k) store(to(k), square[k]);
}

void convert(const Instruction& i, const Frame& frame) {
  const bool to_records = i.opcode == Opcode::kToRecords;
  float* const block = address(frame, to_records ? i.x : i.out);
  float* const records = address(frame, to_records ? i.out : i.x);
  const Index features = i.features;
  for (Index row = 0; row < frame.rows; row += kLanes) {
    float* own[kLanes];
    for (Index k = 0; k < kLanes; ++k) {
      own[k] = records + frame.records[least(row + k, frame.rows - 1)] * frame.record_size;
    }
    for (Index first = 0; first < features; first += kLanes) {
      const auto line = [=](Index k) {
        return block + least(first + k, features - 1) * kBlockRows + row;
      };
      const auto record = [&](Index k) { return own[k] + first; };
      to_records ? turn(line, record) : turn(record, line);
    }
  }
}

}  // namespace

constinit const LoopKernels kLoops{run, convert};

}  // namespace fastrl::FASTRL_LEVEL
