// Gradient steps on the minibatches of an order. fastrl/engine/torch_engine.py defines them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "bindings/machine.h"

namespace fastrl {

// What a descent does with one report's mean before each step: Steering in engine/routine.py.
struct Steering {
  using Fields = std::tuple<size_t, double, std::array<double, 5>, std::vector<size_t>>;

  // Returns whether the descent stops, and otherwise adapts the rates.
  bool stops(double mean, std::vector<double>& rates) const {
    if (mean > limit) return true;
    const auto [low, high, factor, least, most] = rule;
    for (const size_t place : adapted) {
      double& rate = rates.at(place);
      if (mean > high) {
        rate = std::max(rate / factor, least);
      } else if (mean < low) {
        rate = std::min(rate * factor, most);
      }
    }
    return false;
  }

  size_t report;
  double limit;
  std::array<double, 5> rule;
  std::vector<size_t> adapted;  // places in the rates
};

// Each pass of the order is cut into minibatches, of which a short last one may have a program of
// its own.
class Descent {
 public:
  struct Outcome {
    Index rows = 0, steps = 0;
    bool stopped = false;
  };

  Descent(const py::object& program, const py::object& for_short, const py::tuple& inputs,
          Index samples, const py::object& order, Index batch_size);

  // Takes the steps, and needs no GIL. The sums of all minibatches are then in the reports of
  // `whole`.
  Outcome run(std::vector<double>& rates, uint64_t key, const Steering* steering,
              Interrupt& interrupt);

  struct Part {
    Part(const py::object& program, const py::tuple& inputs, Index samples, py::handle order)
        : bound(program), rows(view_rows(bound.program, inputs, samples, order)) {}
    BoundMachine bound;
    Rows rows;
  };

  Part whole;
  const Index batch_size;

 private:
  py::tuple kept_;
  std::optional<Part> short_;
};

}  // namespace fastrl
