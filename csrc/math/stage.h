// What is inlined in a long formula. It runs on up to six number types, of which only the plain ones are hot.
#pragma once

#include "math/wide.h"

// A function that is compiled once, with all but the other stages in straight code.
#if defined(TS_COLD_BUILD) || defined(__CUDACC__)
#define TS_STAGE TS_OUTLINE
#else
#define TS_STAGE TS_OUTLINE __attribute__((flatten))
#endif

namespace ts {

template <class T>
constexpr bool kIsHot = !kIsDual<T> && !kIsWide<T>;

template <class Body>
TS_STAGE auto as_stage(const Body& body) {
  return body();
}

// Runs a function's body: in line for a hot type, and else as a stage that all its callers share.
template <class T, class Body>
TS_INLINE auto compiled_once(const Body& body) {
  if constexpr (kIsHot<T>) {
    return body();
  } else {
    return as_stage(body);
  }
}

}  // namespace ts
