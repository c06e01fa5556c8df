// The SIMD pack of the instruction set that this library is built for.
#pragma once

// GCC 12 warns of the deliberately undefined vectors in its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

#include <utility>

#include "math/polynomial.h"

namespace ts {

#ifdef TS_EMULATED_BITS
using Architecture = xsimd::emulated<TS_EMULATED_BITS>;
#else
using Architecture = xsimd::default_arch;
#endif

template <class Real>
using Pack = xsimd::batch<Real, Architecture>;

template <class Real>
struct Bits<Pack<Real>> {
  using Word = typename Bits<Real>::Integer;
  TS_INLINE static Pack<Word> of(const Pack<Real>& x) { return xsimd::bitwise_cast<Word>(x); }
  TS_INLINE static Pack<Real> number(const Pack<Word>& bits) { return xsimd::bitwise_cast<Real>(bits); }

  static constexpr bool kConvertsQuickly = kIsSingle<Real> || sizeof(Pack<Real>) == 64;
  TS_INLINE static Pack<Real> shifted_down(const Pack<Word>& bits, int shift) {
    return xsimd::batch_cast<Real>(xsimd::bitwise_cast<std::make_signed_t<Word>>(bits) >> shift);
  }
};

// e^x = 2^k e^r with |r| < 0.35, by Taylor's series, in half the latency of xsimd's. It is 0 below the normal
// numbers. Formulas find it only if this header comes before theirs.
template <class Real>
TS_INLINE Pack<Real> exp_of_pack(const Pack<Real>& x) {
  using P = Pack<Real>;
  constexpr bool kSingle = kIsSingle<Real>;
  const P rounder(Real(kSingle ? 0x1.8p23 : 0x1.8p52));  // leaves k in the low bits
  const P shifted = fma(x, P(Real(1.4426950408889634)), rounder), k = shifted - rounder;
  const P r = less_octaves(x, k), v = r * r;
  P rest;
  if constexpr (kSingle) {
    rest = fma(polynomial(v, 1. / 6, 1. / 120, 1. / 5040), r, polynomial(v, 1. / 2, 1. / 24, 1. / 720));
  } else {
    rest = fma(polynomial(v, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800, 1. / 6227020800), r,
               polynomial(v, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600));
  }
  const P power =
      Bits<P>::number(Bits<P>::of(P(1) + fma(v, rest, r)) + (Bits<P>::of(shifted) << (kSingle ? 23 : 52)));
  const P lowest(Real(kSingle ? -87.3365 : -708.3964)), highest(Real(kSingle ? 88.72283 : 709.782712893));
  return select(x >= lowest && x <= highest, power, select(x < lowest, P(0), x + P(Real(kInfinity))));
}
TS_INLINE Pack<float> exp(const Pack<float>& x) { return exp_of_pack<float>(x); }
TS_INLINE Pack<double> exp(const Pack<double>& x) { return exp_of_pack<double>(x); }

// A pack from numbers that may have another precision, and back.
template <class Real, class Stored>
TS_INLINE Pack<Real> load_as(const Stored* values) {
  if constexpr (std::is_same_v<Real, Stored>) return Pack<Real>::load_unaligned(values);
  Real lanes[Pack<Real>::size];
  for (size_t i = 0; i < Pack<Real>::size; ++i) lanes[i] = values[i];
  return Pack<Real>::load_unaligned(lanes);
}

template <class Real, class Stored>
TS_INLINE void store_as(const Pack<Real>& pack, Stored* values) {
  if constexpr (std::is_same_v<Real, Stored>) return pack.store_unaligned(values);
  Real lanes[Pack<Real>::size];
  pack.store_unaligned(lanes);
  for (size_t i = 0; i < Pack<Real>::size; ++i) values[i] = Stored(lanes[i]);
}

// Exchanges the lanes of a in which bit `Bit` of the index is set with those of b in which it is clear.
template <int Bit, class Real, int... J>
TS_INLINE void exchange(Pack<Real>& a, Pack<Real>& b, std::integer_sequence<int, J...>) {
  typedef Real Vector __attribute__((vector_size(sizeof a)));
  constexpr int kWidth = sizeof...(J);
  const Vector x = ts::bit_cast<Vector>(a), y = ts::bit_cast<Vector>(b);
#ifdef __clang__
  const Vector first = __builtin_shufflevector(x, y, (J & Bit ? J + kWidth - Bit : J)...);
  const Vector second = __builtin_shufflevector(x, y, (J & Bit ? J + kWidth : J + Bit)...);
#else
  using Indices = decltype(x < y);
  const Vector first = __builtin_shuffle(x, y, Indices{(J & Bit ? J + kWidth - Bit : J)...});
  const Vector second = __builtin_shuffle(x, y, Indices{(J & Bit ? J + kWidth : J + Bit)...});
#endif
  Real lanes[2][kWidth];
  memcpy(lanes[0], &first, sizeof first), memcpy(lanes[1], &second, sizeof second);
  a = Pack<Real>::load_unaligned(lanes[0]), b = Pack<Real>::load_unaligned(lanes[1]);
}

// Of as many packs as a pack has lanes.
template <class Real, int Bit = Pack<Real>::size / 2>
TS_INLINE void transpose(Pack<Real>* packs) {
#pragma GCC unroll 16
  for (int i = 0; i < int(Pack<Real>::size); ++i) {
    if (!(i & Bit))
      exchange<Bit>(packs[i], packs[i + Bit], std::make_integer_sequence<int, Pack<Real>::size>());
  }
  if constexpr (Bit > 1) transpose<Real, Bit / 2>(packs);
}

// A square of as many rows as a pack has lanes, from memory to memory.
template <class Real, class To>
TS_INLINE void transpose_block(const Real* from, int64_t from_stride, To* to, int64_t to_stride) {
  constexpr int kWidth = Pack<Real>::size;
  Pack<Real> block[kWidth];
#pragma GCC unroll 16
  for (int i = 0; i < kWidth; ++i) block[i] = Pack<Real>::load_unaligned(from + i * from_stride);
  transpose<Real>(block);
#pragma GCC unroll 16
  for (int i = 0; i < kWidth; ++i) store_as<Real>(block[i], to + i * to_stride);
}

// Lane j of the result is the sum across packs[j], and the packs are used up. xsimd 13's haddp does this
// in the wrong order for AVX-512 floats.
template <class Real, int Count = Pack<Real>::size>
TS_INLINE Pack<Real> sums_across(Pack<Real>* packs) {
  if constexpr (Count == 1) {
    return packs[0];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < Count / 2; ++i) {
      exchange<Count / 2>(packs[i], packs[i + Count / 2],
                          std::make_integer_sequence<int, Pack<Real>::size>());
      packs[i] += packs[i + Count / 2];
    }
    return sums_across<Real, Count / 2>(packs);
  }
}

}  // namespace ts
