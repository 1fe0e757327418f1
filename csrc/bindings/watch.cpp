// Notices changes to Python objects. The native engine asks before every call whether anything that
// a recording read has changed; looking through a few hundred entries in Python would take longer
// than acting does.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "bindings/topics.h"

namespace fastrl {
namespace {

namespace py = pybind11;

// Numbers that are equal count as the same; anything else must be the very object.
bool same_object(PyObject* now, const py::object& before) {
  if (now == before.ptr()) return true;
  return now != nullptr && before && Py_TYPE(now) == Py_TYPE(before.ptr()) &&
         (PyFloat_CheckExact(now) || PyLong_CheckExact(now)) && before.equal(py::handle(now));
}

class Watch {
 public:
  // `owner` is a dict or a class. Without `keys`, all of its entries are watched, and their number.
  void entries(const py::object& owner, const std::optional<std::vector<py::object>>& keys) {
    const py::handle dict = PyType_Check(owner.ptr())
                                ? reinterpret_cast<PyTypeObject*>(owner.ptr())->tp_dict
                                : owner.ptr();
    if (!dict || !PyDict_Check(dict.ptr())) throw py::type_error("only a dict has entries");
    Entries added{py::reinterpret_borrow<py::dict>(dict), {}, keys ? -1 : PyDict_Size(dict.ptr())};
    for (const py::object& key :
         keys ? *keys : py::list(added.dict).cast<std::vector<py::object>>()) {
      added.items.emplace_back(
          key, py::reinterpret_borrow<py::object>(PyDict_GetItem(dict.ptr(), key.ptr())));
    }
    add(added);
  }

  void items(const py::list& list) { lists_.emplace_back(list, py::tuple(list)); }

  void attribute(const py::object& owner, const py::str& name) {
    const py::object getter = py::getattr(py::type::handle_of(owner), name, py::none());
    const bool direct = Py_IS_TYPE(getter.ptr(), &PyGetSetDescr_Type);
    add(Attribute{owner, name, py::getattr(owner, name, py::none()),
                  direct ? getter : py::object()});
  }

  // Watches all that `other` does, against the values that `other` first saw.
  void include(const Watch& other) {
    for (const Entries& entries : other.dicts_) add(entries);
    for (const Attribute& attribute : other.attributes_) add(attribute);
    lists_.insert(lists_.end(), other.lists_.begin(), other.lists_.end());
  }

  [[nodiscard]] bool changed() const {
    return !std::ranges::all_of(dicts_, [](const Entries& e) { return same(e); }) ||
           !std::ranges::all_of(lists_, same_list) ||
           !std::ranges::all_of(attributes_, same_attribute);
  }

  // An agent holds its watch, which holds the agent: the garbage collector must see that cycle.
  int traverse(visitproc visit, void* arg) const {
    int result = 0;
    const auto see = [&](py::handle held) {
      result = result != 0 || !held ? result : visit(held.ptr(), arg);
    };
    for (const Entries& watched : dicts_) {
      see(watched.dict);
      for (const auto& [key, value] : watched.items) {
        see(key);
        see(value);
      }
    }
    for (const Attribute& attribute : attributes_) {
      see(attribute.owner);
      see(attribute.value);
    }
    for (const auto& [list, before] : lists_) {
      see(list);
      see(before);
    }
    return result;
  }

 private:
  struct Entries {
    py::dict dict;
    std::vector<std::pair<py::object, py::object>> items;  // a null value is a missing key
    Py_ssize_t size;                                       // -1 where it isn't watched
    // The dict's version when the items last matched.
    mutable uint64_t version = 0;
  };
  struct Attribute {
    py::object owner, name, value;
    // The attribute's descriptor in a compiled class, or null. Calling it is twice as fast as a
    // search by name.
    py::object getter;
  };

  // What is watched twice from the same value is looked at once.
  void add(const Entries& added) {
    const auto known =
        std::ranges::find_if(dicts_, [&](const Entries& e) { return e.dict.is(added.dict); });
    if (known == dicts_.end()) return dicts_.push_back(added);
    known->version = 0;
    if (added.size >= 0 && known->size >= 0 && added.size != known->size)
      return dicts_.push_back(added);
    known->size = std::max(known->size, added.size);
    for (const auto& item : added.items) {
      const auto same = [&](const auto& x) {
        return x.first.is(item.first) && x.second.is(item.second);
      };
      if (std::ranges::none_of(known->items, same)) known->items.push_back(item);
    }
  }

  void add(const Attribute& added) {
    const auto same = [&](const Attribute& a) {
      return a.owner.is(added.owner) && a.name.is(added.name) && a.value.is(added.value);
    };
    if (std::ranges::none_of(attributes_, same)) attributes_.push_back(added);
  }

  static bool same(const Entries& watched) {
#if PY_VERSION_HEX < 0x030C0000  // later versions of Python don't number a dict's changes
    const uint64_t version = reinterpret_cast<PyDictObject*>(watched.dict.ptr())->ma_version_tag;
    if (version != watched.version && !same_items(watched)) return false;
    watched.version = version;
    return true;
#else
    return same_items(watched);
#endif
  }

  static bool same_items(const Entries& watched) {
    if (watched.size >= 0 && PyDict_GET_SIZE(watched.dict.ptr()) != watched.size) return false;
    return std::ranges::all_of(watched.items, [&](const auto& item) {
      return same_object(PyDict_GetItem(watched.dict.ptr(), item.first.ptr()), item.second);
    });
  }

  static bool same_attribute(const Attribute& watched) {
    const auto& [owner, name, value, getter] = watched;
    const auto now = py::reinterpret_steal<py::object>(
        getter ? Py_TYPE(getter.ptr())->tp_descr_get(getter.ptr(), owner.ptr(), nullptr)
               : PyObject_GetAttr(owner.ptr(), name.ptr()));
    if (!now) PyErr_Clear();
    return same_object(now ? now.ptr() : Py_None, value);
  }

  static bool same_list(const std::pair<py::list, py::tuple>& watched) {
    const auto items = [](const py::handle& sequence) {
      return std::span(PySequence_Fast_ITEMS(sequence.ptr()), Py_SIZE(sequence.ptr()));
    };
    return std::ranges::equal(items(watched.first), items(watched.second));
  }

  std::vector<std::pair<py::list, py::tuple>> lists_;
  std::vector<Entries> dicts_;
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

// Calls a function out of sight of any trace function. Unlike sys.settrace(None), this doesn't make
// Python 3.12 instrument all of its code again.
py::object untraced(const py::object& function, const py::args& arguments) {
  PyThreadState* const thread = PyThreadState_Get();
  PyThreadState_EnterTracing(thread);  // as for a trace function, which is not traced itself
  PyObject* const result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  PyThreadState_LeaveTracing(thread);
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

void bind_watch(py::module_& module) {
  module.def("untraced", &untraced);
  py::class_<Watch>(module, "Watch", py::custom_type_setup(take_part_in_collection))
      .def(py::init<>())
      .def("entries", &Watch::entries, py::arg("owner"), py::arg("keys") = py::none())
      .def("items", &Watch::items)
      .def("include", &Watch::include)
      .def("attribute", &Watch::attribute)
      .def("changed", &Watch::changed);
}

}  // namespace fastrl
