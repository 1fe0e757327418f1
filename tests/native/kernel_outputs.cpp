// Prints what every kernel gives on seeded inputs, a line a call. Builds for other processors run
// it under an emulator, where Python and torch are out of reach; .ci/check-simd compares them.
#include <cstdio>
#include <utility>
#include <vector>

#include "core/dispatch.h"
#include "core/random.h"
#include "engine/cg_solver.h"

namespace fastrl {
namespace {

Random generator{0};

template <class T = float>
std::vector<T> numbers(Index size, double low = -1, double high = 1) {
  std::vector<T> values(size);
  for (T& x : values) x = static_cast<T>(low + (high - low) * generator.uniform());
  return values;
}

std::vector<float> block(Index features, double low = -1, double high = 1) {
  return numbers(features * kBlockRows, low, high);
}

// Of every `stride` values, the first `count` are results.
template <class T>
void show(const char* name, const std::vector<T>& values, Index count = 1, Index stride = 1) {
  std::fputs(name, stdout);
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (i % stride < count) std::printf(" %.9g", static_cast<double>(values[i]));
  }
  std::puts("");
}

template <class T>
void scans(void (*run)(const Scan<T>&), Index steps, Index columns) {
  const Index size = steps * columns;
  const auto x = numbers<T>(4 * size);
  const auto discount = numbers<T>(size, 0.5, 1);
  const auto flags = numbers<uint8_t>(2 * size, 0, 1.1);
  for (int kind = 0; kind <= static_cast<int>(ScanKind::kNStep); ++kind) {
    std::vector<T> out(2 * size);
    run({static_cast<ScanKind>(kind), steps, columns, columns, x.data(), &x[size], &x[2 * size],
         &x[3 * size - columns], &x[3 * size], discount.data(), flags.data(), &flags[size], 0, 0.75,
         1, 1, 5, out.data(), &out[size]});
    show("scan", out);
  }
}

template <class T>
void solves(Index systems, Index n) {
  auto a = numbers<T>(systems * n * n);
  for (Index at = 0; at < systems * n * n; at += n * n) {
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) a[at + i * n + j] = a[at + j * n + i];
      a[at + i * n + i] += static_cast<T>(n + 1);
    }
  }
  const auto b = numbers<T>(systems * n);
  std::vector<T> x(systems * n);
  std::vector<T> residual(systems);
  std::vector<T> scratch(3 * n);
  std::vector<int64_t> steps(systems);
  std::vector<int8_t> status(systems);
  cg_kernels<T>().solve({{n, 2, 0, 0.5},
                         systems,
                         n <= kCgAcrossLimit,
                         a.data(),
                         n * n,
                         b.data(),
                         nullptr,
                         nullptr,
                         x.data(),
                         residual.data(),
                         steps.data(),
                         status.data(),
                         scratch.data()});
  show("cg", x);
  show("cg_status", status);
}

void dense(Index inputs, Index outputs, Index rows, Activation activation) {
  const DenseKernels& kernel = *kernels().dense;
  auto weights = numbers((inputs + 1) * outputs, -0.3, 0.3);
  const Dense layer{weights.data(), &weights[inputs * outputs], inputs, outputs, activation};
  const auto x = block(inputs);
  auto y = block(outputs);
  auto dx = block(inputs);
  auto dy = block(outputs);
  kernel.forward(layer, x.data(), y.data(), rows);
  show("forward", y, rows, kBlockRows);
  const Index width = whole_lines(outputs);
  const auto turned = numbers((inputs + 1) * width, -0.3, 0.3);
  std::vector<float> narrow(3 * width);
  kernel.forward_narrow({turned.data(), &turned[inputs * width], inputs, outputs, activation},
                        x.data(), inputs, narrow.data(), 3);
  show("forward_narrow", narrow, outputs, width);
  kernel.tangent(layer, layer, x.data(), dx.data(), y.data(), dy.data(), rows);
  show("tangent", dy, rows, kBlockRows);
  for (Index i = 0; i < std::ssize(dy); ++i) dy[i] = i % kBlockRows < rows ? dy[i] : 0;
  kernel.input_gradient(layer, dy.data(), activation, x.data(), dx.data(), rows);
  show("input_gradient", dx, rows, kBlockRows);
  std::vector<float> gradient(weights.size());
  kernel.weight_gradient(layer, x.data(), dy.data(), rows, false, gradient.data(),
                         &gradient[inputs * outputs]);
  show("weight_gradient", gradient);
  auto moments = numbers(2 * std::ssize(weights), 0.1, 1);
  kernels().optimizers->step({0.5, 0.1, 0.01, 0.1, 1, 1e-5}, gradient.data(), moments.data(),
                             &moments[weights.size()], weights.data(), std::ssize(weights));
  show("adam", weights);
}

void policy(Family family, Index rows) {
  const DistributionKernels& kernel = *kernels().distributions;
  const int64_t choices[] = {2, 4};
  const Index features = family == Family::kCategorical ? 6 : family == Family::kGaussian ? 4 : 2;
  const Head head{family, 2, choices, true, nullptr, -0.5};
  const auto output = block(features);
  auto now = block(features);
  auto old = block(features);
  auto action = block(2);
  auto scores = block(3);
  auto weights = block(3);
  auto gradient = block(features);
  const auto three = [](auto& x) { return Scores{x.data(), &x[kBlockRows], &x[2 * kBlockRows]}; };
  kernel.parameters(head, output.data(), nullptr, now.data(), rows);
  kernel.parameters(head, gradient.data(), nullptr, old.data(), rows);
  kernel.sample(head, now.data(), block(2, 0, 1).data(), action.data(), rows);
  kernel.score(head, now.data(), action.data(), old.data(), three(scores), rows);
  show("scores", scores, rows, kBlockRows);
  LossTotals totals{};
  const Objective objective{Surrogate::kClipped, 0.2, 0.5, 0.1, 0.5, true, 0.1};
  const auto columns = block(3, -2, 0.5);
  kernels().losses->policy(objective, three(scores), columns.data(), &columns[kBlockRows], rows, 1,
                           three(weights), totals);
  kernels().losses->value(objective, columns.data(), &columns[kBlockRows], &columns[2 * kBlockRows],
                          rows, 1, scores.data(), totals);
  show("losses", std::vector{totals.policy_loss, totals.value_loss, totals.entropy, totals.kl});
  kernel.gradient(head, output.data(), now.data(), action.data(), old.data(),
                  three(std::as_const(weights)), gradient.data(), rows);
  show("gradient", gradient, rows, kBlockRows);
  kernel.fisher(head, output.data(), now.data(), 1, gradient.data(), rows);
  show("fisher", gradient, rows, kBlockRows);
}

void elementwise(Index rows) {
  const auto x = block(3, 1, 3);
  const auto y = block(3, 0, 4);
  auto out = block(3);
  for (int kind = 0; kind <= static_cast<int>(Operation::kFill); ++kind) {
    kernels().elementwise->map(
        {static_cast<Operation>(kind), 1.5, 2, out.data(), x.data(), y.data(), 1, 1, 1, 3}, rows);
    show("map", out, rows, kBlockRows);
  }
  for (const bool normal : {false, true}) {
    kernels().elementwise->noise(rows, normal, 0, kBlockRows, out.data());
    show("noise", out, rows, 3 * kBlockRows);
  }
}

void every_kernel() {
  std::puts(simd_level().c_str());
  for (const Index size : {1, 3, 8, 21, 64}) {
    scans(kernels().scan->float32, 37, size);
    scans(kernels().scan->float64, 37, size);
    solves<float>(11, size + 2);
    solves<double>(11, size + 2);
    elementwise(size);
    for (int kind = 0; kind <= static_cast<int>(Activation::kElu); ++kind) {
      dense(70 - size, size, size, static_cast<Activation>(kind));
    }
    for (const Family family : {Family::kCategorical, Family::kBernoulli, Family::kGaussian}) {
      policy(family, size);
    }
  }
}

}  // namespace
}  // namespace fastrl

int main() { fastrl::every_kernel(); }  // NOLINT(*-exception-escape): that fails the check
