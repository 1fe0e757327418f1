#pragma once

#include <cstddef>

namespace fastrl {

using Index = std::ptrdiff_t;

}  // namespace fastrl
