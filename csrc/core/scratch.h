#pragma once

#include <sys/mman.h>

#include <limits>
#include <memory>
#include <new>

#include "core/index.h"

namespace fastrl {

// Uninitialised working memory that starts on a cache line.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(Index size) : size_(size) {
    if (size < 0 || size > std::numeric_limits<Index>::max() / 2 / Index{sizeof(T)}) {
      throw std::bad_alloc();
    }
    // Aligned by hand: glibc's aligned allocation is several times slower than its plain one.
    const size_t bytes = static_cast<size_t>(size) * sizeof(T);
    size_t room = bytes + kCacheLine;
    memory_ = std::make_unique_for_overwrite<std::byte[]>(room);
    void* start = memory_.get();
    data_ = static_cast<T*>(std::align(kCacheLine, bytes, start, room));
    if (bytes >= 2 * kHugePage) prefer_huge_pages(start, bytes);
  }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] Index size() const { return size_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  static constexpr size_t kCacheLine = 64, kHugePage = size_t{2} << 20U;

  // Large memory comes fresh from the system each time, and would fault every 4 KB.
  static void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    if (std::align(kHugePage, kHugePage, start, bytes)) {
      madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  std::unique_ptr<std::byte[]> memory_;
  T* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace fastrl
