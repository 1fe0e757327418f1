#include "buffers/ring.h"

#include <cstring>

namespace fastrl {
namespace {

// Calls use(copy), where copy(to, from) moves `bytes`. Fields are mostly a few dozen bytes, where a
// call to memcpy costs more than the copy.
template <class Use>
void with_copier(Index bytes, const Use& use) {
  if (bytes >= 16 && bytes <= 256) {
    use([bytes](std::byte* to, const std::byte* from) {
      for (Index at = 0; at < bytes - 16; at += 16) std::memcpy(to + at, from + at, 16);
      std::memcpy(to + bytes - 16, from + bytes - 16, 16);
    });
  } else if (bytes == 4) {
    use([](std::byte* to, const std::byte* from) { std::memcpy(to, from, 4); });
  } else if (bytes > 0) {
    use([bytes](std::byte* to, const std::byte* from) { std::memcpy(to, from, bytes); });
  }
}

}  // namespace

void pack(std::span<const Column> columns, Index i, std::byte* row) {
  for (const Column& c : columns) {
    with_copier(c.bytes, [&](auto copier) { copier(row + c.offset, c.table + i * c.bytes); });
  }
}

void Ring::extend(std::span<const Column> columns, Index count) {
  const Index skipped = std::max<Index>(count - capacity, 0);
  advance(skipped);
  for (Index i = skipped; i < count; ++i, advance(1)) pack(columns, i, row(added_));
}

void prefetch(std::span<const std::byte* const> rows, Index bytes) {
  constexpr Index kLine = 64;
  bytes = std::min(bytes, 4 * kLine);  // the hardware follows a longer row by itself
  for (const std::byte* row : rows) {
    for (Index at = 0; at < bytes; at += kLine) __builtin_prefetch(row + at);
    if (reinterpret_cast<uintptr_t>(row) % kLine != 0) __builtin_prefetch(row + bytes - 1);
  }
  asm volatile("");  // or GCC would drop the calls of a function with no effect
}

void unpack(std::span<const std::byte* const> rows, std::span<const Column> columns) {
  // While one group is copied, field by field, the next rows are on their way from memory.
  constexpr Index kGroup = 4;
  constexpr Index kAhead = 32;
  Index used = 1;
  for (const Column& c : columns) used = std::max(used, c.offset + c.bytes);
  const Index count = std::ssize(rows);
  for (Index first = 0, fetched = 0; first < count; first += kGroup) {
    const Index ahead = std::min(first + kAhead, count);
    prefetch(rows.subspan(fetched, ahead - fetched), used);
    fetched = ahead;
    const Index last = std::min(first + kGroup, count);
    for (const Column c : columns) {
      with_copier(c.bytes, [=](auto copier) {
        for (Index i = first; i < last; ++i) copier(c.table + i * c.bytes, rows[i] + c.offset);
      });
    }
  }
}

}  // namespace fastrl
