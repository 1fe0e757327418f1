// Notices changes to Python objects. The native engine asks before every call whether a hook was
// added or a layer swapped; looking through a few hundred entries in Python would take longer than
// acting does.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "bindings/topics.h"

namespace fastrl {
namespace {

namespace py = pybind11;

class Watch {
 public:
  Watch(const std::vector<py::dict>& dicts,
        const std::vector<std::pair<py::object, py::str>>& attributes, py::str ignored_key)
      : ignored_key_(std::move(ignored_key)) {
    for (const py::dict& dict : dicts) {
      Contents& contents = contents_.emplace_back(Contents{dict, {}});
      for (const auto item : dict) {
        contents.values.push_back(py::reinterpret_borrow<py::object>(item.second));
      }
    }
    for (const auto& [owner, name] : attributes) {
      attributes_.push_back({owner, name, owner.attr(name)});
    }
  }

  [[nodiscard]] bool changed() const {
    return !std::ranges::all_of(contents_, [&](const Contents& c) { return same(c); }) ||
           !std::ranges::all_of(attributes_, [](const Attribute& a) { return same(a); });
  }

  // An agent holds its watch, which holds the agent: the garbage collector must see that cycle.
  int traverse(visitproc visit, void* arg) const {
    int result = 0;
    const auto see = [&](py::handle held) {
      result = result != 0 ? result : visit(held.ptr(), arg);
    };
    for (const Contents& contents : contents_) {
      see(contents.dict);
      std::ranges::for_each(contents.values, see);
    }
    for (const Attribute& attribute : attributes_) {
      see(attribute.owner);
      see(attribute.value);
    }
    return result;
  }

 private:
  struct Contents {
    py::dict dict;
    std::vector<py::object> values;
    mutable uint64_t version = 0;  // when they were last found the same
  };
  struct Attribute {
    py::object owner, name, value;
  };

  [[nodiscard]] bool same(const Contents& contents) const {
#if PY_VERSION_HEX < 0x030C0000  // later versions of Python don't number a dict's changes
    const uint64_t version = reinterpret_cast<PyDictObject*>(contents.dict.ptr())->ma_version_tag;
    if (version != contents.version && !same_values(contents)) return false;
    contents.version = version;
    return true;
#else
    return same_values(contents);
#endif
  }

  [[nodiscard]] bool same_values(const Contents& contents) const {
    if (PyDict_GET_SIZE(contents.dict.ptr()) != std::ssize(contents.values)) return false;
    Py_ssize_t position = 0;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (const py::object& before : contents.values) {
      if (PyDict_Next(contents.dict.ptr(), &position, &key, &value) == 0) return false;
      if (value != before.ptr() && !ignored_key_.equal(py::handle(key))) return false;
    }
    return true;
  }

  static bool same(const Attribute& attribute) {
    const py::object now = py::getattr(attribute.owner, attribute.name);
    return now.is(attribute.value) || now.equal(attribute.value);
  }

  py::object ignored_key_;
  std::vector<Contents> contents_;
  std::vector<Attribute> attributes_;
};

void take_part_in_collection(PyHeapTypeObject* type) {
  type->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  type->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!py::detail::is_holder_constructed(self)) return 0;
    return py::handle(self).cast<const Watch&>().traverse(visit, arg);
  };
}

}  // namespace

void bind_watch(py::module_& module) {
  py::class_<Watch>(module, "Watch", py::custom_type_setup(take_part_in_collection))
      .def(py::init<const std::vector<py::dict>&,
                    const std::vector<std::pair<py::object, py::str>>&, py::str>())
      .def("changed", &Watch::changed);
}

}  // namespace fastrl
