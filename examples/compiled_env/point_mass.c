/* A compiled environment: push a mass along a line until it rests at the origin.
 *
 *   cc -O2 -shared -fPIC -I"$(fastrl info --include)" point_mass.c -o point_mass.so
 *   fastrl train ppo ./point_mass.so
 */
#include <fastrl_env.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  float position, velocity;
  uint64_t random;
} Point;

typedef struct {
  int64_t count;
  float mass;
  Point points[];
} Points;

static void* create(int64_t count) {
  Points* all = calloc(1, sizeof(Points) + count * sizeof(Point));
  if (all) *all = (Points){.count = count, .mass = 1};
  return all;
}

static int configure(void* envs, const char* name, double value) {
  if (strcmp(name, "mass") != 0) return 0;
  ((Points*)envs)->mass = (float)value;
  return 1;
}

static void reset(void* envs, int64_t index, const uint64_t* seed, float* obs) {
  Point* p = &((Points*)envs)->points[index];
  if (seed) p->random = *seed;
  p->random = p->random * 6364136223846793005U + 1442695040888963407U;
  obs[0] = p->position = (float)(p->random >> 40) / (1 << 23) - 1;
  obs[1] = p->velocity = 0;
}

/* NOLINTNEXTLINE(*-non-const-parameter): the interface fixes the types */
static const char* step(void* envs, const void* actions, float* obs, float* reward,
                        uint8_t* terminated, uint8_t* truncated) {
  Points* all = envs;
  (void)truncated; /* the time limit below is the only cause */
  for (int64_t i = 0; i < all->count; ++i) {
    Point* p = &all->points[i];
    obs[2 * i + 1] = p->velocity += 0.1F * ((const float*)actions)[i] / all->mass;
    obs[2 * i] = p->position += 0.1F * p->velocity;
    const float distance = p->position * p->position + p->velocity * p->velocity;
    reward[i] = -distance;
    terminated[i] = distance < 1e-3F;
  }
  return NULL;
}

static void get_state(const void* envs, void* state) {
  const Points* all = envs;
  memcpy(state, all->points, all->count * sizeof(Point));
}

static void set_state(void* envs, const void* state) {
  Points* all = envs;
  memcpy(all->points, state, all->count * sizeof(Point));
}

const FastrlEnv* fastrl_env(void) {
  static const float obs_low[] = {-20, -5};
  static const float obs_high[] = {20, 5};
  static const float action_low[] = {-1};
  static const float action_high[] = {1};
  static const FastrlEnv env = {
      .version = FASTRL_ENV_VERSION,
      .obs_size = 2,
      .obs_low = obs_low,
      .obs_high = obs_high,
      .action_size = 1,
      .action_low = action_low,
      .action_high = action_high,
      .max_episode_steps = 50,
      .state_bytes = sizeof(Point),
      .create = create,
      .destroy = free,
      .reset = reset,
      .step = step,
      .get_state = get_state,
      .set_state = set_state,
      .configure = configure,
  };
  return &env;
}
