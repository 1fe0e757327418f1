#include "core/dispatch.h"

#include <atomic>
#include <stdexcept>

namespace fastrl {

#ifdef __x86_64__
namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
#elif defined(__aarch64__)
namespace neon {
extern const Kernels kKernels;
}
#else
namespace baseline {
extern const Kernels kKernels;
}
#endif

namespace {

struct Level {
  const char* name;
  const Kernels* kernels;
  bool automatic;
};

std::vector<Level> detect() {
#ifdef __x86_64__
  std::vector<Level> found{{"baseline", &baseline::kKernels, true}};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back({"avx2", &avx2::kKernels, true});
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      // Zen 4 runs each such instruction as two of AVX2, and is no faster for it.
      found.push_back({"avx512", &avx512::kKernels, !__builtin_cpu_is("amdfam19h")});
    }
  }
  return found;
#elif defined(__aarch64__)
  return {{"neon", &neon::kKernels, true}};
#else
  return {{"baseline", &baseline::kKernels, true}};
#endif
}

const std::vector<Level>& levels() {
  static const std::vector<Level> found = detect();
  return found;
}

const Level* find_level(const std::string& name) {
  const Level* match = nullptr;
  std::string choices = "auto";
  for (const Level& level : levels()) {
    if (name == level.name || (name == "auto" && level.automatic)) match = &level;
    choices += std::string(", ") + level.name;
  }
  if (match == nullptr) {
    throw std::invalid_argument("SIMD level '" + name + "' can't run here; choose from " + choices);
  }
  return match;
}

std::atomic<const Level*>& chosen() {
  static std::atomic<const Level*> level{find_level("auto")};
  return level;
}

}  // namespace

const Kernels& kernels() { return *chosen().load(std::memory_order_relaxed)->kernels; }

std::vector<std::string> simd_levels() {
  std::vector<std::string> names;
  for (const Level& level : levels()) names.emplace_back(level.name);
  return names;
}

std::string simd_level() { return chosen().load()->name; }

void set_simd_level(const std::string& name) { chosen().store(find_level(name)); }

}  // namespace fastrl
