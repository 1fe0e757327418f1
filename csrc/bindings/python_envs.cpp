// Stepping plain gymnasium environments. An ordinary step is written to the rollout here, to save
// Python's overhead; any other goes to fastrl/collect/steppers.py.
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/env_values.h"
#include "bindings/released.h"
#include "bindings/stepwise.h"
#include "bindings/topics.h"

namespace fastrl {
namespace {

// Steps environments in turn through a rollout's tables. fastrl/_core.pyi describes the arguments.
class ListStepper {
 public:
  ListStepper(const py::list& envs, const py::object& obs_form, const py::tuple& obs,
              const py::object& reward, py::object action_form, py::tuple action_examples,
              bool reads_masks, py::object write_step)
      : kept_(py::make_tuple(obs_form, obs, reward)),
        envs_(envs),
        action_examples_(std::move(action_examples)),
        action_form_(std::move(action_form)),
        write_step_(std::move(write_step)),
        count_(static_cast<Index>(envs_.size())),
        steps_(Array(reward, "reward").size() / std::max<Index>(count_, 1)),
        reward_(Array(reward, "reward").write<float>(steps_ * count_)),
        reads_masks_(reads_masks) {
    if (!obs_form.is_none()) obs_.emplace(obs_form, obs, (steps_ + 1) * count_);
  }

  void write_masks(const py::object& form, const py::object& table, std::vector<Index> choices,
                   py::tuple methods, bool observed, py::object on_first) {
    require(methods.empty() || methods.size() == envs_.size(), "each environment needs a method");
    masks_.emplace(form, table, (steps_ + 1) * count_, std::move(choices));
    kept_ = py::make_tuple(kept_, form, table);
    mask_methods_ = std::move(methods);
    mask_is_observed_ = observed;
    on_first_mask_ = std::move(on_first);
  }

  void step(Index t, const py::array& actions) {
    require(t >= 0 && t < steps_, "no such step");
    reached = t;
    advance(ActionRows(actions, count_, action_form_, action_examples_), 0);
  }

  // `actions` is where the actor writes what the environments get.
  void run(Stepwise& actor, const py::array& actions) {
    require(actor.steps == steps_ && actor.step_size > 0, "the actor doesn't fit");
    const ActionRows rows(actions, steps_ * count_, action_form_, action_examples_);
    Interrupt never;
    for (reached = 0; reached < steps_; ++reached) {
      actor.require_weights_in_place();
      run_sized(actor.step_size, [&](int) { actor.act(reached, never); });
      advance(rows, reached * count_);
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    }
  }

  Index reached = 0;  // the step under way

 private:
  void advance(const ActionRows& actions, Index first) {
    static PyObject* const kStep = PyUnicode_InternFromString("step");
    for (Index i = 0; i < count_; ++i) {
      const py::object result = owned(PyObject_CallMethodOneArg(PyTuple_GET_ITEM(envs_.ptr(), i),
                                                                kStep, actions[first + i].ptr()));
      if (!write_ordinary(result.ptr(), i)) write_step_(reached, i, result);
    }
  }

  // Writes a step's result. False unless the episode goes on, and nothing needs converting.
  bool write_ordinary(PyObject* result, Index env) {
    if (!obs_ || !PyTuple_CheckExact(result) || PyTuple_GET_SIZE(result) != 5) return false;
    const auto item = [result](int k) { return PyTuple_GET_ITEM(result, k); };
    const std::optional<double> reward = number_in(item(1));
    const Index row = reached * count_ + env;
    if (!reward || !is_false(item(2)) || !is_false(item(3)) || !PyDict_CheckExact(item(4)) ||
        !obs_->write(item(0), row + count_) ||
        (reads_masks_ && !write_mask(item(0), item(4), env, row + count_))) {
      return false;
    }
    reward_[row] = static_cast<float>(*reward);
    return true;
  }

  // Looks for a mask in the info, the environment's method and the observation, in the order of
  // fastrl/envs/masks.py. False leaves the step to Python.
  bool write_mask(PyObject* obs, PyObject* info, Index env, Index row) {
    static PyObject* const kMask = PyUnicode_InternFromString("action_mask");
    auto mask = py::reinterpret_borrow<py::object>(PyDict_GetItem(info, kMask));
    if (!masks_) return !mask;
    if (!mask && !mask_methods_.empty()) {
      mask = py::reinterpret_steal<py::object>(PyObject_CallNoArgs(mask_methods_[env].ptr()));
      if (!mask) {
        if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
        PyErr_Clear();
        return false;
      }
    } else if (!mask && mask_is_observed_) {
      mask = py::handle(obs)[kMask];
    }
    if (!mask) return true;
    if (!masks_->write(mask.ptr(), row)) return false;
    if (on_first_mask_) std::exchange(on_first_mask_, py::object())();
    return true;
  }

  py::tuple kept_, envs_, action_examples_, mask_methods_;
  py::object action_form_, write_step_, on_first_mask_;
  Index count_, steps_;
  float* reward_;
  bool reads_masks_, mask_is_observed_ = false;
  std::optional<ObservationWriter> obs_;
  std::optional<MaskWriter> masks_;
};

}  // namespace

void bind_python_envs(py::module_& module) {
  using O = const py::object&;
  py::class_<ListStepper>(module, "ListStepper")
      .def(py::init<const py::list&, O, const py::tuple&, O, py::object, py::tuple, bool,
                    py::object>())
      .def_readonly("reached", &ListStepper::reached)
      .def("write_masks", &ListStepper::write_masks)
      .def("step", &ListStepper::step)
      .def("run", &ListStepper::run);
}

}  // namespace fastrl
