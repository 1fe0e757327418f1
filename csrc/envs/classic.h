// Twins of gymnasium's classic control tasks.
#pragma once

#include <string_view>

#include "fastrl_env.h"

namespace fastrl {

// By the name of gymnasium's class; null for any other.
const FastrlEnv* classic_env(std::string_view name);

}  // namespace fastrl
