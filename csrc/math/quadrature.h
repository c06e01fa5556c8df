// Rules that turn a long series into a short one. The constants are from tools/quadrature_rules.py.
#pragma once

#include "math/number.h"

namespace ts {

// Calls visit(node, weight) for each point of the 32-point Gauss-Legendre rule on (0, 1). It integrates
// e^(-s t - c t^2) to rounding for s + c up to 46.
template <class Visitor>
TS_INLINE void for_each_gauss_node(const Visitor& visit) {
  constexpr double kNodes[] = {
      0.47584616715613084,  0.42776401920860175,  0.38035631887393146,   0.33406569885893618,
      0.28932436193468233,  0.2465500455338853,   0.20614212137961884,   0.1684778665348924,
      0.13390894062985516,  0.1027581020160288,   0.075316193133715015,  0.051839422116973938,
      0.032546962031130155, 0.017618872206246785, 0.0071942442273658323, 0.0013680690752592182};
  constexpr double kWeights[] = {
      0.0482700442573639,   0.04781936003963743,  0.046922199540402283,  0.045586939347881942,
      0.043826046502201906, 0.041655962113473378, 0.039096947893535153,  0.036172897054424253,
      0.032911111388180923, 0.029342046739267774, 0.025499029631188088,  0.02141794901111334,
      0.017136931456510717, 0.01269603265463103,  0.0081371973654528353, 0.0035093050047350483};
  TS_KEEP_LOOP
  for (int i = 0; i < 32; ++i) visit(i % 2 ? 1 - kNodes[i / 2] : kNodes[i / 2], kWeights[i / 2]);
}

// Gregory's formula: for a slowly varying f, f(0) + f(1) + ... is the integral of f from 0 on, plus the sum
// of gregory_weight(k) f(k) over k < kGregoryTerms. Its error is about 0.008 times the eighth difference of
// f.
constexpr int kGregoryTerms = 8;

TS_INLINE double gregory_weight(int k) {
  constexpr double kWeights[kGregoryTerms] = {
      0.70513199955908289, -0.52587935405643739, 0.74302331349206349,  -0.79890735229276896,
      0.5880855930335097,  -0.27896081349206349, 0.076863150352733686, -0.0093565365961199295};
  return kWeights[k];
}

// The s > 0 at which slope s + curvature s^2 / 2 reaches a fall, for curvature > 0.
template <class T>
TS_INLINE T reach_of_fall(const T& slope, const T& curvature, double fall) {
  const T root = sqrt(fma(slope, slope, T(2 * fall) * curvature));
  return select(slope > T(0), T(2 * fall) / (root + slope), (root - slope) / curvature);
}

}  // namespace ts
