// What an elementwise op is, and how one element or pack of it is evaluated.
//
// An op is a struct derived from Op<counts, reals, shared>, with these static members. Each function
// takes all the arguments, the counts first.
//
//   kName               the name that Python asks for
//   domain(...)         on doubles: whether the parameters are valid and the outcome is in the support
//   ordinary(...)       a mask: the element is inside the domain, and eval() is safe in T's range
//   terms(...)          the terms that read only the arguments in `shared`; omitted if that is 0
//   count_terms(n, terms, wanted)  optional: those that read only the first count and the terms. The CPU
//                       may then hand eval() a struct derived from both kinds of terms.
//   eval(..., terms, d) the value; sets d[i] for each real argument i that d.wants()
//
// An element that is not ordinary in float is done again in double, and then in Wide numbers.
#pragma once

#include <utility>

#include "core/backend.h"
#include "math/dual.h"
#include "math/wide.h"

namespace ts {

template <int Counts, int Reals, unsigned Shared = 0>
struct Op {
  static constexpr int kCounts = Counts, kReals = Reals, kInputs = Counts + Reals;
  static constexpr unsigned kShared = Shared;
  static constexpr Signature kSignature{Counts, Reals, Shared};
  static constexpr bool kQuickAtZero = false;  // eval() skips most of its work where every first count is 0
  static constexpr bool kRunsOnPairs = false;  // eval() waits on its own steps: see cpu/pack_pair.h
  // eval() has loops. It is never run in float, and sees NaN for any lane that is not ordinary, so that such
  // a lane cannot hold its neighbours up. terms() sees the lanes as they are.
  static constexpr bool kIsIterative = false;
  static_assert(kInputs <= kMaxInputs && Reals < kMaxOutputs);
};

// Each family's header ends with its table: `using Family = OpList<...>`.
template <class... Ops>
struct OpList {};

template <class... Ops, class Visitor>
bool for_each_op(OpList<Ops...>, const Visitor& visitor) {
  return (visitor(Ops{}), ..., true);
}

template <class Op, int Order>
constexpr int kOutputs = Order == 1 ? 1 + Op::kReals : Op::kReals;

template <class T, int Size>
struct Array {
  T at[Size > 0 ? Size : 1];
  TS_INLINE T& operator[](int i) { return at[i]; }
  TS_INLINE const T& operator[](int i) const { return at[i]; }
};

template <class T, int Reals>
struct Partials : Array<T, Reals> {
  unsigned wanted;

  TS_INLINE explicit Partials(unsigned wanted) : wanted(wanted) {
    for (int i = 0; i < Reals; ++i) (*this)[i] = T(0);
  }
  TS_INLINE bool wants(int i) const { return (wanted >> i) & 1; }
  TS_INLINE bool wants_any() const { return wanted != 0; }
};

enum class Domain { kInvalid, kOutsideSupport, kInside };

TS_INLINE Domain domain_of(bool valid, bool supported = true) {
  return !valid ? Domain::kInvalid : supported ? Domain::kInside : Domain::kOutsideSupport;
}
TS_INLINE bool is_positive(double x) { return x > 0 && x < kInfinity; }
TS_INLINE bool is_nonnegative(double x) { return x >= 0 && x < kInfinity; }
TS_INLINE bool is_nan(double x) { return x != x; }

// Ordinary sizes: products of four stay in range in float, and of six in double.
template <class T>
TS_INLINE auto is_moderate(const T& x) {
  return x >= T(kIsSingle<T> ? 0x1p-30 : 0x1p-150) && x <= T(kIsSingle<T> ? 0x1p30 : 0x1p150);
}
template <class T>
TS_INLINE auto is_moderate_or_zero(const T& x) {
  return is_moderate(x) || x == T(0);
}
template <class T>
TS_INLINE auto is_moderate_or_infinite(const T& shape) {
  return is_moderate(shape) || shape == T(kInfinity);
}
// In float, one that no integer was rounded to.
template <class T>
TS_INLINE auto is_moderate_count(const T& n) {
  return n >= T(0) && n < T(kIsSingle<T> ? 0x1p24 : 0x1p150);
}

// Calls the members of an op with the arguments in an array.
template <class Op, class = std::make_integer_sequence<int, Op::kInputs>>
struct Call;

template <class Op, int... I>
struct Call<Op, std::integer_sequence<int, I...>> {
  template <class T>
  using Inputs = Array<T, Op::kInputs>;

  TS_INLINE static Domain domain(const Inputs<double>& x) { return Op::domain(x[I]...); }

  template <class T>
  TS_INLINE static auto ordinary(const Inputs<T>& x) {
    if constexpr (Op::kIsIterative && kIsSingle<T>) {
      return T(0) == T(1);
    } else {
      return Op::ordinary(x[I]...);
    }
  }

  template <class T>
  TS_INLINE static auto terms(const Inputs<T>& x) {
    if constexpr (Op::kShared != 0) {
      return Op::terms(x[I]...);
    } else {
      return char(0);
    }
  }

  template <class T, class Terms>
  TS_INLINE static T eval(const Inputs<T>& x, const Terms& terms, Partials<T, Op::kReals>& d) {
    if constexpr (Op::kIsIterative && kIsSingle<T>) {
      return T(kNaN);
    } else if constexpr (Op::kIsIterative && !kIsWide<T>) {
      const auto kept = ordinary(x);
      return with_terms(Inputs<T>{select(kept, x[I], T(kNaN))...}, terms, d);
    } else {
      return with_terms(x, terms, d);
    }
  }

 private:
  template <class T, class Terms>
  TS_INLINE static T with_terms(const Inputs<T>& x, const Terms& terms, Partials<T, Op::kReals>& d) {
    if constexpr (Op::kShared != 0) {
      return Op::eval(x[I]..., terms, d);
    } else {
      return Op::eval(x[I]..., d);
    }
  }
};

template <class Op, class T, class Terms>
TS_INLINE Array<T, kOutputs<Op, 1>> value_and_partials(const Array<T, Op::kInputs>& x, const Terms& terms,
                                                       const Request& request) {
  Partials<T, Op::kReals> d(request.outputs >> 1);
  Array<T, kOutputs<Op, 1>> outputs;
  outputs[0] = Call<Op>::eval(x, terms, d);
  for (int i = 0; i < Op::kReals; ++i) outputs[1 + i] = d[i];
  return outputs;
}

// The inputs, moving along the argument of the requested column of the Hessian.
template <class Op, class T>
TS_INLINE Array<Dual<T>, Op::kInputs> seed_column(const Array<T, Op::kInputs>& x, const Request& request) {
  Array<Dual<T>, Op::kInputs> seeded;
  for (int i = 0; i < Op::kInputs; ++i) seeded[i] = {x[i], T(double(i == Op::kCounts + request.column))};
  return seeded;
}

template <class Op, class T, class Terms>
TS_INLINE Array<T, kOutputs<Op, 2>> hessian_column(const Array<Dual<T>, Op::kInputs>& seeded,
                                                   const Terms& terms, const Request& request) {
  Partials<Dual<T>, Op::kReals> d(request.outputs);
  Call<Op>::eval(seeded, terms, d);
  Array<T, kOutputs<Op, 2>> outputs;
  for (int i = 0; i < Op::kReals; ++i) outputs[i] = d[i].tangent;
  return outputs;
}

template <class Op, int Order, class T>
TS_INLINE Array<T, kOutputs<Op, Order>> evaluate(const Array<T, Op::kInputs>& x, const Request& request) {
  if constexpr (Order == 1) {
    return value_and_partials<Op>(x, Call<Op>::terms(x), request);
  } else {
    const auto seeded = seed_column<Op>(x, request);
    return hessian_column<Op>(seeded, Call<Op>::terms(seeded), request);
  }
}

// Any element at all. An invalid one is NaN throughout; outside the support the value is -inf and flat.
template <class Op, int Order>
TS_OUTLINE void evaluate_exceptional(const double* inputs, const Request& request, double* outputs) {
  Array<double, Op::kInputs> x;
  for (int i = 0; i < Op::kInputs; ++i) x[i] = inputs[i];
  const Domain domain = Call<Op>::domain(x);
  if (domain != Domain::kInside) {
    for (int k = 0; k < kOutputs<Op, Order>; ++k) {
      outputs[k] = domain == Domain::kInvalid ? kNaN : Order == 1 && k == 0 ? -kInfinity : 0;
    }
  } else {
    Array<Wide, Op::kInputs> wide;
    for (int i = 0; i < Op::kInputs; ++i) wide[i] = x[i];
    const auto results = evaluate<Op, Order>(wide, request);
    for (int k = 0; k < kOutputs<Op, Order>; ++k) outputs[k] = double(results[k]);
  }
}

}  // namespace ts
