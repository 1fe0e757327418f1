// A convolution's output and its two gradients. All three products are bound by arithmetic, and
// keep a tile in registers as matmul.h does.
#include "cpu/kernels.h"
#include "cpu/matmul.h"
#include "cpu/special.h"

namespace fastrl::FASTRL_LEVEL {
namespace {

alignas(64) constexpr float kPadding[kBlockRows] = {};

FASTRL_INLINE const float* line_of(const float* x, int32_t feature) {
  return feature < 0 ? kPadding : x + feature * kBlockRows;
}

// A single row would leave most lanes idle, so `forward_one_row` lays the positions along them.
// Each sum keeps its order, and thus its bits.
constexpr Index kSide = 64;  // the side of both square panels below

struct Square {
  alignas(64) float patches[kSide * kSide];
  alignas(64) float sums[kSide * kSide];
};

// Computes one row's outputs for the square that begins at this position and channel.
void forward_square(const Convolution& layer, const float* x, float* y, Index p, Index c,
                    Square& square) {
  const Index width = least(kSide, layer.positions - p);
  const Index height = least(kSide, layer.channels - c);
  float* sums = square.sums;
  for (Index k = 0; k < layer.depth; k += kSide) {
    const Index depth = least(kSide, layer.depth - k);
    for (Index n = 0; n < width; ++n) {
      const int32_t* patch = layer.patches + (p + n) * layer.depth + k;
      for (Index i = 0; i < depth; ++i) square.patches[i * kSide + n] = *line_of(x, patch[i]);
    }
    product(
        {layer.weight + c * layer.depth + k, layer.depth, 1, square.patches, kSide, depth}, height,
        width,
        [&](Index m, Index n) {
          return k > 0 ? load(sums + m * kSide + n) : splat(layer.bias ? layer.bias[c + m] : 0.F);
        },
        [&](Index m, Index n, Floats sum) { store(sums + m * kSide + n, sum); });
  }
  with_unit(layer.activation, [&](auto unit) {
    for (Index m = 0; m < height; ++m) {
      float* line = sums + m * kSide;
      float* out = y + ((c + m) * layer.positions + p) * kBlockRows;
      for (Index n = 0; n < width; n += kLanes) store(line + n, unit.output(load(line + n)));
      for (Index n = 0; n < width; ++n) out[n * kBlockRows] = line[n];
    }
  });
}

void forward_one_row(const Convolution& layer, const float* x, float* y) {
  Square square{};
  for (Index p = 0; p < layer.positions; p += kSide) {
    for (Index c = 0; c < layer.channels; c += kSide) forward_square(layer, x, y, p, c, square);
  }
}

// A patch's lines are scattered over few of the cache's sets, so a panel of them is copied
// together.
constexpr Index kRows = kLanes > 8 ? kBlockRows : 2 * kLanes;  // rows, as in a product's tile
constexpr Index kDepth = 4608 / kRows;

// Adds up to kDepth terms, from term k on, to the sums of position p, for `width` rows.
void add_panel(const Convolution& layer, const float* x, float* y, Index p, Index k, Index width) {
  alignas(64) float panel[kDepth * kRows];
  const Index depth = least(kDepth, layer.depth - k);
  const int32_t* patch = layer.patches + p * layer.depth + k;
  for (Index i = 0; i < depth; ++i) {
    const float* from = line_of(x, patch[i]);
#pragma GCC unroll 4
    for (Index n = 0; n < kRows; n += kLanes) {
      if (n < width) store(panel + i * kRows + n, load(from + n));
    }
  }
  float* out = y + p * kBlockRows;
  const Index step = layer.positions * kBlockRows;
  const Activation activation = k + kDepth < layer.depth ? Activation::kNone : layer.activation;
  with_unit(activation, [&, bias = layer.bias](auto unit) {
    product(
        {layer.weight + k, layer.depth, 1, panel, kRows, depth}, layer.channels, width,
        [=](Index m, Index n) {
          return k > 0 ? load(out + m * step + n) : splat(bias ? bias[m] : 0.F);
        },
        [=](Index m, Index n, Floats c) { store(out + m * step + n, unit.output(c)); });
  });
}

void forward(const Convolution& layer, const float* x, float* y, Index rows) {
  // In multiply-adds of a vector, fetching one number of a patch takes about as long as five.
  if (layer.positions >= kLanes && rows * (5 + layer.channels / kLanes) < layer.channels) {
    for (Index row = 0; row < rows; ++row) forward_one_row(layer, x + row, y + row);
    return;
  }
  for (Index p = 0; p < layer.positions; ++p) {
    for (Index k = 0; k < layer.depth; k += kDepth) {
      for (Index row = 0; row < rows; row += kRows) {
        add_panel(layer, x + row, y + row, p, k, least(kRows, rows - row));
      }
    }
  }
}

// A position's channels lie far apart, often in one set of the cache, so they are copied together.
void input_gradient(const Convolution& layer, const float* dy, float* dx, Index rows) {
  constexpr Index kChannels = 64;
  alignas(64) float panel[kChannels * kBlockRows];
  alignas(64) float unused[kBlockRows] = {};
  for (Index f = 0; f < layer.inputs; ++f) {
    for (Index n = 0; n < rows; n += kLanes) store(dx + f * kBlockRows + n, Floats{});
  }
  for (Index p = 0; p < layer.positions; ++p) {
    const int32_t* patch = layer.patches + p * layer.depth;
    for (Index c = 0; c < layer.channels; c += kChannels) {
      const Index depth = least(kChannels, layer.channels - c);
      for (Index m = 0; m < depth; ++m) {
        const float* from = dy + ((c + m) * layer.positions + p) * kBlockRows;
        for (Index n = 0; n < rows; n += kLanes) store(panel + m * kBlockRows + n, load(from + n));
      }
      product(
          {layer.weight + c * layer.depth, 1, layer.depth, panel, kBlockRows, depth}, layer.depth,
          rows, [](Index, Index) { return Floats{}; },
          [&](Index k, Index n, Floats sum) {
            float* to = (patch[k] < 0 ? unused : dx + patch[k] * kBlockRows) + n;
            store(to, load(to) + sum);
          });
    }
  }
}

// The weight's gradient sums over rows, so dy is turned on its side, with some channels along the
// lanes. That costs little, since each number of it then meets a whole patch.
constexpr Index kSlice = 16;  // channels
constexpr int kSliceVectors = kSlice / kLanes;
constexpr int kTileHeight = 12 / kSliceVectors;
constexpr Index kPanelLines = 384;  // pairs of a position and a row, in the first-level cache

struct Panel {
  Index first_channel, channels, first_position, positions, rows;
  alignas(64) float lines[(kPanelLines + kLanes) * kSlice];
};

void fill(Panel& panel, const Convolution& layer, const float* dy) {
  for (Index p = 0; p < panel.positions; ++p) {
    for (Index c = 0; c < kSlice; c += kLanes) {
      for (Index row = 0; row < panel.rows; row += kLanes) {
        Floats square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          const Index channel = panel.first_channel + least(c + i, panel.channels - 1);
          square[i] =
              load(dy + (channel * layer.positions + panel.first_position + p) * kBlockRows + row);
        }
        transpose(square);
        float* to = panel.lines + (p * panel.rows + row) * kSlice + c;
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) store(to + i * kSlice, square[i]);
      }
    }
  }
}

void add_tile(const Panel& panel, const Convolution& layer, const float* x, Index first,
              float* to) {
  Floats sums[kTileHeight][kSliceVectors] = {};
  const float* dy = panel.lines;
  for (Index p = 0; p < panel.positions; ++p) {
    const int32_t* patch = layer.patches + (panel.first_position + p) * layer.depth;
    const float* lines[kTileHeight];
#pragma GCC unroll 12
    for (int i = 0; i < kTileHeight; ++i) {
      lines[i] = line_of(x, patch[least(first + i, layer.depth - 1)]);
    }
#pragma GCC unroll 2
    for (Index row = 0; row < panel.rows; ++row, dy += kSlice) {
      Floats slice[kSliceVectors];
#pragma GCC unroll 4
      for (int j = 0; j < kSliceVectors; ++j) slice[j] = load(dy + j * kLanes);
#pragma GCC unroll 12
      for (int i = 0; i < kTileHeight; ++i) {
        const Floats factor = splat(lines[i][row]);
#pragma GCC unroll 4
        for (int j = 0; j < kSliceVectors; ++j) sums[i][j] += factor * slice[j];
      }
    }
  }
  alignas(64) float tile[kTileHeight * kSlice];
#pragma GCC unroll 12
  for (int i = 0; i < kTileHeight * kSliceVectors; ++i) {
    store(tile + i * kLanes, sums[i / kSliceVectors][i % kSliceVectors]);
  }
  const Index height = least(kTileHeight, layer.depth - first);
  for (Index c = 0; c < panel.channels; ++c) {
    float* weights = to + (panel.first_channel + c) * layer.depth + first;
    for (Index i = 0; i < height; ++i) weights[i] += tile[i * kSlice + c];
  }
}

void weight_gradient(const Convolution& layer, const float* dy, const float* x, Index rows,
                     bool add, float* to) {
  if (!add) __builtin_memset(to, 0, layer.channels * layer.depth * sizeof(float));
  Panel panel;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  panel.rows = rows;
  for (Index p = 0; p < layer.positions; p += kPanelLines / rows) {
    panel.first_position = p;
    panel.positions = least(kPanelLines / rows, layer.positions - p);
    for (Index c = 0; c < layer.channels; c += kSlice) {
      panel.first_channel = c;
      panel.channels = least(kSlice, layer.channels - c);
      fill(panel, layer, dy);
      for (Index k = 0; k < layer.depth; k += kTileHeight) add_tile(panel, layer, x, k, to);
    }
  }
}

}  // namespace

constinit const ConvolutionKernels kConvolution{forward, input_gradient, weight_gradient};

}  // namespace fastrl::FASTRL_LEVEL
