#include "buffers/ring.h"

#include <cstring>

namespace fastrl {
namespace {

// Fields are mostly a few dozen bytes, where a call to memcpy costs more than the copy.
inline void copy_field(std::byte* to, const std::byte* from, Index bytes) {
  if (bytes >= 16 && bytes <= 256) {
    for (Index at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
    std::memcpy(to + bytes - 16, from + bytes - 16, 16);
  } else if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 1) {
    *to = *from;
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace

void pack(std::span<const Column> columns, Index i, std::byte* row) {
  for (const Column& c : columns) copy_field(row + c.offset, c.table + i * c.bytes, c.bytes);
}

void Ring::extend(std::span<const Column> columns, Index count) {
  for (Index i = std::max<Index>(count - capacity, 0); i < count; ++i) {
    pack(columns, i, row(added + i));
  }
  added += count;
}

void unpack(std::span<const std::byte* const> rows, std::span<const Column> columns) {
  constexpr Index kAhead = 16;  // about as many misses as a core can wait for at once
  constexpr Index kLine = 64;
  Index used = 1;
  for (const Column& c : columns) used = std::max(used, c.offset + c.bytes);
  used = std::min(used, 4 * kLine);  // the hardware follows a longer row by itself
  const Index count = std::ssize(rows);
  for (Index i = -kAhead; i < count; ++i) {
    if (i + kAhead < count) {
      for (Index at = 0; at < used; at += kLine) __builtin_prefetch(rows[i + kAhead] + at);
      __builtin_prefetch(rows[i + kAhead] + used - 1);
    }
    if (i < 0) continue;
    for (const Column& c : columns) copy_field(c.table + i * c.bytes, rows[i] + c.offset, c.bytes);
  }
}

}  // namespace fastrl
