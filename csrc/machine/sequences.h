// Cuts a batch of sequences into groups, and sorts each group's rows into records (cpu/loops.h).
#pragma once

#include <span>
#include <vector>

#include "cpu/loops.h"

namespace fastrl {

// Whole sequences, which run through a strand together while their values are in the cache.
struct Group {
  Index first, rows;  // in the batch
  Index first_block;  // each group begins a block
  Index first_step, steps;
};

class Sequences {
 public:
  // A row goes on with the sequence of the row before it, if `follows` it.
  void cut(const Table& follows, const int64_t* order, Index position, Index rows);

  [[nodiscard]] Records steps(const Group& group) const {
    return {&starts_[group.first_step], group.steps, &rows_[group.first]};
  }
  // The record of each row of the group.
  [[nodiscard]] const Index* records(const Group& group) const { return &records_[group.first]; }

  std::vector<Group> groups;
  Index blocks = 0, most_rows = 0;  // the blocks of all groups, and the rows of the largest

 private:
  struct Sequence {
    Index first, length;
  };

  void add_group(Index first, Index rows);

  std::vector<Sequence> open_;  // the sequences of the group under way
  std::vector<Index> starts_, rows_, records_;
};

}  // namespace fastrl
