// A row op run on dual numbers, which is what second derivatives need of it. Only the CPU has these.
//
// Tangent<Op> takes Op's inputs and then a direction for each, and gives the derivative of each output along
// them. That is NaN where the output itself is not finite, and the caller then goes another way.
#pragma once

#include <vector>

#include "core/row_op.h"

namespace ts::cpu {

// Two strings as one, at compile time.
struct Joined {
  char letters[64] = {};

  constexpr Joined(const char* first, const char* second) {
    int length = 0;
    for (const char* part : {first, second}) {
      while (*part) letters[length++] = *part++;
    }
  }
};

template <class T>
TS_INLINE T tangent_or_nan(const Dual<T>& x) {
  return x.tangent + (x.value - x.value);
}

template <class Op>
struct Tangent : RowOp {
  using Number = Dual<double>;
  static constexpr int kIn = RowTraits<Op>::kInputs, kOut = RowTraits<Op>::kOutputs;
  static constexpr Joined kFullName{Op::kName, "_tangent"}, kAllInputs{Op::kInputs, Op::kInputs};
  static constexpr const char *kName = kFullName.letters, *kInputs = kAllInputs.letters,
                              *kOutputs = Op::kOutputs;
  static constexpr unsigned kRequired = Op::kRequired, kOptional = Op::kOptional | ~0u << kIn;
  static constexpr int kTerms = 2 * Op::kTerms;

  struct Memo {
    typename Op::Memo own;
    std::vector<Number> outputs[kOut];
  };

  // Each of Op's terms, and then its slope.
  template <class T>
  TS_INLINE static Array<T, kTerms> terms(T x) {
    const auto own = Op::terms(Dual<T>(x, T(1)));
    Array<T, kTerms> all;
    for (int t = 0; t < Op::kTerms; ++t) all[2 * t] = own[t].value, all[2 * t + 1] = own[t].tangent;
    return all;
  }

  template <class Matrix>
  TS_INLINE static Array<double, 1> row(const Matrix&, int64_t) {
    return {};
  }

  template <class Matrix>
  TS_OUTLINE static void finish(const Matrix& m, const Array<double, 1>&, Memo& memo) {
    for (int k = 0; k < kOut; ++k) memo.outputs[k].resize(m.wants(k) ? length_of(kOutputs[k], m.size) : 0);
    const View<Matrix> view{m, memo, m.size};
    Op::finish(view, sum_rows<Op>(view), memo.own);
    for (int k = 0; k < kOut; ++k) {
      double* const output = m.output(k);
      for (size_t n = 0; n < memo.outputs[k].size(); ++n) output[n] = tangent_or_nan(memo.outputs[k][n]);
    }
  }

 private:
  template <class Matrix>
  struct View {
    using Number = Dual<double>;
    const Matrix& plain;
    Memo& memo;
    int64_t size;

    TS_INLINE bool has(int k) const { return plain.has(k); }
    TS_INLINE bool wants(int k) const { return plain.wants(k); }
    TS_INLINE Number scalar(int k) const { return {plain.scalar(k), plain.scalar(kIn + k)}; }
    template <class... Indices>
    TS_INLINE Number at(int k, Indices... place) const {
      return {plain.at(k, place...), plain.has(kIn + k) ? plain.at(kIn + k, place...) : 0};
    }
    TS_INLINE Array<Number, Op::kTerms> terms(int64_t n) const {
      const auto all = plain.terms(n);
      const double direction = at(0, n).tangent;
      Array<Number, Op::kTerms> own;
      for (int t = 0; t < Op::kTerms; ++t) own[t] = {all[2 * t], all[2 * t + 1] * direction};
      return own;
    }
    TS_INLINE Number* output(int k) const { return memo.outputs[k].data(); }  // null if it is empty
    TS_INLINE void store(int k, const Number& value) const {
      if (wants(k)) *output(k) = value;
    }
  };
};

}  // namespace ts::cpu
