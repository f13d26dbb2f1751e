#include "cpu/tape_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "range.h"

namespace pyrnn::cpu {
namespace {

const int64_t most_idle_bytes = sysconf(_SC_PHYS_PAGES) / 4 * sysconf(_SC_PAGESIZE);

// Marking interrupts the other threads, and costs a small step a twentieth of its time. The C
// library keeps as much freed memory unmarked.
constexpr int64_t most_unmarked_bytes = 64 << 20;

// Never destroyed, since a tape may outlive static objects. Empty places have no bytes.
std::array<Pages, 32>& idle = *new std::array<Pages, 32>;

Pages take(int64_t bytes) {
  Pages* best = nullptr;
  for (Pages& pages : idle) {
    if (pages.bytes() >= bytes && (!best || pages.bytes() < best->bytes())) best = &pages;
  }
  if (best) return std::exchange(*best, {});
  // So no more is ever held than was once in use at the same time.
  for (Pages& pages : idle) pages = {};
  // Room for a somewhat longer batch costs nothing until it is touched.
  return Pages(round_up(bytes + bytes / 4, huge_page));
}

}  // namespace

TapeMemory::TapeMemory(int64_t bytes) : bytes(bytes), pages_(take(bytes)) {}

TapeMemory::~TapeMemory() {
  int64_t total = pages_.bytes();
  for (const Pages& pages : idle) total += pages.bytes();
  const auto place = std::ranges::find(idle, 0, &Pages::bytes);
  if (total > most_idle_bytes || place == idle.end()) return;
  // The rest is untouched, or has been through this already.
  if (total <= most_unmarked_bytes ||
      madvise(pages_.data(), round_up(bytes, huge_page), MADV_FREE) == 0)
    *place = std::move(pages_);
}

}  // namespace pyrnn::cpu
