/* fastrl's C interface for compiled environments.
 *
 * A shared library defines fastrl_env(), which returns a description that lives as long as the
 * library does. One instance holds `count` environments. fastrl calls an instance from one thread
 * at a time, resets each environment when its episode ends, and applies the time limit itself.
 */
#ifndef FASTRL_ENV_H
#define FASTRL_ENV_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stdint.h>

#define FASTRL_ENV_VERSION 1

typedef struct FastrlEnv {
  uint32_t version; /* FASTRL_ENV_VERSION; it stays the first member in every version */

  /* Observations are obs_size floats, with one bound of each kind a float. */
  int64_t obs_size;
  const float* obs_low;
  const float* obs_high;

  /* An action is one int64_t in [0, choices) or, where choices is 0, action_size floats. */
  int64_t choices;
  int64_t action_size;
  const float* action_low;
  const float* action_high;

  int64_t max_episode_steps; /* 0 is no limit */
  int64_t state_bytes;       /* of one environment, its random generator included */

  /* Returns null on failure. */
  void* (*create)(int64_t count);
  void (*destroy)(void* envs);

  /* Begins an episode of one environment, and writes its observation. `seed` is null except when
   * its generator is to start anew, as it is at the first reset. */
  void (*reset)(void* envs, int64_t index, const uint64_t* seed, float* obs);

  /* Steps all environments; each array has a row for each. The flags arrive as zeros. Where an
   * episode ends, `obs` gets its final observation. Returns null, or a message on failure. */
  const char* (*step)(void* envs, const void* actions, float* obs, float* reward,
                      uint8_t* terminated, uint8_t* truncated);

  /* count * state_bytes bytes, with no pointers: they go into checkpoints. */
  void (*get_state)(const void* envs, void* state);
  void (*set_state)(void* envs, const void* state);

  /* May be null. Takes one of env_kwargs before the first reset; returns 0 for an unknown name. */
  int (*configure)(void* envs, const char* name, double value);
} FastrlEnv;

#ifdef __cplusplus
extern "C"
#endif
    __attribute__((visibility("default"))) const FastrlEnv* fastrl_env(void);
/* NOLINTEND(modernize-*) */

#endif
