// A program with the tensors that it reads and writes, and a machine that runs it.
#pragma once

#include <vector>

#include "bindings/borrowed.h"
#include "bindings/order.h"
#include "machine/machine.h"

namespace fastrl {

struct BoundProgram {
  Program program;
  Borrowed tensors;
};

// A machine for a BoundProgram. It works on the memory that the tensors had when it was made.
struct BoundMachine {
  explicit BoundMachine(const py::object& bound);

  py::object kept;
  const Program& program;
  Borrowed::View tensors;
  Machine machine;
};

struct Rows : Order {
  std::vector<Table> inputs;
  std::vector<std::vector<TablePart>> parts;  // the parts of those inputs that have any
};

// An input that is wrapped in a tuple has a row for each position of the order, and not for each
// sample. An input that is no array has an attribute `parts`, whose arrays it must keep alive.
Rows view_rows(const Program& program, const py::tuple& tables, Index samples, py::handle order);
Table view_input(py::handle table, Index size);
std::vector<Table> view_outputs(const Program& program, const py::tuple& tables, Index rows);

// Each report's mean, or None where it was never taken.
py::list report_means(const Machine& machine);

}  // namespace fastrl
