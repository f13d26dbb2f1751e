// Which input row each sequence reads at each of its real steps.
//
// Sequences are held in slots, longest first, so those still running are always a prefix of the
// slots, in either direction. A sequence's real steps are numbered from 0 in time order: `index`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace pyrnn {

class Schedule {
 public:
  // These throw std::invalid_argument, naming the cause, for input that is inconsistent.
  static Schedule dense(int64_t steps, int64_t batch);
  static Schedule from_lengths(int64_t steps, std::span<const int64_t> lengths);
  // `mask` is (batch, steps).
  static Schedule from_mask(int64_t steps, int64_t batch, std::span<const bool> mask);
  // Both permutations are empty for a batch that was sorted already.
  static Schedule packed(int64_t rows, std::span<const int64_t> batch_sizes,
                         std::span<const int64_t> sorted_indices,
                         std::span<const int64_t> unsorted_indices);
  // `reset` is (batch, steps).
  void set_resets(std::span<const bool> reset);

  bool is_packed() const { return packed_; }
  // Without it, every sequence has every step and slots are in the order of the batch.
  bool ragged() const { return !slot_rows_.empty(); }
  int64_t steps() const { return steps_; }
  int64_t batch() const { return batch_; }
  int64_t rows() const { return rows_before(batch_); }
  bool has_padding() const { return !packed_ && rows() < steps_ * batch_; }
  bool has_resets() const { return !resets_.empty(); }

  int64_t sequence(int64_t slot) const { return sequences_.empty() ? slot : sequences_[slot]; }
  int64_t rows_before(int64_t slot) const { return ragged() ? slot_rows_[slot] : slot * steps_; }
  int64_t length(int64_t slot) const { return rows_before(slot + 1) - rows_before(slot); }
  int64_t longest() const { return batch_ > 0 ? length(0) : 0; }
  // The number of sequences with more than `step` real steps.
  int64_t active(int64_t step) const {
    return step < longest() ? compact_row(0, step + 1) - compact_row(0, step) : 0;
  }

  int64_t index(int64_t slot, int64_t step, int direction) const {
    return direction == 0 ? step : length(slot) - 1 - step;
  }
  int64_t time(int64_t slot, int64_t index) const {
    return times_.empty() ? index : times_[rows_before(slot) + index];
  }
  // The row in a buffer of the real steps alone, ordered as a PackedSequence's data.
  int64_t compact_row(int64_t slot, int64_t index) const {
    return (ragged() ? step_rows_[index] : index * batch_) + slot;
  }
  // Whether an episode boundary lies just before this step of this direction.
  bool resets_before(int64_t slot, int64_t step, int direction) const {
    if (direction == 1 && step == 0) return false;
    return resets_[rows_before(slot) + index(slot, step, direction) + direction];
  }

  template <class Visit>
  void for_each_padding_time(int64_t slot, Visit visit) const {
    int64_t index = 0;
    for (int64_t t = 0; t < steps_; ++t) {
      if (index < length(slot) && time(slot, index) == t) {
        ++index;
      } else {
        visit(t);
      }
    }
  }

 private:
  Schedule(int64_t steps, int64_t batch) : steps_(steps), batch_(batch) {}

  void count_rows(std::span<const int64_t> descending_lengths);

  int64_t steps_, batch_;
  bool packed_ = false;
  // Each table is empty where its entries can be computed.
  std::vector<int64_t> sequences_, slot_rows_, step_rows_, times_;
  std::vector<uint8_t> resets_;
};

}  // namespace pyrnn
