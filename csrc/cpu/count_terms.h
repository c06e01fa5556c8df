// The terms of an op that depend on its first count and its shared terms alone: `count_terms` in core/op.h.
// Where the shared inputs are constant they come from a table.
#pragma once

#include "core/op.h"
#include "cpu/pack_pair.h"
#include "cpu/transfer.h"

namespace ts::cpu {

template <class Op, class = void>
constexpr bool kHasCountTerms = false;
template <class Op>
constexpr bool kHasCountTerms<Op, decltype(void(&Op::template count_terms<double>))> = true;

// A tile's counts as places in a table.
template <class Real>
class TableIndices {
  using P = Pack<Real>;
  using Word = typename Bits<Real>::Integer;
  static constexpr int kWidth = P::size;

 public:
  // Takes one pack, and returns a bit for each lane that is no integer in [first, end). Its place is 0.
  TS_INLINE uint64_t set(const Real* counts, int start, int first, int end) {
    const P rounder(Real(kIsSingle<Real> ? 0x1p23 : 0x1p52));  // leaves an integer in the low bits
    const P n = P::load_unaligned(counts + start), shifted = n + rounder;
    const auto found = n >= P(Real(first)) && n < P(Real(end)) && n == shifted - rounder;
    (Bits<P>::of(select(found, shifted, rounder)) - Bits<P>::of(rounder)).store_aligned(places_ + start);
    return (!found).mask();
  }

  // With AVX-512 a short table is quicker to shuffle a pack at a time than to read a number at a time.
  TS_INLINE void look_up(const Real* table, int length, Real* __restrict output) const {
    if constexpr (sizeof(P) == 64) {
      Pack<Word> most(0);
      for (int start = 0; start < length; start += kWidth)
        most = max(most, Pack<Word>::load_aligned(places_ + start));
      if (const int largest = int(reduce_max(most)); largest < kWidth * kWidth)
        return shuffle(table, largest, length, output);
    }
    const int padded = whole_packs<Real>(length);
#pragma GCC unroll 8
    for (int i = 0; i < padded; ++i) {
      Word place = places_[i];
      asm("" : "+r"(place));  // keeps the compiler from gather instructions, which are slower
      output[i] = table[place];
    }
  }

 private:
  TS_INLINE void shuffle(const Real* table, int largest, int length, Real* __restrict output) const {
    constexpr int kAtOnce = 4;
    for (int start = 0; start < length; start += kAtOnce * kWidth) {
      const int packs = std::min(kAtOnce, (length - start + kWidth - 1) / kWidth);
      Pack<Word> places[kAtOnce];
      P found[kAtOnce];
      for (int i = 0; i < kAtOnce; ++i)
        places[i] = Pack<Word>::load_aligned(places_ + start + std::min(i, packs - 1) * kWidth),
        found[i] = P(0);
      for (int first = 0; first <= largest; first += kWidth) {
        const P entries = P::load_aligned(table + first);
        for (int i = 0; i < kAtOnce; ++i) {
          found[i] = select(xsimd::batch_bool_cast<Real>(places[i] >= Word(first)),
                            swizzle(entries, places[i] & Word(kWidth - 1)), found[i]);
        }
      }
      for (int i = 0; i < kAtOnce; ++i) {
        if (i < packs) found[i].store_unaligned(output + start + i * kWidth);
      }
    }
  }

  alignas(64) Word places_[kTileSize<Real>];
};

// For an op without them.
template <class Op, class T, class Terms, bool = kHasCountTerms<Op>>
struct CountTerms {
  TS_INLINE CountTerms(TileArguments<RealOf<T>>&, const Terms*) {}
  TS_INLINE const Terms& join(const T&, const Terms& terms, int) const { return terms; }
};

template <class Op, class T, class Terms>
class CountTerms<Op, T, Terms, true> {
  using Real = RealOf<T>;
  using Own = decltype(Op::count_terms(T(), Terms(), 0));
  static constexpr int kWidth = T::size, kPackWidth = Pack<Real>::size, kCount = sizeof(Own) / sizeof(T);
  static_assert(kCount <= kMaxCountTerms);

 public:
  struct Joined : Terms, Own {};

  TS_INLINE CountTerms(TileArguments<Real>& tile, const Terms* terms)
      : wanted_(tile.request.outputs >> 1), length_(tile.length) {
    CountTable<Real>* const table = tile.count_table;
    std::fill(std::begin(is_missing_), std::end(is_missing_), !table);
    if (!table) return;
    if (!table->is_filled) fill(*table, terms[0], wanted_);
    const Real* const counts = tile.inputs[0];
    TableIndices<Real> indices;
    for (int start = 0; start < length_; start += kPackWidth)
      is_missing_[start / kWidth] |= indices.set(counts, start, 0, kTabulatedCounts) != 0;
    for (int t = 0; t < kCount; ++t) indices.look_up(table->columns[t], length_, columns_[t]);
  }

  // An op does not use those of a pack of zeros.
  TS_INLINE Joined join(const T& n, const Terms& terms, int start) const {
    Array<T, kCount> own;
    if (!is_missing_[start / kWidth]) {
      for (int t = 0; t < kCount; ++t) own[t] = Lanes<T>(start, length_).load(columns_[t]);
    } else if (any(n > T(0))) {
      return {terms, Op::count_terms(n, terms, wanted_)};
    } else {
      for (int t = 0; t < kCount; ++t) own[t] = T(0);
    }
    return {terms, ts::bit_cast<Own>(own)};
  }

 private:
  __attribute__((noinline)) static void fill(CountTable<Real>& table, const Terms& terms, unsigned wanted) {
    Real counts[kTabulatedCounts];
    for (int n = 0; n < kTabulatedCounts; ++n) counts[n] = Real(n);
    for (int start = 0; start < kTabulatedCounts; start += kWidth) {
      const Lanes<T> here(start, kTabulatedCounts);
      const auto own = ts::bit_cast<Array<T, kCount>>(Op::count_terms(here.load(counts), terms, wanted));
      for (int t = 0; t < kCount; ++t) here.store(own[t], table.columns[t]);
    }
    table.is_filled = true;
  }

  unsigned wanted_;
  int length_;
  bool is_missing_[kTileSize<Real> / kWidth];
  alignas(64) Real columns_[kCount][kTileSize<Real>];
};

}  // namespace ts::cpu
