// The extension module fastrl._core, which fastrl/_core.pyi documents.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/topics.h"
#include "bindings/torch.h"
#include "core/dispatch.h"
#include "core/threads.h"
#include "machine/not_finite.h"

PYBIND11_MODULE(_core, module) {
  using namespace fastrl;
  load_torch();
  py::register_local_exception_translator([](std::exception_ptr error) {  // NOLINT(*-value-param)
    try {
      if (error) std::rethrow_exception(error);
    } catch (const NotFinite& not_finite) {
      py::set_error(PyExc_FloatingPointError, not_finite.what());
    }
  });

  module.attr("compiler") = FASTRL_COMPILER;
  module.def("simd_levels", simd_levels);
  module.def("simd_level", simd_level);
  module.def("set_simd_level", set_simd_level);
  module.def("threads_available", threads_available);

  bind_scans(module);
  bind_cg(module);
  bind_ring(module);
  bind_replay(module);
  bind_statistics(module);
  bind_encoder(module);
  bind_acting(module);
  bind_machine(module);
  bind_descent(module);
  bind_stretch(module);
  bind_learner(module);
  bind_envs(module);
  bind_python_envs(module);
  bind_cuda(module);
  bind_watch(module);
}
