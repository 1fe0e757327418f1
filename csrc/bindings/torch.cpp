#include "bindings/torch.h"

namespace fastrl {
namespace {

// The memory layout of DLPack's table of exchange functions, up to the last that we call. It
// describes a tensor in 60 ns, where asking for its attributes one by one takes 400.
struct ExchangeTable {
  uint32_t major_version, minor_version;
  const ExchangeTable* older;
  void* allocate;
  void* to_managed;
  int (*adopt)(OwnedTensor* tensor, void** out);
  int (*describe)(void* tensor, TensorLayout* out);
};

Torch loaded;

py::object interned(const char* text) {
  return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(text));
}

}  // namespace

void load_torch() {
  const py::module_ module = py::module_::import("torch");
  const py::object tensor = module.attr("Tensor");
  const py::object capsule = py::getattr(tensor, "__dlpack_c_exchange_api__", py::none());
  const char* name = "dlpack_exchange_api";
  const ExchangeTable* table = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), name) != 0) {
    table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), name));
  }
  while (table != nullptr && table->major_version != 1) table = table->older;
  if (table == nullptr || table->describe == nullptr) {
    throw py::import_error("fastrl needs torch 2.10 or later, for DLPack's C exchange interface");
  }
  const auto keep = [](py::object object) { return object.release(); };
  loaded = {
      .tensor_type = keep(tensor),
      .parameter_type = keep(module.attr("nn").attr("Parameter")),
      .is_neg = keep(tensor.attr("is_neg")),
      .requires_grad = keep(interned("requires_grad")),
      .empty = keep(module.attr("empty")),
      .cpu = keep(module.attr("device")("cpu")),
      .increment_version = keep(module.attr("autograd").attr("graph").attr("increment_version")),
      .get_num_threads = keep(module.attr("get_num_threads")),
      .grad_enabled = keep(module.attr("is_grad_enabled")),
      .module = keep(module),
      .empty_keywords = keep(py::make_tuple(interned("dtype"), interned("device"))),
      .describe = table->describe,
      .adopt = table->adopt};
}

const Torch& torch() { return loaded; }

}  // namespace fastrl
