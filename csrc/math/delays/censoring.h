// The law of U + T, where T is a delay and U lies in a window (0, w) with a density proportional to e^(r u).
//
// P(a < U + T <= b) is the integral of T's density against K(t) = P(a - t < U <= b - t). From t = a - w this
// rises, holds and then falls until t = b. Each of the three pieces is a constant plus a multiple of e^(-r
// t).
#pragma once

#include "math/delays/pieces.h"

namespace ts::delays {

template <class Law>
class Censored {
  using T = typename Law::Number;
  using Mask = MaskOf<T>;
  using Result = typename Integrator<Law>::Result;

 public:
  using Sum = typename Integrator<Law>::Sum;

  // The total is truncated to (L, D].
  TS_INLINE Censored(const Law& law, const T& window, const T& growth_rate, const T& L, const T& D)
      : window_(window),
        rate_(growth_rate),
        lower_(select(L > T(0), L, T(0))),
        upper_(D),
        integrate_(law, lower_ - window, D, growth_rate),
        norm_(integrate_.grows() ? T(1) / chord(growth_rate * window) : T(1)) {}

  TS_INLINE const Law& law() const { return integrate_.law(); }

  // What truncation leaves of (d, d + width].
  TS_INLINE Span<T> bin(const T& d, const T& width) const {
    const Mask is_early = d<lower_, is_late = d + width> upper_;
    const T start = select(is_early, lower_, d);
    return {start, select(is_late, upper_, d + width),
            select(is_late, upper_ - start, select(is_early, (d - lower_) + width, width))};
  }
  TS_INLINE Span<T> up_to(const T& d) const { return {lower_, d, d - lower_}; }
  TS_INLINE Span<T> beyond(const T& d) const { return {d, upper_, upper_ - d}; }

  // The mass that truncation leaves. A tail past the mode holds under half, and is quicker than the rest.
  TS_STAGE Sum kept(const Mask& lanes) const {
    const Mask is_whole = lower_ == T(0) && upper_ == T(kInfinity), is_cut = lanes && !is_whole;
    const Mask by_tail = is_cut && lower_ == T(0) && integrate_.is_past_mode(upper_ - window_);
    const Span<T> tail{upper_, T(kInfinity), T(kInfinity)};
    const Sum part = mass(select(by_tail, tail, up_to(upper_)), is_cut);
    return any(lanes && (is_whole || by_tail)) ? select(is_whole || by_tail, complement(part), part) : part;
  }

  struct Split {
    Sum below, above;
  };

  // What is kept on each side of d. Without truncation, one side gives the other unless it is nearly all.
  TS_STAGE Split split(const T& d, const Mask& lanes) const {
    const Mask is_late = integrate_.is_past_mode(d - window_);
    const Sum first = mass(select(is_late, beyond(d), up_to(d)), lanes), rest = complement(first);
    const Mask follows = lower_ == T(0) && upper_ == T(kInfinity) && rest.sum > T(0.25) * law().whole().sum;
    const Sum second = select(follows, rest, mass(select(is_late, up_to(d), beyond(d)), lanes && !follows));
    return {select(is_late, second, first), select(is_late, first, second)};
  }

  // For a span of positive width.
  TS_STAGE Sum mass(const Span<T>& bin, const Mask& lanes) const {
    const Shape shape(bin, window_);
    Sum total = rising_mass(shape, lanes);
    add_holding(total, shape, lanes);
    if (const Mask where = lanes && has_mass(shape.falling) && bin.end < T(kInfinity); any(where)) {
      total = total + only(where, falling(integrate_(shape.falling, where, where), shape.top));
    }
    return total;
  }

  // Calls visit(day, inside, mass) for the bins (day, day + 1]. Under a window of up to a day, the piece
  // where one day's weight falls is the piece where the next day's rises, and is integrated once.
  template <class Visitor>
  TS_INLINE void for_each_day(int64_t first, int64_t end, const Visitor& visit) const {
    const T one = T(1);
    Sum risen = Sum::zero();
    Mask has_risen = one < one;
    for (int64_t day = first; day < end; ++day) {
      const Span<T> span = bin(T(double(day)), one);
      const Mask inside = span.width > T(0);
      Sum total;
      if (!any(inside) || any(inside && (span.width < one || window_ > one || window_ == T(0)))) {
        total = mass(span, inside), has_risen = one < one;
      } else {
        const Shape shape(span, window_);
        total = any(inside && !has_risen) ? rising_mass(shape, inside) : risen;
        add_holding(total, shape, inside);
        const Result piece = integrate_.inlined(shape.falling, inside, inside);
        total = total + falling(piece, one);
        risen = rising(piece, one), has_risen = inside;
      }
      visit(day, inside, total);
    }
  }

 private:
  // K's three pieces, and its height if there is no growth.
  struct Shape {
    Mask is_narrow;
    T top;
    Span<T> rising, holding, falling;

    TS_INLINE Shape(const Span<T>& bin, const T& window) : is_narrow(bin.width < window) {
      const T shorter = select(is_narrow, bin.width, window), late = bin.end - window;
      const T risen = select(is_narrow, late, bin.start), held = select(is_narrow, bin.start, late);
      top = any(is_narrow) ? select(is_narrow, bin.width / window, T(1)) : T(1);
      rising = {bin.start - window, risen, shorter}, falling = {held, bin.end, shorter};
      holding = {risen, held, select(is_narrow, window - bin.width, bin.width - window)};
    }
  };

  TS_INLINE Sum rising(const Result& piece, const T& top) const {
    const T length = top * piece.before, edge = norm_ * growth(T(1) - length);
    return piece.weighed(edge * chance(length), top * edge);
  }

  TS_INLINE Sum falling(const Result& piece, const T& top) const {
    const T length = top * piece.after;
    return piece.weighed(norm_ * chance(length), -norm_ * top * growth(length));
  }

  TS_INLINE Sum rising_mass(const Shape& shape, const Mask& lanes) const {
    const Mask where = lanes && has_mass(shape.rising);
    return any(where) ? only(where, rising(integrate_(shape.rising, where, where), shape.top)) : Sum::zero();
  }

  TS_INLINE void add_holding(Sum& total, const Shape& shape, const Mask& lanes) const {
    const Mask where = lanes && has_mass(shape.holding);
    if (!any(where)) return;
    const Result piece = integrate_(shape.holding, where, shape.is_narrow);
    const T value = norm_ * growth((T(1) - shape.top) * piece.after) * chance(shape.top);
    const Sum part = piece.weighed(value, -rate_ * shape.holding.width * value);
    total = total + only(where, select(shape.is_narrow, part, piece.level));
  }

  TS_INLINE static Sum only(const Mask& where, const Sum& part) { return select(where, part, Sum::zero()); }

  // U's density so far into the window, and its integral up to there, each over norm_.
  TS_INLINE T growth(const T& share) const {
    return integrate_.grows() ? powers(rate_ * window_ * share).value : T(1);
  }
  TS_INLINE T chance(const T& share) const {
    return integrate_.grows() ? share * chord(rate_ * window_ * share) : share;
  }

  TS_INLINE Sum complement(const Sum& part) const {
    return compiled_once<T>([&]() -> Sum {
      const Sum whole = law().whole();
      return whole.plus_multiple(-share(part.log_scale - whole.log_scale), part);
    });
  }

  // A piece of no width still counts where the width has a derivative.
  TS_INLINE static Mask has_mass(const Span<T>& span) { return span.end > T(0) && !is_nothing(span.width); }

  T window_, rate_, lower_, upper_;
  Integrator<Law> integrate_;
  T norm_;  // of U's density
};

}  // namespace ts::delays
