// Each of these functions adds one topic to the module. fastrl/_core.pyi documents what they bind.
#pragma once

#include <pybind11/pybind11.h>

namespace fastrl {

void bind_scans(pybind11::module_& module);
void bind_cg(pybind11::module_& module);
void bind_ring(pybind11::module_& module);
void bind_replay(pybind11::module_& module);
void bind_statistics(pybind11::module_& module);
void bind_encoder(pybind11::module_& module);
void bind_acting(pybind11::module_& module);
void bind_machine(pybind11::module_& module);
void bind_descent(pybind11::module_& module);
void bind_stretch(pybind11::module_& module);
void bind_learner(pybind11::module_& module);
void bind_envs(pybind11::module_& module);
void bind_python_envs(pybind11::module_& module);
void bind_cuda(pybind11::module_& module);
void bind_watch(pybind11::module_& module);

}  // namespace fastrl
