// Sweeps over some arrays, cut into pieces that threads can share.
#pragma once

#include <algorithm>
#include <vector>

#include "core/denormals.h"
#include "core/threads.h"

namespace fastrl {

// The cuts depend on the arrays' sizes alone, so sums over pieces don't depend on the threads.
class Pieces {
 public:
  struct Piece {
    Index item, first, size;
    Index strand;  // the strand whose core has this piece in its cache
  };

  void clear() {
    all.clear();
    floats_ = 0;
  }

  void add(Index item, Index size, Index strand = 0) {
    for (Index first = 0; first < size; first += kSize) {
      all.push_back({item, first, std::min(kSize, size - first), strand});
    }
    floats_ += size;
  }

  // Calls work(k) for each piece k. `arrays` is how many arrays the work reads, which decides how
  // many threads it is worth. With several `strands`, the pieces of each stay on one thread, unless
  // the work is worth more threads than that. The caller flushes its own denormals.
  template <class Work>
  void each(int threads, Index arrays, Index strands, const Work& work) const {
    const Index count = std::ssize(all);
    const Index worth = std::clamp<Index>(floats_ * arrays / kFloatsAThread, 1, threads);
    if (worth == 1 && strands == 1) {
      for (Index k = 0; k < count; ++k) work(k);
      return;
    }
    const bool apart = strands > 1 && worth <= strands;
    const auto used = static_cast<int>(apart ? std::min<Index>(strands, threads) : worth);
    parallel_for(apart ? strands : count, used, [&](Index task, int) {
      const FlushDenormals flush;
      if (!apart) return work(task);
      for (Index k = 0; k < count; ++k) {
        if (all[k].strand % strands == task) work(k);
      }
    });
  }

  std::vector<Piece> all;

 private:
  static constexpr Index kSize = 8192, kFloatsAThread = 65536;
  Index floats_ = 0;
};

}  // namespace fastrl
