// A stack of dense layers that runs on one block of rows at a time (see cpu/dense.h).
#pragma once

#include <vector>

#include "core/scratch.h"
#include "cpu/dense.h"

namespace fastrl {

class Block : public Scratch<float> {
 public:
  explicit Block(Index features) : Scratch<float>(features * kBlockRows) {}
};

// 0, 1, ... kBlockRows - 1: the index of a block whose rows are a table's first.
const int64_t* leading_rows();

// Writes a block as consecutive rows of a table.
void scatter(const float* block, Index features, Index rows, float* table);

// Torch's memory for one parameter, and its place in a flat gradient.
struct Parameter {
  float* data;
  Index size, at;
  bool of_policy;  // a shared trunk's parameters are the policy's
};

// Working memory of a backward pass through layers of at most `width` features.
struct BackwardScratch {
  explicit BackwardScratch(Index width) : even(width), odd(width) {}
  Block even, odd;
};

struct Layer {
  Dense dense;
  Index weight_at, bias_at;  // where its gradients lie in a flat vector
};

// Where a backward pass puts its results. A null member isn't computed.
struct Gradients {
  float* parameters;
  bool add;  // to what `parameters` holds
  float* input;
};

// With no layers it is the identity.
struct Mlp {
  std::vector<Layer> layers;

  // The features of a tape, which keeps every layer's output.
  [[nodiscard]] Index tape_features() const;
  [[nodiscard]] Index width() const;
  [[nodiscard]] Index multiply_adds() const;

  // Returns the output, which lies in the tape.
  const float* forward(const float* x, float* tape, Index rows) const;

  // Writes the change of the output as the parameters change by the flat vector v.
  void tangent(const float* x, const float* tape, const float* v, float* dy, Index rows,
               BackwardScratch& scratch) const;

  // From dy, the gradient of the output, which is overwritten.
  void backward(const float* x, const float* tape, float* dy, Index rows, const Gradients& to,
                BackwardScratch& scratch) const;
};

}  // namespace fastrl
