#include "bindings/descent.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/released.h"
#include "bindings/topics.h"
#include "core/random.h"

namespace fastrl {
namespace {

py::tuple run_descent(Descent& self, std::vector<double> rates, uint64_t key,
                      const std::optional<Steering::Fields>& fields) {
  std::optional<Steering> steering;
  if (fields) {
    const auto& [report, limit, rule, adapted] = *fields;
    steering = Steering{report, limit, rule, adapted};
  }
  const auto [rows, steps, stopped] = run_interruptibly([&](Interrupt& interrupt) {
    return self.run(rates, key, steering ? &*steering : nullptr, interrupt);
  });
  return py::make_tuple(report_means(self.whole.bound.machine), rows, steps, stopped, rates);
}

}  // namespace

Descent::Descent(const py::object& program, const py::object& for_short, const py::tuple& inputs,
                 Index samples, const py::object& order, Index batch_size)
    : whole(program, inputs, samples, order),
      batch_size(batch_size),
      kept_(py::make_tuple(inputs, order)) {
  if (!for_short.is_none()) short_.emplace(for_short, inputs, samples, order);
  const Program& first = whole.bound.program;
  for (const Program* each : {&first, short_ ? &short_->bound.program : &first}) {
    require(batch_size > 0 && each->rates == first.rates && each->stages.size() == 1 &&
                each->outputs.empty() && each->reports == first.reports,
            "the program is not one of descent");
  }
}

Descent::Outcome Descent::run(std::vector<double>& rates, uint64_t key, const Steering* steering,
                              Interrupt& interrupt) {
  if (std::ssize(rates) != whole.bound.program.rates) {
    throw std::invalid_argument("each group needs its rates");
  }
  std::vector<Report>& reports = whole.bound.machine.reports;
  std::ranges::fill(reports, Report{});
  const auto watched = [&] { return steering ? reports.at(steering->report).total : 0.0; };
  const Rows& order = whole.rows;
  Outcome done;
  while (done.rows < order.passes * order.pass_size) {
    const Index size = std::min(batch_size, order.pass_size - done.rows % order.pass_size);
    Part& part = short_ && size < batch_size ? *short_ : whole;
    Machine& machine = part.bound.machine;
    const Stage& stage = part.bound.program.stages[0];
    const Batch batch{part.rows.inputs.data(), nullptr, order.numbers, done.rows, size,
                      subkey(key, done.steps)};
    const double before = watched();
    reports.swap(machine.reports);  // so that both machines add to one sum
    machine.compute(stage, batch, interrupt);
    reports.swap(machine.reports);
    done.rows += size;
    const double mean = (watched() - before) / static_cast<double>(size);
    done.stopped = steering != nullptr && steering->stops(mean, rates);
    if (done.stopped) break;
    machine.apply(stage, rates.data());
    if (++done.steps % 16 == 0 && interrupt.requested()) interrupt.throw_if_requested();
  }
  return done;
}

void bind_descent(py::module_& module) {
  using O = const py::object&;
  py::class_<Descent>(module, "Descent")
      .def(py::init<O, O, const py::tuple&, Index, O, Index>())
      .def("run", run_descent);
}

}  // namespace fastrl
