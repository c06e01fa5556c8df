// The element types of tensors, and reading and writing one element.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/platform.h"

namespace ts {

enum class DType : uint8_t {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt16,
  kInt8,
  kUInt64,
  kUInt32,
  kUInt16,
  kUInt8
};

template <class Real>
constexpr DType kDTypeOf = std::is_same_v<Real, float> ? DType::kFloat32 : DType::kFloat64;

// IEEE binary16: a float with the exponent bias 112 lower and 13 fewer mantissa bits.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  TS_INLINE explicit Float16(float x) {
    const uint32_t sign = (bit_cast<uint32_t>(x) >> 16) & 0x8000;
    const uint32_t size = bit_cast<uint32_t>(x) & 0x7fffffff;
    const float magnitude = bit_cast<float>(size);
    // Adding 0.5 leaves the float's last bit at 2^-24, which rounds a subnormal for us.
    const uint32_t subnormal = bit_cast<uint32_t>(magnitude + 0.5f) - bit_cast<uint32_t>(0.5f);
    const uint32_t normal = (size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    const uint32_t finite = magnitude < 0x1p-14f ? subnormal : normal;
    bits = uint16_t(sign | (x != x ? 0x7e00 : magnitude >= 65520.0f ? 0x7c00 : finite));
  }
  TS_INLINE operator float() const {
    const uint32_t size = bits & 0x7fffu;
    const uint32_t normal = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
    const uint32_t magnitude = size < 0x400 ? bit_cast<uint32_t>(float(int(size)) * 0x1p-24f) : normal;
    return bit_cast<float>(magnitude | (bits & 0x8000u) << 16);
  }
};

// The upper half of a float, rounded to nearest even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  TS_INLINE explicit BFloat16(float x) {
    const uint32_t wide = bit_cast<uint32_t>(x);
    bits = uint16_t(x != x ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16);
  }
  TS_INLINE operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

// Calls visitor with a value of the C++ type that a floating dtype stands for.
template <class Visitor>
TS_INLINE auto visit_floating(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kFloat32:
      return visitor(float{});
    case DType::kFloat16:
      return visitor(Float16{});
    case DType::kBFloat16:
      return visitor(BFloat16{});
    default:
      return visitor(double{});
  }
}

template <class Visitor>
TS_INLINE auto visit(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kInt64:
      return visitor(int64_t{});
    case DType::kInt32:
      return visitor(int32_t{});
    case DType::kInt16:
      return visitor(int16_t{});
    case DType::kInt8:
      return visitor(int8_t{});
    case DType::kUInt64:
      return visitor(uint64_t{});
    case DType::kUInt32:
      return visitor(uint32_t{});
    case DType::kUInt16:
      return visitor(uint16_t{});
    case DType::kUInt8:
      return visitor(uint8_t{});
    default:
      return visit_floating(dtype, visitor);
  }
}

TS_INLINE int element_size(DType dtype) {
  return visit(dtype, [](auto element) { return int(sizeof element); });
}

// Element `index` of an array. On the host it need not be aligned.
template <class Stored>
TS_INLINE Stored read(const void* data, int64_t index) {
#ifdef __CUDA_ARCH__
  return static_cast<const Stored*>(data)[index];
#else
  Stored element;
  memcpy(&element, static_cast<const char*>(data) + index * int64_t(sizeof element), sizeof element);
  return element;
#endif
}

// x in the working precision. A double that a float cannot stand for (one beyond its range, or with
// `exact` any that would be rounded) becomes NaN, which sends its element to the double kernel.
template <class Real, class Stored>
TS_INLINE Real to_working(Stored x, bool exact) {
  const Real rounded = Real(x);
  if constexpr (std::is_same_v<Real, float> && std::is_same_v<Stored, double>) {
    const bool close =
        double(rounded) == x || ::fabs(double(rounded) - x) < (exact ? 0 : 0x1p-23) * ::fabs(x);
    return close ? rounded : NAN;
  }
  return rounded;
}

}  // namespace ts
