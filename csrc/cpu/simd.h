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

#include "math/number.h"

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
};

template <class Real>
TS_INLINE Pack<double> load_as_doubles(const Real* values) {
  double doubles[Pack<double>::size];
  for (size_t i = 0; i < Pack<double>::size; ++i) doubles[i] = values[i];
  return Pack<double>::load_unaligned(doubles);
}

// Lane j of the result takes, from a where bit `Bit` of j is clear and from b where it is set, the sum of
// the two lanes that differ in that bit.
template <int Bit, class Real, int... J>
TS_INLINE Pack<Real> add_pairs(const Pack<Real>& a, const Pack<Real>& b, std::integer_sequence<int, J...>) {
  typedef Real Vector __attribute__((vector_size(sizeof a)));
  constexpr int kWidth = sizeof...(J);
  const Vector x = ts::bit_cast<Vector>(a), y = ts::bit_cast<Vector>(b);
#ifdef __clang__
  const Vector own = __builtin_shufflevector(x, y, (J & Bit ? J + kWidth : J)...);
  const Vector other = __builtin_shufflevector(x, y, (J & Bit ? J + kWidth - Bit : J + Bit)...);
#else
  using Indices = decltype(x < y);
  const Vector own = __builtin_shuffle(x, y, Indices{(J & Bit ? J + kWidth : J)...});
  const Vector other = __builtin_shuffle(x, y, Indices{(J & Bit ? J + kWidth - Bit : J + Bit)...});
#endif
  Real lanes[kWidth];
  const Vector sum = own + other;
  memcpy(lanes, &sum, sizeof sum);
  return Pack<Real>::load_unaligned(lanes);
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
      packs[i] = add_pairs<Count / 2>(packs[i], packs[i + Count / 2],
                                      std::make_integer_sequence<int, Pack<Real>::size>());
    }
    return sums_across<Real, Count / 2>(packs);
  }
}

}  // namespace ts
