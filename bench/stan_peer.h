// What every family's Stan Math peer shares. A peer is a C function that returns the value and leaves the
// gradient on Stan's tape; stan.py fills the arrays first, in the order of the problem's data and parameters.
#pragma once

// One thread needs one tape, and not the TBB observer that this header would link in.
#define STAN_MATH_REV_CORE_INIT_CHAINABLESTACK_HPP
#include <stan/math.hpp>

using stan::math::var;
using Parameter = stan::math::var_value<Eigen::VectorXd>;  // one node for a vector: Stan's quickest layout

inline stan::math::ChainableStack tape;
inline Eigen::VectorXd reals[8];
inline std::vector<int> counts[8];  // the same arrays, as integers

extern "C" void set_array(long slot, const double* values, long size) {
  reals[slot] = Eigen::Map<const Eigen::VectorXd>(values, size);
  counts[slot].assign(values, values + size);
}

inline double differentiate(var total) {
  total.grad();
  const double value = total.val();
  stan::math::recover_memory();
  return value;
}
