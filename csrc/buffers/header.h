#pragma once

#include <cstdint>

namespace fastrl {

// The start of a replay buffer's row. The observation follows it, and then the action.
struct Header {
  int64_t link;  // the next row's id or, if negative, the complement of a slot among the finals
  float reward;
  uint8_t terminated;
  uint8_t padding[3];
};

}  // namespace fastrl
