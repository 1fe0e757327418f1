// The newest `capacity` rows, in borrowed memory.
//
// A row's fields lie side by side. Sampling is bound by the latency of memory, and a packed row
// costs two or three cache misses where a table for each field would cost one or two a field.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/index.h"

namespace fastrl {

// A part of every row, and a table that holds that part for consecutive rows.
struct Column {
  Index offset, bytes;
  std::byte* table;
};

// Rows have ids, which count up from 0 and never repeat.
class Ring {
 public:
  Ring(std::byte* rows, Index capacity, Index row_bytes)
      : rows(rows), capacity(capacity), row_bytes(row_bytes) {}

  [[nodiscard]] int64_t added() const { return added_; }
  [[nodiscard]] Index size() const { return std::min<Index>(added_, capacity); }
  [[nodiscard]] int64_t oldest() const { return added_ - size(); }

  // `id` must be that of a row that is held, or of the next to be added. Keeping `lap_` saves these
  // functions a division.
  [[nodiscard]] Index slot(int64_t id) const { return id - lap_ + (id < lap_ ? capacity : 0); }
  [[nodiscard]] std::byte* row(int64_t id) const { return rows + slot(id) * row_bytes; }
  [[nodiscard]] int64_t id_in(Index slot) const {
    return lap_ + slot - (lap_ + slot < added_ ? 0 : capacity);
  }

  // Counts more rows as added.
  void advance(int64_t count) {
    added_ += count;
    if (added_ - lap_ >= capacity) lap_ = added_ - added_ % capacity;
  }

  void extend(std::span<const Column> columns, Index count);

  std::byte* rows;
  Index capacity, row_bytes;

 private:
  int64_t added_ = 0;
  int64_t lap_ = 0;  // the id for slot 0 in the lap that the next row belongs to
};

// Copies row i of the columns' tables into a packed row.
void pack(std::span<const Column> columns, Index i, std::byte* row);

// Asks for the first `bytes` of these rows, without waiting for them.
void prefetch(std::span<const std::byte* const> rows, Index bytes);

// Copies each packed row into the next row of the columns' tables.
void unpack(std::span<const std::byte* const> rows, std::span<const Column> columns);

}  // namespace fastrl
