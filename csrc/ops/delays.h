// Primary-censored delays.
//
// A censored op takes a form from tail_op.h, then d, pwindow, swindow, L, D, growth_rate and the law's
// parameters. The partials in the parameters come from the same sums as the value. Each of the others is
// seldom wanted, and takes one more pass, on dual numbers.
#pragma once

#include "core/days_op.h"
#include "core/tail_op.h"
#include "math/delays/censoring.h"
#include "math/delays/probability.h"

namespace ts::delays {

// Within 2^-bits and 2^bits.
template <int Bits, class T>
TS_INLINE MaskOf<T> is_within(const T& x) {
  static_assert(Bits % 20 == 0);
  double bound = 1;
  for (int i = 0; i < Bits / 20; ++i) bound *= 0x1p20;
  return x >= T(1 / bound) && x <= T(bound);
}

// A parameterisation has is_valid and is_ordinary, and log_z(t), the log of the log density's fall by the
// time t where that can overflow. It builds the law, and turns the law's partials into its own. Each takes
// the op's first argument first.
struct LogNormalDelay {
  static constexpr const char *kName = "censored_lognormal", *kDaysName = "censored_lognormal_days";

  TS_INLINE static bool is_valid(double mu, double sigma) {
    return abs(mu) < kInfinity && is_positive(sigma);
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T mu, T sigma) {
    return magnitude(mu) <= T(0x1p40) && is_within<40>(sigma);
  }

  template <class T>
  TS_INLINE static T log_z(T, T, T, T) {
    return T(0);
  }

  template <class T>
  TS_INLINE static LogNormal<T> law(T, T mu, T sigma) {
    return {mu, sigma};
  }

  template <class T>
  TS_INLINE static Vector<T, 2> partials(T, const Vector<T, 2>& own, T, T) {
    return own;
  }
};

// The Weibull law has k = 1. The gamma law has a power of 1, and a rate in place of the scale, which it says
// by adding kByRate to the form.
constexpr int kByRate = 8;

struct GeneralizedGammaDelay {
  static constexpr const char *kName = "censored_gengamma", *kDaysName = "censored_gengamma_days";

  TS_INLINE static bool is_valid(double power, double scale, double k) {
    return is_positive(power) && is_positive(scale) && is_positive(k);
  }

  template <class T>
  TS_INLINE static auto is_ordinary(T power, T scale, T k) {
    return is_within<40>(power) && is_within<400>(scale) && is_within<60>(k);
  }

  template <class T>
  TS_INLINE static T log_z(T code, T t, T power, T scale, T) {
    return compiled_once<T>(
        [&] { return power * log_ratio(t, select(code < T(kByRate), scale, T(1) / scale)); });
  }

  template <class T>
  TS_INLINE static GeneralizedGamma<T> law(T code, T power, T scale, T k) {
    auto law = GeneralizedGamma<T>::with_scale(power, scale, k);
    if (any(code >= T(kByRate))) law.origin = {k / scale, T(0)};
    return law;
  }

  template <class T>
  TS_INLINE static Vector<T, 3> partials(T code, const Vector<T, 3>& own, T, T scale, T) {
    return {own[0], own[1] / select(code < T(kByRate), scale, -scale), own[2]};
  }
};

template <class T>
struct Times {
  T d, pwindow, swindow, L, D, growth_rate;
};

// The form is the same for all elements of a call.
template <class Law, class T = typename Law::Number>
TS_STAGE auto probability(Form form, const Censored<Law>& censored, const T& d, const T& swindow,
                          const Mass<T, Law::kStatistics>& kept) {
  using Result = Probability<T, Law::kStatistics>;
  const bool wants_log = form == kLogMass || form == kLogCdf || form == kLogComplement;
  if (form == kMass || form == kLogMass) {
    const Span<T> bin = censored.bin(d, swindow);
    const auto inside = bin.width > T(0) && bin.start < T(kInfinity);
    return Result::of_bin({censored.mass(bin, inside), kept}, inside, wants_log);
  }
  const auto has_begun = censored.up_to(d).width > T(0),
             inside = has_begun && censored.beyond(d).width > T(0);
  const auto [lower, upper] = censored.split(d, inside);
  const bool is_lower = form == kCdf || form == kLogCdf;
  const T outside = select(is_lower ? has_begun : !has_begun, T(0), T(-kInfinity));
  const Result log =
      Result::of_odds({is_lower ? lower : upper, is_lower ? upper : lower}).or_else(inside, outside);
  if (wants_log) return log;
  const T chance = exp_or_zero(log.value);
  return Result{chance, log.excess}.scaled(chance);
}

template <class Law, class T = typename Law::Number>
TS_STAGE Censored<Law> censor(const Law& law, const Times<T>& at) {
  return {law, at.pwindow, at.growth_rate, at.L, at.D};
}

template <class Delay, int Parameters, class = std::make_integer_sequence<int, Parameters>>
struct CensoredOp;

// The shared terms read all but d and swindow.
template <class Delay, int Parameters, int... I>
struct CensoredOp<Delay, Parameters, std::integer_sequence<int, I...>>
    : Op<1, 6 + Parameters, (1u << (7 + Parameters)) - 1 - 0b1010> {
  static constexpr const char *kName = Delay::kName, *kDaysName = Delay::kDaysName;
  static constexpr bool kIsIterative = true;
  static constexpr int kDay = 1, kTimes = 6, kParameters = Parameters, kFirstParameter = 1 + kTimes;
  // A sweep's panels grow in number with growth_rate * pwindow.
  static constexpr double kLargestGrowth = 500;

  template <class T, int>
  using Each = T;

  TS_INLINE static Domain domain(double, double d, double pwindow, double swindow, double L, double D,
                                 double growth_rate, Each<double, I>... x) {
    return domain_of(!is_nan(d) && is_nonnegative(pwindow) && swindow >= 0 && L < D && D > 0 &&
                     abs(growth_rate * pwindow) <= kLargestGrowth && Delay::is_valid(x...));
  }

  // A bound or a width, made infinite if it ends where the density is less than nothing to any ordinary
  // element.
  template <class T>
  TS_INLINE static T unbounded(T code, T bound, T end, Each<T, I>... x) {
    if constexpr (!kIsWide<T>) {
      const auto is_finite = end > T(0) && end < T(kInfinity);
      if (any(is_finite))
        return select(is_finite && Delay::log_z(code, end, x...) > T(200), T(kInfinity), bound);
    }
    return bound;
  }

  // Up to z = e^199, a piece's integral of about 1 / z^2 is far from underflow.
  template <class T>
  TS_INLINE static auto ordinary(T code, T d, T pwindow, T swindow, T L, T D, T growth_rate,
                                 Each<T, I>... x) {
    const auto is_time = [](const T& t) { return is_within<60>(t) || t == T(0); };
    const auto is_bound = [&](const T& t) { return is_time(t) || t == T(kInfinity); };
    const auto finite = [](const T& t) { return select(t < T(kInfinity), t, T(0)); };
    const T width = finite(unbounded(code, swindow, d + swindow - pwindow, x...));
    const T last = finite(unbounded(code, D, D - pwindow, x...));
    const T latest = larger(larger(magnitude(d) + width, T(0x1p-60)), larger(L, last));
    return is_time(magnitude(d)) && is_time(pwindow) && is_bound(swindow) && (is_time(L) || L < T(0)) &&
           is_bound(D) && L < D && D > T(0) && magnitude(growth_rate) < T(0x1p60) &&
           magnitude(growth_rate * pwindow) < T(50) && Delay::is_ordinary(x...) &&
           Delay::log_z(code, latest, x...) < T(199);
  }

  // The mass that truncation keeps.
  template <class T>
  TS_INLINE static Mass<T, Parameters> terms(T code, T, T pwindow, T, T L, T D, T growth_rate,
                                             Each<T, I>... x) {
    if constexpr (kIsSingle<T>) {
      return {};
    } else {
      auto lanes = T(0) == T(0);
      if constexpr (!kIsWide<T>) lanes = ordinary(code, T(0), pwindow, T(0), L, D, growth_rate, x...);
      if (!any(lanes) || form_of(code) < kMass) return Mass<T, Parameters>::zero();
      D = unbounded(code, D, D - pwindow, x...);
      return censor(Delay::law(code, x...), Times<T>{T(0), pwindow, T(0), L, D, growth_rate}).kept(lanes);
    }
  }

  template <class T>
  TS_INLINE static T eval(T code, T d, T pwindow, T swindow, T L, T D, T growth_rate, Each<T, I>... x,
                          const Mass<T, Parameters>& kept, Partials<T, kTimes + Parameters>& partials) {
    const Form form = form_of(code);
    D = unbounded(code, D, D - pwindow, x...),
    swindow = unbounded(code, swindow, d + swindow - pwindow, x...);
    TS_KEEP_LOOP
    for (int i = 0; i < kTimes; ++i) {
      if (!partials.wants(i)) continue;
      // Nested duals of Wide numbers would treble the CUDA build, and the stack of a Hessian's kernel.
      if constexpr (kIsDual<T> && kIsWide<T>) {
        partials[i] = T(kNaN, kNaN);
      } else {
        const auto seeded = [&](const T& t, int position) { return Dual<T>(t, T(double(position == i))); };
        const Times<Dual<T>> at{seeded(d, 0), seeded(pwindow, 1), seeded(swindow, 2),
                                seeded(L, 3), seeded(D, 4),       seeded(growth_rate, 5)};
        const auto censored = censor(Delay::law(Dual<T>(code, T(0)), Dual<T>(x, T(0))...), at);
        const auto moving =
            form < kMass ? Mass<Dual<T>, Parameters>::zero() : censored.kept(at.D > Dual<T>(0));
        partials[i] = probability(form, censored, at.d, at.swindow, moving).value.tangent;
      }
    }
    const auto censored = censor(Delay::law(code, x...), Times<T>{d, pwindow, swindow, L, D, growth_rate});
    const auto result = probability(form, censored, d, swindow, kept);
    const auto own = Delay::partials(code, censored.law().partials(result.excess), x...);
    for (int i = 0; i < Parameters; ++i) partials[kTimes + i] = own[i];
    return result.value;
  }

  template <class T, class Emit>
  TS_STAGE static void days(const Array<T, kFirstParameter + Parameters>& x, int64_t first, int64_t end,
                            const Emit& emit) {
    const Times<T> at{x[1], x[2], x[3], x[4], unbounded(x[0], x[5], x[5] - x[2], x[kFirstParameter + I]...),
                      x[6]};
    const auto censored = censor(Delay::law(x[0], x[kFirstParameter + I]...), at);
    const auto kept = censored.kept(at.D > T(0));
    const bool wants_log = form_of(x[0]) == kLogMass;
    censored.for_each_day(
        first, end, [&](int64_t day, const MaskOf<T>& inside, const Mass<T, Parameters>& mass) {
          const auto result = Probability<T, Parameters>::of_bin({mass, kept}, inside, wants_log);
          const auto own =
              Delay::partials(x[0], censored.law().partials(result.excess), x[kFirstParameter + I]...);
          emit(day, Array<T, 1 + Parameters>{result.value, own[I]...});
        });
  }

 private:
  template <class T>
  TS_INLINE static Form form_of(const T& code) {
    int form = kCdf;
    while (form < kLogMass && !any(code == T(double(form)) || code == T(double(form + kByRate)))) ++form;
    return Form(form);
  }
};

using Family = OpList<CensoredOp<LogNormalDelay, 2>, CensoredOp<GeneralizedGammaDelay, 3>>;

}  // namespace ts::delays
