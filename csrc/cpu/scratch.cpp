#include "cpu/scratch.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "cpu/range.h"

namespace pyrnn::cpu {
namespace {

constexpr int64_t huge_page = 2 << 20;
#ifdef PYRNN_SANITIZE
constexpr int64_t most_kept = 0;  // every buffer is an allocation that the sanitizer can guard
#else
constexpr int64_t most_kept = 32 << 20;
#endif

}  // namespace

void prefer_huge_pages(void* data, int64_t bytes) {
  const auto address = reinterpret_cast<int64_t>(data);
  const int64_t begin = round_up(address, huge_page);
  const int64_t end = (address + bytes) / huge_page * huge_page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

Scratch& Scratch::of_this_thread() {
  thread_local Scratch scratch;
  return scratch;
}

Scratch::Block Scratch::allocate(int64_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, bytes < huge_page ? cache_line : huge_page, bytes) != 0) {
    throw std::bad_alloc();
  }
  prefer_huge_pages(data, bytes);
  return {static_cast<char*>(data), &std::free};
}

void* Scratch::take_bytes(int64_t bytes) {
  const int64_t padded = round_up(std::max<int64_t>(bytes, 1), cache_line);
  if (used_ == 0 && capacity_ < most_wanted_) {
    kept_.reset();
    capacity_ = 0;
    // Whole huge pages also keep the weights from colliding in a physically indexed cache.
    const int64_t size =
        most_wanted_ < huge_page / 8 ? most_wanted_ : round_up(most_wanted_, huge_page);
    kept_ = allocate(size);
    capacity_ = size;
  }
  if (used_ + padded <= capacity_) {
    used_ += padded;
    return kept_.get() + used_ - padded;
  }
  overflow_.push_back(allocate(bytes));
  if (padded <= most_kept) {
    overflow_bytes_ += padded;
    most_wanted_ = std::min(most_kept, std::max(most_wanted_, capacity_ + overflow_bytes_));
  }
  return overflow_.back().get();
}

Scratch::Scope::Scope(Scratch& scratch)
    : scratch_(scratch),
      used_(scratch.used_),
      overflow_bytes_(scratch.overflow_bytes_),
      overflow_blocks_(scratch.overflow_.size()) {}

Scratch::Scope::~Scope() {
  scratch_.used_ = used_;
  scratch_.overflow_bytes_ = overflow_bytes_;
  while (scratch_.overflow_.size() > overflow_blocks_) scratch_.overflow_.pop_back();
}

}  // namespace pyrnn::cpu
