// Gymnasium's classic control tasks, rewritten in C++ behind the interface of fastrl_env.h.
#pragma once

#include <string_view>

#include "fastrl_env.h"

namespace fastrl {

// Returns the task whose class in gymnasium has this name, or null if there is none.
const FastrlEnv* classic_env(std::string_view name);

}  // namespace fastrl
