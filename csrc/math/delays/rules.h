// Gauss-Legendre rules on (-1/2, 1/2), of which each lane takes the smallest that is exact to rounding for
// it. The constants are from tools/quadrature_rules.py.
#pragma once

#include "math/delays/mass.h"

namespace ts::delays {

template <class T>
class Rule {
 public:
  // The 24-point rule.
  TS_INLINE Rule() : pairs_(kMostPairs), only_(3) {
    for (auto& mask : fits_) mask = T(0) == T(1);
  }

  // Given how far a log density's slope and the square root of its curvature take it over the interval. The
  // limits were found by search, and derivatives need some room within them. `lanes` loses those for which no
  // rule will do.
  TS_INLINE Rule(const T& steep_squared, const T& curved_squared, MaskOf<T>& lanes) : pairs_(4), only_(0) {
    const auto fits = [&](double steep, double curved) {
      return fma(steep_squared, T(1 / (steep * steep)), curved_squared * T(1 / (curved * curved))) <=
             T(kIsDual<T> ? 0.7 : 1);
    };
    fits_[0] = fits(2.35, 1.0), fits_[1] = fits(8.2, 2.7), fits_[2] = fits(17, 4.5);
    // Moving all the nodes of a steep interval costs a derivative the square of the steepness in roundings.
    lanes = lanes && (kIsDual<T> ? fits_[2] : fits(44, 8.4));
    if (!any(lanes && !fits_[0])) return;
    only_ = -1, pairs_ = !any(lanes && !fits_[1]) ? 6 : !any(lanes && !fits_[2]) ? 8 : kMostPairs;
  }

  // Calls visit(nodes, their sizes, weights) with Size nodes at a time. Past a lane's own rule its weights
  // are 0.
  template <int Size, class Visitor>
  TS_INLINE void for_each(const Visitor& visit) const {
    static constexpr double kOffsets[4][kMostPairs] = {
        {0.091717321247824902, 0.26276620495816449, 0.39833323870681337, 0.48014492824876812},
        {0.062616704255734458, 0.1839157494990901, 0.29365897714330872, 0.38495133709715234,
         0.45205862818523743, 0.49078031712335963},
        {0.04750625491881872, 0.14080177538962946, 0.22900838882861369, 0.30893812220132187,
         0.37770220417750152, 0.43281560119391587, 0.47228751153661629, 0.49470046749582497},
        {0.032028446431302813, 0.095559433736808155, 0.15752133984808169, 0.21689675381302257,
         0.27271073569441977, 0.32404682596848778, 0.37006209578927718, 0.41000099298695146,
         0.44320776350220052, 0.46913727600136638, 0.48736427798565475, 0.49759360999851068}};
    static constexpr double kWeights[4][kMostPairs] = {
        {0.18134189168918099, 0.15685332293894364, 0.11119051722668724, 0.05061426814518813},
        {0.12457352290670139, 0.1167462682691774, 0.10158371336153296, 0.080039164271673113,
         0.053469662997659215, 0.023587668193255914},
        {0.094725305227534248, 0.091301707522461794, 0.084578259697501269, 0.074797994408288366,
         0.062314485627766936, 0.047579255841246392, 0.031126761969323946, 0.013576229705877047},
        {0.063969097673376078, 0.062918728173414148, 0.060835236463901696, 0.057752834026862801,
         0.053722135057982817, 0.048809326052056944, 0.043095080765976638, 0.036673240705540153,
         0.02964929245771839, 0.022138719408709903, 0.014265694314466832, 0.0061706148999935998}};
    const auto pick = [&](const double (&table)[4][kMostPairs], int i) {
      return select(fits_[0], T(table[0][i]),
                    select(fits_[1], T(table[1][i]), select(fits_[2], T(table[2][i]), T(table[3][i]))));
    };
    TS_KEEP_LOOP
    for (int first = 0; first < 2 * pairs_; first += Size) {
      using Group = Vector<T, Size>;
      const auto pair = [&](int j) { return Size > 1 ? first / 2 + j / 2 : first / 2; };
      const auto row = [&](const double (&table)[4][kMostPairs]) {
        if (only_ >= 0) return Group::of([&](int j) { return T(table[only_][pair(j)]); });
        return Group::of([&](int j) { return pick(table, pair(j)); });
      };
      const Group offsets = row(kOffsets);
      visit(Group::of([&](int j) { return (Size > 1 ? j : first) % 2 ? -offsets[j] : offsets[j]; }), offsets,
            row(kWeights));
    }
  }

 private:
  static constexpr int kMostPairs = 12;

  MaskOf<T> fits_[3];
  int pairs_, only_;  // only_ is the rule that all lanes take, or -1
};

// A node is one long chain of dependent steps, so a SIMD unit needs several in flight. Other number types
// only grow in code.
template <class T>
constexpr int kNodesInFlight = std::is_class_v<T> && kIsHot<T> ? 4 : 1;

}  // namespace ts::delays
