// The few things that differ between the host compiler and nvcc.
#pragma once

#include <cstring>

#ifdef __CUDACC__
#define TS_HOST_DEVICE __host__ __device__
#else
#define TS_HOST_DEVICE
#endif

// A formula is quick only when it becomes one block of straight code, with its unused terms dropped.
// Builds that never run one on a hot path leave inlining to the compiler, and compile much faster.
#ifdef TS_COLD_BUILD
#define TS_INLINE TS_HOST_DEVICE inline
#define TS_FLATTEN
#else
#define TS_INLINE TS_HOST_DEVICE inline __attribute__((always_inline))
#define TS_FLATTEN __attribute__((flatten))
#endif
#define TS_OUTLINE TS_HOST_DEVICE __attribute__((noinline))

// On a GPU an array stays in registers only if every loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define TS_UNROLL _Pragma("unroll")
#else
#define TS_UNROLL
#endif

#ifdef __CUDA_ARCH__
#define TS_KEEP_LOOP _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define TS_KEEP_LOOP
#else
#define TS_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

namespace ts {

template <class To, class From>
TS_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace ts
