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
struct Ring {
  std::byte* rows;
  Index capacity, row_bytes;
  int64_t added = 0;

  [[nodiscard]] Index size() const { return std::min<Index>(added, capacity); }
  [[nodiscard]] int64_t oldest() const { return added - size(); }
  [[nodiscard]] Index slot(int64_t id) const { return id % capacity; }
  [[nodiscard]] std::byte* row(int64_t id) const { return rows + slot(id) * row_bytes; }
  [[nodiscard]] int64_t id_in(Index slot) const {
    return oldest() + (slot - this->slot(oldest()) + capacity) % capacity;
  }

  void extend(std::span<const Column> columns, Index count);
};

// Copies row i of the columns' tables into a packed row.
void pack(std::span<const Column> columns, Index i, std::byte* row);

// Copies each packed row into the next row of the columns' tables.
void unpack(std::span<const std::byte* const> rows, std::span<const Column> columns);

}  // namespace fastrl
