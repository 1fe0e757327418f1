// Contiguous numbers whose type is known only at run time.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "core/index.h"

namespace fastrl {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat32,
  kFloat64,
  kOther
};

struct Numbers {
  const void* data;
  DType dtype;

  // Calls use(pointer), with the pointer of the numbers' own type.
  template <class Use>
  auto visit(const Use& use) const {
    switch (dtype) {
      case DType::kBool:
      case DType::kUInt8:
        return use(static_cast<const uint8_t*>(data));
      case DType::kInt8:
        return use(static_cast<const int8_t*>(data));
      case DType::kInt16:
        return use(static_cast<const int16_t*>(data));
      case DType::kInt32:
        return use(static_cast<const int32_t*>(data));
      case DType::kInt64:
        return use(static_cast<const int64_t*>(data));
      case DType::kFloat32:
        return use(static_cast<const float*>(data));
      case DType::kFloat64:
        return use(static_cast<const double*>(data));
      case DType::kOther:
        break;
    }
    throw std::invalid_argument("unsupported dtype");
  }
};

}  // namespace fastrl
