// One thread's part of a weight matrix, laid out for the products of one call.
#pragma once

#include <optional>

#include "cpu/dots.h"
#include "cpu/folded.h"
#include "cpu/layout.h"
#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/tile.h"

namespace pyrnn::cpu::PYRNN_ISA {

template <class T>
bool exceeds_cache(int64_t elements) {
  return elements * int64_t{sizeof(T)} > core_cache_bytes() * 3 / 4;
}

struct Usage {
  int64_t rows, products;  // over the whole call

  // The most rows of one product, if its operands may be rounded to bfloat16; otherwise zero.
  int64_t pairable_rows = 0;

  static Usage unbounded() { return {int64_t{1} << 24, int64_t{1} << 24}; }
};

// Computes left * W^T when `forward`, otherwise left * W, for the thread's own result units.
template <class T, bool forward>
class Weights {
  using V = Vec<T>;

 public:
  Weights(const T* matrix, int64_t columns, const Axis& summed, const Axis& produced, Range own,
          int64_t fold, Usage usage, Scratch& scratch)
      : matrix_{matrix, columns}, summed_(summed), produced_(produced), own_(own) {
    if (own.size() == 0) return;
    if (fold > 1) {
      folded_.emplace(matrix_, forward, summed, produced, fold, scratch);
      return;
    }
    // Panels run on from one block into the next unless others' units or a gap lie between them.
    const bool joined =
        own.size() == produced.size && round_up(own.size(), V::lanes) >= produced.pitch;
    const int runs = joined ? 1 : produced.blocks;
    const int64_t run_width =
        round_up(own.size() + joined * (produced.blocks - 1) * produced.pitch, V::lanes);
    const int64_t depth = summed.units(), width = runs * run_width;
    in_place_ = forward && dots_are_cheaper(usage, width);
    if (in_place_) return;
    cut_into_pieces(runs, run_width, scratch);
    // What is used once is laid out piece by piece, in a buffer that stays in the cache.
    transient_ = usage.products <= 1;
    const int64_t piece_elements = std::min(depth, max_depth) * panel_width<T>;
    if (has_pairs<T> && usage.pairable_rows > 0 && repays_pairing(summed.size, width)) {
      unpaired_ = scratch.take<T>(piece_elements);
      paired_left_.stride = (summed.blocks * paired_pitch() / V::lanes | 1) * V::lanes;
      paired_left_.data = scratch.take<T>(usage.pairable_rows * paired_left_.stride);
    }
    const int64_t elements = summed.blocks * stored_depth(summed.size) * width;
    T* data = scratch.take<T>(transient_ ? piece_elements : elements);
    for (Piece* piece = pieces_; piece != pieces_ + count_; ++piece) {
      piece->data = data;
      if (transient_) continue;
      lay_out(*piece);
      data += elements_of(*piece);
    }
    exceeds_cache_ = exceeds_cache<T>(elements);
  }

  // result = addend + product, where both point at the first produced field. The result may run on
  // to the end of a vector. `upcoming` is fetched meanwhile, unless the weights are so large that
  // they need fetching themselves.
  PYRNN_INLINE void multiply(const Listed<T>& left, int64_t rows, const Strided<const T>& addend,
                             const Strided<T>& result, Upcoming upcoming = {}) {
    if (folded_) return folded_->multiply(left, rows, addend, result, upcoming);
    // Going back and forth over the columns finds the end of the last pass still in the cache. Each
    // column is summed in one order, so the direction changes no result.
    reversed_ = !reversed_;
    if constexpr (forward) {
      if (in_place_) return multiply_in_place(left, rows, addend, result);
    }
    if constexpr (has_pairs<T>) {
      if (unpaired_) {
        pair(left, rows);
        return multiply_pieces<true>(paired_left_, paired_pitch(), rows, addend, result, upcoming);
      }
    }
    multiply_pieces<false>(left, summed_.pitch, rows, addend, result, upcoming);
  }

  // Whether the left side is read so often, in whole vectors, that an aligned copy pays.
  bool prefers_aligned_rows() const { return in_place_ && produced_.blocks * own_.size() >= 32; }

 private:
  static constexpr int64_t max_depth = 512;

  void pair(const Listed<T>& left, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int block = 0; block < summed_.blocks; ++block) {
        pair_along_row(left.row(row) + block * summed_.pitch, summed_.size,
                       paired_left_.row(row) + block * paired_pitch());
      }
    }
  }

  template <bool paired>
  void multiply_pieces(const Listed<T>& left, int64_t pitch, int64_t rows,
                       const Strided<const T>& addend, const Strided<T>& result,
                       Upcoming& upcoming) {
    const int64_t pieces_per_panel = pieces_per_panel_;
    const Piece* next = pieces_ + (reversed_ ? count_ - pieces_per_panel : 0);
    const bool fetches_pieces = !transient_ && (exceeds_cache_ || !upcoming.next);
    for (int64_t n = 0; n < count_; ++n) {
      const Piece& piece = *next++;
      if (transient_) lay_out(piece);
      if (n + 1 < count_) {
        if (reversed_ && (next == pieces_ + count_ || next->is_first()))
          next -= 2 * pieces_per_panel;
        if (fetches_pieces) upcoming = {next->data, elements_of(*next)};
      }
      const Strided<T> part = result.from(0, piece.column);
      multiply_panel<false, paired, T>(
          {.left = left.from_column(piece.blocks.begin * pitch + stored_depth(piece.units.begin)),
           .depth = stored_depth(piece.units.size()),
           .segments = piece.blocks.size(),
           .segment_pitch = pitch,
           .panel = piece.data,
           .columns = piece.vectors * V::lanes,
           .addend = piece.is_first() ? addend.from(0, piece.column) : Strided<const T>(part),
           .result = part,
           .cold_rows = left.offsets && n < pieces_per_panel ? rows : 0},
          rows, upcoming);
    }
  }

  int64_t stored_depth(int64_t units) const {
    return has_pairs<T> && unpaired_ ? ceil_div(units, 2) : units;
  }
  int64_t paired_pitch() const { return round_up(ceil_div(summed_.size, 2), V::lanes); }

  // Counts cycles. Dot products run a little slower than the tile and end in a reduction; the tile
  // pads the units to whole vectors and has to have them laid out.
  bool dots_are_cheaper(Usage usage, int64_t padded_width) const {
    const int64_t depth = summed_.units(),
                  width = produced_.blocks * round_up(own_.size(), dot_runs);
    const double rows = static_cast<double>(usage.rows) / std::max<int64_t>(usage.products, 1);
    const double dot_vectors = summed_.blocks * ceil_div(summed_.size, V::lanes) * width;
    const double tile_vectors = depth * padded_width / V::lanes;
    const double read = exceeds_cache<T>(depth * width) ? 2 : 1, lay_out = 2 + read;
    const double dots = dot_vectors * std::max(1.06 * read, (rows > 18 ? 0.6 : 0.53) * rows) +
                        width * (3.5 + 0.6 * rows) + 80 * produced_.blocks;
    const double tile = tile_vectors * std::max(read, 0.5 * rows);
    return usage.products * (dots - tile) <= tile_vectors * lay_out;
  }

  // A panel over a part of the summed axis.
  struct Piece {
    Range blocks, units;
    int64_t column, vectors;
    T* data;

    bool is_first() const { return blocks.begin == 0 && units.begin == 0; }
  };

  int64_t elements_of(const Piece& piece) const {
    return piece.blocks.size() * stored_depth(piece.units.size()) * piece.vectors * V::lanes;
  }

  void cut_into_pieces(int runs, int64_t run_width, Scratch& scratch) {
    const int64_t panels = runs * ceil_div(run_width, panel_width<T>);
    pieces_ = scratch.take<Piece>(panels * summed_.blocks * ceil_div(summed_.size, max_depth));
    const int64_t most_blocks = std::max<int64_t>(1, max_depth / summed_.size);
    const auto cut_panel = [&](Range panel) {
      Range{0, summed_.blocks}.for_each_part(most_blocks, 1, [&](Range blocks) {
        Range{0, summed_.size}.for_each_part(max_depth, V::lanes, [&](Range units) {
          pieces_[count_++] = {blocks, units, panel.begin, panel.size() / V::lanes, nullptr};
        });
      });
    };
    for (int run = 0; run < runs; ++run) {
      const int64_t first = run * produced_.pitch + own_.begin;
      Range{first, first + run_width}.for_each_part(panel_width<T>, V::lanes, cut_panel);
    }
    pieces_per_panel_ = count_ / panels;
  }

  void lay_out(const Piece& piece) const {
    const int64_t width = piece.vectors * V::lanes, depth = piece.units.size();
    T* stored = piece.data;
    for (int64_t block = piece.blocks.begin; block < piece.blocks.end; ++block) {
      const Strided<T> to{unpaired_ ? unpaired_ : stored, width};
      const int64_t first = summed_.index(block, piece.units.begin);
      if constexpr (forward) {
        for (int64_t offset = 0; offset < width; offset += V::lanes) {
          transpose_strip(piece.column + offset, first, depth, to.from(0, offset));
        }
      } else {
        copy_panel(piece.column, first, depth, to);
      }
      if constexpr (has_pairs<T>) {
        if (unpaired_)
          pair_rows([to](int64_t k) { return to.row(k); }, depth, width, stored, width);
      }
      stored += stored_depth(depth) * width;
    }
  }

  // Here fields are padded, so no vector lies in two blocks.
  void copy_panel(int64_t column, int64_t first, int64_t depth, Strided<T> to) const {
    const int64_t vectors = to.stride / V::lanes;
    int64_t sources[panel_vectors], valid[panel_vectors];
    for (int64_t v = 0; v < vectors; ++v, column += V::lanes) {
      sources[v] = produced_.index(column / produced_.pitch, column % produced_.pitch);
      valid[v] = produced_.size - column % produced_.pitch;
    }
    const Strided<const T> from = matrix_.from(first, 0);
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t v = 0; v < vectors; ++v) {
        V::load(from.row(k) + sources[v], valid[v]).store(to.row(k) + v * V::lanes);
      }
    }
  }

  // The matrix rows of one vector of the result become one vector for each summed unit.
  void transpose_strip(int64_t column, int64_t first, int64_t depth, Strided<T> to) const {
    const T* rows[V::lanes];
    int64_t block = column / produced_.pitch, unit = column % produced_.pitch;
    for (const T*& row : rows) {
      // The padding of a result may hold anything.
      const bool real = block < produced_.blocks && unit < produced_.size;
      row = matrix_.row(real ? produced_.index(block, unit) : 0) + first;
      if (++unit == produced_.pitch) ++block, unit = 0;
    }
    const auto transpose_square = [&](int64_t k, int64_t count) PYRNN_LAMBDA {
      V square[V::lanes];
      unrolled<V::lanes>([&](auto r) PYRNN_LAMBDA { square[r] = V::load(rows[r] + k, count); });
      transpose<V::lanes>(square);
      // The next strip usually follows this one.
      unrolled<V::lanes>([&](auto r) PYRNN_LAMBDA {
        prefetch(rows[r], (V::lanes * matrix_.stride + k) * sizeof(T));
      });
      unrolled<V::lanes>([&](auto c) PYRNN_LAMBDA {
        if (c < count) square[c].store(to.row(k + c));
      });
    };
    int64_t k = 0;
    for (; k + V::lanes <= depth; k += V::lanes) transpose_square(k, V::lanes);
    if (k < depth) transpose_square(k, depth - k);
  }

  void multiply_in_place(const Listed<T>& left, int64_t rows, const Strided<const T>& addend,
                         const Strided<T>& result) const {
    for (int n = 0; n < produced_.blocks; ++n) {
      const int block = reversed_ ? produced_.blocks - 1 - n : n;
      const int64_t column = block * produced_.pitch + own_.begin;
      multiply_by_dots<T>({.left = left,
                           .depth = summed_.size,
                           .segments = summed_.blocks,
                           .segment_pitch = summed_.pitch,
                           .weights = matrix_.from(produced_.index(block, own_.begin), 0),
                           .columns = own_.size(),
                           .addend = addend.from(0, column),
                           .result = result.from(0, column)},
                          rows, reversed_);
    }
  }

  Strided<const T> matrix_;
  Axis summed_, produced_;
  Range own_;
  std::optional<FoldedWeights<T>> folded_;
  Piece* pieces_ = nullptr;
  // With pairs: room for a piece before it is paired, and for the left side after.
  T* unpaired_ = nullptr;
  Strided<T> paired_left_;
  int64_t count_ = 0, pieces_per_panel_ = 0;
  bool in_place_ = false, transient_ = false, exceeds_cache_ = false, reversed_ = true;
};

}  // namespace pyrnn::cpu::PYRNN_ISA
