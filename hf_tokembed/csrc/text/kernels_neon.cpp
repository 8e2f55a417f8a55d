// Every 64-bit Arm CPU has NEON, so nothing is checked at run time.
#if defined(__aarch64__)

#include <arm_neon.h>

#include <array>

#include "text/kernels.hpp"
#include "text/normal_form.hpp"
#include "text/word_patterns.hpp"

#define VECTOR_CODE

namespace tokembed {
namespace {

using Vector = uint8x16_t;
constexpr size_t kLanes = 16;
constexpr const char* kName = "neon";

inline Vector lane_bits() { return vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201)); }

inline uint64_t mask(Vector v) {
    const Vector bits = vandq_u8(v, lane_bits());
    return uint64_t{vaddv_u8(vget_low_u8(bits))} | uint64_t{vaddv_u8(vget_high_u8(bits))} << 8;
}

inline Vector narrow(const uint8_t* p) { return vld1q_u8(p); }
inline Vector pack(uint16x8_t low, uint16x8_t high) { return vqmovn_high_u16(vqmovn_u16(low), high); }
inline Vector narrow(const uint16_t* p) { return pack(vld1q_u16(p), vld1q_u16(p + 8)); }
inline uint16x8_t halve(const uint32_t* p) { return vqmovn_high_u32(vqmovn_u32(vld1q_u32(p)), vld1q_u32(p + 4)); }
inline Vector narrow(const uint32_t* p) { return pack(halve(p), halve(p + 8)); }

inline void store(uint8_t* out, Vector v) { vst1q_u8(out, v); }

inline void store_widened(uint32_t* out, const uint8_t* bytes, uint32_t base, uint32_t offset) {
    const uint16x8_t wide = vmovl_u8(vld1_u8(bytes));
    vst1q_u32(out, vaddw_u16(vdupq_n_u32(base + offset), vget_low_u16(wide)));
    vst1q_u32(out + 4, vaddw_high_u16(vdupq_n_u32(base + offset), wide));
}

inline Vector between(Vector v, uint8_t first, uint8_t last) {
    return vandq_u8(vcgeq_u8(v, vdupq_n_u8(first)), vcleq_u8(v, vdupq_n_u8(last)));
}
inline Vector lower(Vector v) { return vorrq_u8(v, vandq_u8(between(v, 'A', 'Z'), vdupq_n_u8(0x20))); }
inline uint64_t unprintable(Vector v) { return mask(vmvnq_u8(between(v, ' ', 0x7E))); }

inline uint64_t separators(Vector v) {
    return mask(vorrq_u8(vcgeq_u8(v, vdupq_n_u8(kFirstSeparator)), vceqq_u8(v, vdupq_n_u8(' '))));
}

inline uint64_t in_set(Vector v, const AsciiSet& set) {
    // The lookup gives zero for an index past the table, which a byte beyond ASCII keeps.
    const Vector column = vqtbl1q_u8(vld1q_u8(set.columns), vandq_u8(v, vdupq_n_u8(0x8F)));
    return mask(vtstq_u8(column, vqtbl1q_u8(lane_bits(), vshrq_n_u8(v, 4))));
}

inline Vector splat(int byte) { return vdupq_n_u8(static_cast<uint8_t>(byte)); }
inline Vector equal(Vector a, Vector b) { return vceqq_u8(a, b); }
inline Vector both(Vector a, Vector b) { return vandq_u8(a, b); }
inline Vector either(Vector a, Vector b) { return vorrq_u8(a, b); }
template <unsigned Bit>
inline uint64_t with_bit(Vector v) {
    return mask(vtstq_u8(v, splat(Bit)));
}

inline uint32_t first_bit(uint64_t bits) { return static_cast<uint32_t>(__builtin_ctzll(bits)); }
inline uint32_t bit_count(uint64_t bits) { return static_cast<uint32_t>(__builtin_popcountll(bits)); }

#include "text/kernel_loops.inc"

}  // namespace

const Kernels& best_kernels() { return kVector; }

}  // namespace tokembed

#endif
