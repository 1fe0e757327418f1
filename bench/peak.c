// Prints this core's float32 FLOP/s, from independent chains of multiply-adds.
#include <stdio.h>
#include <time.h>

#ifdef __AVX512F__
enum { kLanes = 16 };
#elif defined(__AVX__)
enum { kLanes = 8 };
#else
enum { kLanes = 4 };
#endif
enum { kChains = 12, kRounds = 100000000 };
typedef float Vector __attribute__((vector_size(4 * kLanes)));

int main(void) {
  volatile float unknown = 0.5F;
  const Vector factor = (Vector){0} + unknown;
  Vector chains[kChains];
  for (int k = 0; k < kChains; ++k) chains[k] = factor * (float)k;
  const clock_t began = clock();
  for (int round = 0; round < kRounds; ++round) {
    for (int k = 0; k < kChains; ++k) chains[k] = chains[k] * factor + factor;
  }
  for (int k = 0; k < kChains; ++k) {
    for (int lane = 0; lane < kLanes; ++lane) unknown += chains[k][lane];
  }
  printf("%f\n", 2.0 * kLanes * kChains * kRounds * CLOCKS_PER_SEC / (double)(clock() - began));
  return 0;
}
