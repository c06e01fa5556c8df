// Integrals of a delay's density over an interval of time, against a constant and against a ramp.
//
// The closed forms of a censored mass are second differences, which lose every digit in a tail or under a
// short window. Quadrature in u = log t adds only positive terms. An interval over which the density changes
// little takes one rule. Any other is swept outwards from its densest point, in 24-point panels as long as
// the slope and curvature allow, until the density has fallen out of sight. Either is exact to rounding, and
// a sharp law takes no more panels than a broad one.
#pragma once

#include "math/delays/laws.h"
#include "math/delays/rules.h"

namespace ts::delays {

// The start may be negative and the end infinite. The width is given apart, as their difference is rounded.
template <class T>
struct Span {
  T start, end, width;

  TS_INLINE friend Span select(const MaskOf<T>& mask, const Span& a, const Span& b) {
    return {select(mask, a.start, b.start), select(mask, a.end, b.end), select(mask, a.width, b.width)};
  }
};

// The ramp is y (e^(-c y) - 1) / (-c y), where y = (t - anchor) / width and c = growth rate * width.
template <class T, int Statistics>
struct Piece {
  Mass<T, Statistics> level, ramp;
  T before, after;  // the shares of the width on each side of the anchor

  TS_INLINE friend Piece select(const MaskOf<T>& mask, const Piece& a, const Piece& b) {
    return {select(mask, a.level, b.level), select(mask, a.ramp, b.ramp), select(mask, a.before, b.before),
            select(mask, a.after, b.after)};
  }

  // The integral against a weight with this value and this slope in y at the anchor.
  TS_INLINE Mass<T, Statistics> weighed(const T& value, const T& slope) const {
    return compiled_once<T>([&]() -> Mass<T, Statistics> {
      const Mass<T, Statistics> together = (level * value).plus_multiple(slope, ramp);
      const auto is_apart = ramp.log_scale < level.log_scale || ramp.log_scale > level.log_scale;
      if (!any(is_apart)) return together;
      const auto only_ramp = value == T(0) && ramp.log_scale < level.log_scale - T(200);
      return select(is_apart, select(only_ramp, ramp * slope, level * value + ramp * slope), together);
    });
  }
};

// (e^x - 1) / x. Only a growth rate needs it.
template <class T>
TS_STAGE T chord(const T& x) {
  return Exponential<T>(x).chord();
}

template <class Law>
class Integrator {
  using T = typename Law::Number;
  using Mask = MaskOf<T>;
  using Point = typename Law::Point;

 public:
  using Sum = Mass<T, Law::kStatistics>;
  using Result = Piece<T, Law::kStatistics>;

  // Refers the law to the densest time from `earliest` to `latest`.
  TS_INLINE Integrator(const Law& given, const T& earliest, const T& latest, const T& growth_rate)
      : law_(given), mode_(T(0)), rate_(growth_rate), grows_(!all(is_nothing(growth_rate))) {
    const Mask has_first = earliest > T(0), has_last = latest < T(kInfinity);
    if (!any(has_first || has_last)) return;
    const T first = given.origin.position(earliest), last = given.origin.position(latest);
    const Mask is_late = has_first && first > T(0), is_early = has_last && last < T(0);
    if (!any(is_late || is_early)) return;
    mode_ = -select(is_late, first, select(is_early, last, T(0)));
    law_.move_reference(-mode_);
    law_.origin = {select(is_late, earliest, select(is_early, latest, given.origin.time)),
                   select(is_late || is_early, T(0), given.origin.shift)};
  }

  TS_INLINE const Law& law() const { return law_; }
  TS_INLINE bool grows() const { return grows_; }
  TS_INLINE Mask is_past_mode(const T& t) const { return t > T(0) && law_.origin.position(t) >= mode_; }

  // Only `lanes` get a meaningful result, and only those that are `sloped` a ramp.
  TS_STAGE Result operator()(const Span<T>& span, const Mask& lanes, const Mask& sloped) const {
    return inlined(span, lanes, sloped);
  }

  TS_INLINE Result inlined(const Span<T>& span, const Mask& lanes, const Mask& sloped) const {
    const T growth = select(sloped, magnitude(rate_ * span.width), T(0));
    Mask is_short = lanes && span.start > T(0) && span.width <= span.start && growth <= T(1);
    if (!any(is_short)) return long_piece(span, lanes, sloped);
    const T length = log_ratio(span.end, span.start, span.width);
    const auto centre = law_.move(law_.reference, fma(length, T(0.5), law_.origin.position(span.start)));
    // The ramp multiplies the density by e^u, and its derivative in the growth rate by e^(2 u).
    const T steep = fma(magnitude(law_.slope(centre.point) + T(1)) + T(1), length, growth);
    const T curved = fma(law_.roughness(centre.point), length, growth + growth) * length;
    const Rule<T> rule(steep * steep, curved, is_short);
    if (!any(is_short)) return long_piece(span, lanes, sloped);
    const Result piece = short_piece(centre, rule, length, span.width);
    if (!any(lanes && !is_short)) return piece;
    return select(is_short, piece, long_piece(span, lanes && !is_short, sloped));
  }

 private:
  static constexpr int kGroup = kNodesInFlight<T>;
  using Group = Vector<T, kGroup>;
  using Moves = Vector<Move<Point, T>, kGroup>;

  // Anchored at the middle in u, so that y = (e^u - 1) / (2 sinh(length / 2)). The length cancels from that
  // by hand, and a window of 0 has its derivatives too.
  TS_INLINE Result short_piece(const Move<Point, T>& centre, const Rule<T>& rule, const T& length,
                               const T& width) const {
    const T half = T(0.5) * length;
    const ExpTail<T> ends(half * half);
    const T inverse = T(1) / fma(half * half, ends.odd, T(1)), lean = T(0.5) * half * ends.even * inverse;
    Sum level = Sum::zero(centre.rise), ramp = level;
    rule.template for_each<kGroup>([&](const Group& nodes, const Group& sizes, const Group& weights) {
      const Group u = Group::of([&](int j) { return length * nodes[j]; });
      const Moves moved = Moves::of([&](int j) { return law_.move(centre.point, u[j]); });
      const Group density = Group::of([&](int j) { return powers<false>(moved[j].rise).value * weights[j]; });
      add_nodes(level, moved, density);
      const Group y = Group::of([&](int j) {  // in its even and odd parts, which a pair of nodes shares
        const T size = length * sizes[j], square = size * size;
        const ExpTail<T> tail(square);
        return fma(nodes[j], fma(square, tail.odd, T(1)), sizes[j] * size * tail.even);
      });
      add_ramp(ramp, moved, density, y, rate_ * width * inverse);
    });
    return {level * length, ramp * (length * inverse), T(0.5) - lean, T(0.5) + lean};
  }

  TS_INLINE void add_nodes(Sum& sum, const Moves& moved, const Group& weights) const {
    Vector<int, kGroup>::of(
        [&](int j) { return sum.add_node(weights[j], law_.statistics(moved[j].point)), 0; });
  }

  TS_INLINE void add_ramp(Sum& sum, const Moves& moved, const Group& density, Group y,
                          const T& exponent) const {
    if (grows_) y = Group::of([&](int j) { return y[j] * chord(-exponent * y[j]); });
    add_nodes(sum, moved, Group::of([&](int j) { return density[j] * y[j]; }));
  }

  // A sweep's first point, as a position from the reference, and how far the span goes on each side of it.
  struct Anchor {
    T position, left, right;
  };

  TS_INLINE static Anchor nearest(const T& peak, const T& first, const T& last, const T& length) {
    const Mask at_end = last <= peak, at_start = !at_end && first >= peak;
    return {select(at_end, last, select(at_start, first, peak)),
            select(at_end, length, select(at_start, T(0), peak - first)),
            select(at_end, T(0), select(at_start, length, last - peak))};
  }

  TS_STAGE Result long_piece(const Span<T>& span, const Mask& lanes, const Mask& sloped) const {
    const Mask is_cut = span.start <= T(0), is_open = span.end == T(kInfinity);
    const T first = select(is_cut, T(-kInfinity), law_.origin.position(span.start));
    const T last = select(is_open, T(kInfinity), law_.origin.position(span.end));
    const T length = select(is_cut || is_open, T(kInfinity), log_ratio(span.end, span.start, span.width));
    const Anchor anchor = nearest(mode_, first, last, length);

    // A ramp about the anchor would cancel where the mass is spread over many decades from t = 0. There the
    // ramp starts at 0, and is swept on its own as the density times t.
    const T slope = law_.slope(law_.move(law_.reference, anchor.position).point);
    const Mask is_spread =
        sloped && is_cut && ((law_.is_diffuse() && slope < T(0.5)) || anchor.right > T(60));

    const Powers<T> back = powers(-anchor.right);
    const T end = span.end / span.width,
            here = select(anchor.left == T(0), span.start / span.width, end * back.value);
    Result piece = sweep<false>(span, anchor, here, lanes, sloped && !is_spread);
    const T opening = -span.start / span.width;
    piece.before = select(anchor.right == T(0), T(1),
                          select(is_cut, here + opening, -here * powers(-anchor.left).minus_one));
    piece.after = select(anchor.left == T(0), T(1), -end * back.minus_one);

    if (const Mask apart = lanes && is_spread; any(apart)) {
      const Anchor biased = nearest(mode_ + law_.size_biased_mode(), first, last, length);
      Sum ramp = sweep<true>(span, biased, end, apart, apart).ramp;
      ramp.log_scale = ramp.log_scale - biased.right;
      piece = select(is_spread, Result{piece.level, ramp, opening, end}, piece);
    }
    return piece;
  }

  // `here` is the anchor's time over the width; if Biased it is the end's, and only the ramp is meant.
  template <bool Biased>
  TS_STAGE Result sweep(const Span<T>& span, const Anchor& anchor, const T& here, const Mask& lanes,
                        const Mask& sloped) const {
    constexpr int kMaxPanels = 1000;  // 1400 e-folds of t, the range of a double, take under 500
    constexpr double kOutOfSight = 41;
    const auto start = law_.move(law_.reference, anchor.position);
    const Point& top = start.point;
    const T rate = select(sloped, rate_, T(0)), spread = select(sloped, magnitude(rate * span.width), T(0));
    const bool has_ramp = any(lanes && sloped);
    Sum level = Sum::zero(start.rise), ramp = level;

    Mask rightward = anchor.right > T(0), active = lanes, saw_all = lanes;
    T u = T(0);
    Point point = top;
    for (int panel = 0; any(active); ++panel) {
      const T longest = longest_panel<Biased>(span, anchor, point, u, rightward, sloped);
      const T remaining = select(rightward, anchor.right - u, anchor.left + u);
      // An end moves in a sliver of its own. Its derivative is then the integrand there, and not a sum that
      // cancels.
      const Mask is_last = remaining <= (kIsDual<T> ? magnitude(u) * T(1e-15) : longest);
      const T length = select(active, select(is_last, remaining, frozen(smaller(remaining, longest))), T(0));
      const T step = select(rightward, length, -length);
      const T middle = fma(step, T(0.5), u);
      Rule<T>().template for_each<kGroup>([&](const Group& nodes, const Group&, const Group& weights) {
        const Group at = Group::of([&](int j) { return fma(step, nodes[j], middle); });
        const Moves moved = Moves::of([&](int j) { return law_.move(top, at[j]); });
        const Group density = Group::of([&](int j) {
          return powers(Biased ? moved[j].rise + at[j] : moved[j].rise).value * (length * weights[j]);
        });
        if constexpr (Biased) {
          add_nodes(ramp, moved, Group::of([&](int j) {
                      return density[j] * here *
                             (grows_ ? chord(-rate * span.end * exp(at[j] - anchor.right)) : T(1));
                    }));
        } else {
          add_nodes(level, moved, density);
          if (!has_ramp) return;
          add_ramp(ramp, moved, density, Group::of([&](int j) { return here * powers(at[j]).minus_one; }),
                   rate * span.width);
        }
      });
      u = u + step;
      const auto moved = law_.move(top, u);
      const T gain = Biased ? u : select(sloped && rightward, u, T(0));
      const Mask has_faded = moved.rise + gain + spread < T(-kOutOfSight);
      const Mask is_done = active && (is_last || has_faded),
                 turns = is_done && rightward && anchor.left > T(0);
      saw_all = saw_all && (!is_done || has_faded);
      active = (active && !is_done) || turns, rightward = rightward && !is_done;
      u = select(is_done, T(0), u);
      point = any(turns) ? law_.move(top, u).point : moved.point;
      if (panel == kMaxPanels) {
        level.sum = select(active, T(kNaN), level.sum), ramp.sum = select(active, T(kNaN), ramp.sum);
        break;
      }
    }
    // Over a sharp peak the terms of a gradient cancel, to what is known of the whole law.
    saw_all = saw_all && anchor.left > T(0) && anchor.right > T(0);
    if (!Biased && any(saw_all)) {
      const Sum whole = law_.whole();
      const Sum exact = whole * (level.sum / whole.sum);
      level = select(saw_all, Sum{level.log_scale, level.sum, exact.moments}, level);
    }
    return {level, select(sloped, ramp, Sum::zero(start.rise)), T(0), T(0)};
  }

  // The 24-point rule is exact to rounding over 46 e-folds of a slope, or 9.2 standard deviations of a bell.
  template <bool Biased>
  TS_INLINE T longest_panel(const Span<T>& span, const Anchor& anchor, const Point& point, const T& u,
                            const Mask& rightward, const Mask& sloped) const {
    const Bend<T> own = law_.bend(point, rightward);
    // The ramp brings in e^u, up to the end or down from the anchor, and the growth e^(-rate t).
    const T to_end = anchor.right - u, pull = magnitude(rate_) * span.end;
    const T growth = grows_ ? pull * exp(-to_end) : T(0);
    const T depth = (Biased ? to_end : select(rightward, to_end, -u)) - smaller(pull, T(6));
    const Bend<T> weight = Bend<T>::of_exponential(growth, depth, T(1), rightward);
    const T slope =
        Biased ? magnitude(law_.slope(point) + T(1)) + growth
               : magnitude(law_.slope(point)) + select(sloped, growth + select(rightward, T(2), T(1)), T(0));
    const T steep = slope * T(1 / 46.), curved = (own.root + select(sloped, weight.root, T(0))) * T(1 / 9.2);
    const T longest = smaller(own.longest, select(sloped, weight.longest, T(kInfinity)));
    return smaller(longest, T(1) / sqrt(fma(steep, steep, curved * curved)));
  }

  Law law_;
  T mode_, rate_;  // the mode's position from the reference
  bool grows_;
};

}  // namespace ts::delays
