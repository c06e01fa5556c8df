// Reading and writing packs: a thread's run of neighbouring elements, 16 bytes in the working precision.
// A dtype is looked at once for a pack, and by all threads alike, so one kernel serves them all.
#pragma once

#include <stdexcept>

#include "core/op.h"

namespace ts::cuda {

constexpr int kPackBytes = 16;
template <class Real>
constexpr int kPackWidth = kPackBytes / sizeof(Real);

constexpr int alignment_of_pack(int bytes) { return bytes < kPackBytes ? bytes : kPackBytes; }

// What one instruction moves, or two for wide integers.
template <class Stored, int Width>
struct alignas(alignment_of_pack(Width * sizeof(Stored))) StoredPack {
  Stored at[Width];

  // A GPU would fault where this throws.
  TS_INLINE static StoredPack* from(const void* address) {
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(address));
#else
    if (reinterpret_cast<uintptr_t>(address) % alignof(StoredPack))
      throw std::logic_error("a misaligned pack");
#endif
    return static_cast<StoredPack*>(const_cast<void*>(address));
  }
};

// What is not the commonest case is a function of its own, so that a kernel holds one copy of it.
template <class Real>
TS_OUTLINE Real load_element(const void* data, int64_t offset, DType dtype, bool exact = false) {
  return visit(dtype, [&](auto type) { return to_working<Real>(read<decltype(type)>(data, offset), exact); });
}

template <class Real>
TS_OUTLINE void store_element(void* data, int64_t offset, DType dtype, Real value) {
  visit_floating(dtype,
                 [&](auto type) { static_cast<decltype(type)*>(data)[offset] = decltype(type)(value); });
}

// Whether packs of a narrower dtype move whole. If so, calls visitor with a value of that type.
template <class Real, class Visitor>
TS_INLINE bool visit_packed_floating(DType dtype, const Visitor& visitor) {
  if constexpr (kIsSingle<Real>) {
    if (dtype == DType::kBFloat16) return visitor(BFloat16{}), true;
    if (dtype == DType::kFloat16) return visitor(Float16{}), true;
  } else {
    if (dtype == DType::kFloat32) return visitor(float{}), true;
  }
  return false;
}

template <class Stored, class Real, int Width>
TS_INLINE Array<Real, Width> read_pack(const char* address) {
  const auto stored = *StoredPack<Stored, Width>::from(address);
  Array<Real, Width> pack;
  TS_UNROLL
  for (int lane = 0; lane < Width; ++lane) pack[lane] = Real(stored.at[lane]);
  return pack;
}

template <class Stored, class Real, int Width>
TS_INLINE void write_pack(void* data, int64_t offset, const Array<Real, Width>& pack) {
  StoredPack<Stored, Width> stored;
  TS_UNROLL
  for (int lane = 0; lane < Width; ++lane) stored.at[lane] = Stored(pack[lane]);
  *StoredPack<Stored, Width>::from(static_cast<Stored*>(data) + offset) = stored;
}

// Any pack but a whole and aligned one in the working dtype. Lanes past the first `lanes` repeat the last.
template <class Real, int Width>
TS_OUTLINE Array<Real, Width> load_other_pack(const char* address, int64_t step, int lanes, DType dtype,
                                              bool is_packed, bool exact) {
  Array<Real, Width> pack{};
  const auto convert = [&](auto type) { pack = read_pack<decltype(type), Real, Width>(address); };
  if (is_packed && lanes == Width) {
    if (dtype == DType::kInt64) return convert(int64_t{}), pack;
    if (dtype == DType::kInt32) return convert(int32_t{}), pack;
    if (visit_packed_floating<Real>(dtype, convert)) return pack;
  }
  if (dtype == kDTypeOf<Real>) {
    TS_UNROLL
    for (int lane = 0; lane < Width; address += ++lane < lanes ? step : 0)
      pack[lane] = read<Real>(address, 0);
    return pack;
  }
  TS_KEEP_LOOP
  for (int lane = 0; lane < Width; address += ++lane < lanes ? step : 0) {
    TS_UNROLL
    for (int later = 1; later < Width; ++later) pack[later - 1] = pack[later];
    pack[Width - 1] = load_element<Real>(address, 0, dtype, exact);
  }
  return pack;
}

template <class Real, int Width>
TS_OUTLINE void store_other_pack(void* data, int64_t offset, Array<Real, Width> pack, int lanes, DType dtype,
                                 bool is_packed) {
  const auto convert = [&](auto type) { write_pack<decltype(type)>(data, offset, pack); };
  if (is_packed && lanes == Width && visit_packed_floating<Real>(dtype, convert)) return;
  if (dtype == kDTypeOf<Real>) {
    TS_UNROLL
    for (int lane = 0; lane < Width; ++lane) {
      if (lane < lanes) static_cast<Real*>(data)[offset + lane] = pack[lane];
    }
    return;
  }
  TS_KEEP_LOOP
  for (int lane = 0; lane < lanes; ++lane) {
    store_element(data, offset + lane, dtype, pack[0]);
    TS_UNROLL
    for (int later = 1; later < Width; ++later) pack[later - 1] = pack[later];
  }
}

// An input, whose offsets and strides count bytes.
struct Source {
  const char* data = nullptr;  // null for a constant
  double constant = 0;
  float single_constant = 0;
  DType dtype = DType::kFloat64;
  bool exact = false;      // see to_working
  bool is_packed = false;  // each whole pack is contiguous and aligned
  int direct_lanes = 0;    // the width, if it is packed and in the working dtype
  int64_t step = 0;        // from one lane to the next
  int64_t leap = 0;        // from one of a thread's packs to its next
  int64_t strides[kMaxRank] = {};

  template <class Real>
  TS_INLINE Real load(int64_t offset) const {
    if (data) return load_element<Real>(data + offset, 0, dtype, exact);
    return kIsSingle<Real> ? Real(single_constant) : Real(constant);
  }

  template <class Real, int Width>
  TS_INLINE Array<Real, Width> load_pack(int64_t offset, int lanes) const {
    if (lanes == direct_lanes) return read_pack<Real, Real, Width>(data + offset);
    if (step != 0) return load_other_pack<Real, Width>(data + offset, step, lanes, dtype, is_packed, exact);
    const Real value = dtype == kDTypeOf<Real> && data ? read<Real>(data + offset, 0) : load<Real>(offset);
    Array<Real, Width> pack;
    TS_UNROLL
    for (int lane = 0; lane < Width; ++lane) pack[lane] = value;
    return pack;
  }
};

// An output, or the array that holds each thread's share of it. Offsets count elements.
struct Sink {
  enum Kind {
    kUnwanted,
    kWhole,  // a number for each element of the job
    kGroup,  // summed over the members of each group
    kTotal   // summed over everything
  };
  void* data = nullptr;
  Kind kind = kUnwanted;
  DType dtype = DType::kFloat64;
  bool is_packed = false;
  int direct_lanes = 0;

  TS_INLINE bool is_summed() const { return kind >= kGroup; }
  TS_INLINE void store(int64_t offset, double value) const { store_element(data, offset, dtype, value); }
  TS_INLINE void add(int64_t offset, double value) const {
    store(offset, value + load_element<double>(data, offset, dtype));
  }

  // Does nothing unless the output is whole.
  template <class Real, int Width>
  TS_INLINE void store_pack(int64_t offset, const Array<Real, Width>& pack, int lanes) const {
    if (lanes == direct_lanes) return write_pack<Real>(data, offset, pack);
    if (kind == kWhole) store_other_pack(data, offset, pack, lanes, dtype, is_packed);
  }
};

}  // namespace ts::cuda
