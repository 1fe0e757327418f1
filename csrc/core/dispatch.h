// Picks, at run time, which build of the kernels in cpu/ serves this process.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace fastrl {

const Kernels& kernels();

// The levels that this build holds and this processor can run, narrowest first.
std::vector<std::string> simd_levels();
std::string simd_level();

// "auto" is the widest level, except that Zen 4 gets AVX2. Throws for a level that can't run here.
void set_simd_level(const std::string& name);

}  // namespace fastrl
