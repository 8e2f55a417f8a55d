// Only these functions are compiled for AVX2, and they run only where the CPU reports it.
#if defined(__x86_64__) || defined(_M_X64)

#include <immintrin.h>

#include <array>

#include "text/kernels.hpp"
#include "text/normal_form.hpp"
#include "text/word_patterns.hpp"

#if defined(_MSC_VER)
#include <intrin.h>
#endif
#if defined(__GNUC__) || defined(__clang__)
#define VECTOR_CODE __attribute__((target("avx2,bmi,bmi2,popcnt")))
#else
#define VECTOR_CODE
#endif

namespace tokembed {
namespace {

using Vector = __m256i;
constexpr size_t kLanes = 32;
constexpr const char* kName = "avx2";

VECTOR_CODE inline Vector load_vector(const void* p) { return _mm256_loadu_si256(static_cast<const Vector*>(p)); }
VECTOR_CODE inline Vector splat(int byte) { return _mm256_set1_epi8(static_cast<char>(byte)); }
VECTOR_CODE inline uint64_t mask(Vector v) { return static_cast<uint32_t>(_mm256_movemask_epi8(v)); }

VECTOR_CODE inline Vector narrow(const uint8_t* p) { return load_vector(p); }

// Packing saturates signed numbers and interleaves the two halves of its operands, hence the minimum and the permute.
VECTOR_CODE inline Vector pack(Vector low, Vector high) {
    const Vector top = _mm256_set1_epi16(0xFF);
    return _mm256_permute4x64_epi64(_mm256_packus_epi16(_mm256_min_epu16(low, top), _mm256_min_epu16(high, top)), 0xD8);
}
VECTOR_CODE inline Vector narrow(const uint16_t* p) { return pack(load_vector(p), load_vector(p + 16)); }
VECTOR_CODE inline Vector halve(const uint32_t* p) {
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(load_vector(p), load_vector(p + 8)), 0xD8);
}
VECTOR_CODE inline Vector narrow(const uint32_t* p) { return pack(halve(p), halve(p + 16)); }

VECTOR_CODE inline void store(uint8_t* out, Vector v) { _mm256_storeu_si256(reinterpret_cast<Vector*>(out), v); }

VECTOR_CODE inline void store_widened(uint32_t* out, const uint8_t* bytes, uint32_t base, uint32_t offset) {
    const Vector wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
    const Vector added =
        _mm256_add_epi32(_mm256_set1_epi32(static_cast<int>(base)), _mm256_set1_epi32(static_cast<int>(offset)));
    _mm256_storeu_si256(reinterpret_cast<Vector*>(out), _mm256_add_epi32(wide, added));
}

// The comparison is signed, so the range is first moved to the lowest numbers.
VECTOR_CODE inline Vector between(Vector v, int first, int last) {
    return _mm256_cmpgt_epi8(splat(last - first - 127), _mm256_add_epi8(v, splat(128 - first)));
}
VECTOR_CODE inline Vector lower(Vector v) {
    return _mm256_or_si256(v, _mm256_and_si256(between(v, 'A', 'Z'), splat(0x20)));
}
VECTOR_CODE inline uint64_t unprintable(Vector v) { return mask(between(v, ' ', 0x7E)) ^ 0xFFFFFFFF; }

VECTOR_CODE inline uint64_t separators(Vector v) {
    const Vector high = _mm256_cmpeq_epi8(_mm256_max_epu8(v, splat(kFirstSeparator)), v);
    return mask(_mm256_or_si256(high, _mm256_cmpeq_epi8(v, splat(' '))));
}

VECTOR_CODE inline uint64_t in_set(Vector v, const AsciiSet& set) {
    const Vector columns = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(set.columns)));
    const Vector bits = _mm256_set1_epi64x(static_cast<long long>(0x8040201008040201));
    const Vector row = _mm256_shuffle_epi8(bits, _mm256_and_si256(_mm256_srli_epi16(v, 4), splat(7)));
    // The shuffle gives zero for a byte beyond ASCII.
    return mask(_mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(columns, v), row), row));
}

VECTOR_CODE inline Vector equal(Vector a, Vector b) { return _mm256_cmpeq_epi8(a, b); }
VECTOR_CODE inline Vector both(Vector a, Vector b) { return _mm256_and_si256(a, b); }
VECTOR_CODE inline Vector either(Vector a, Vector b) { return _mm256_or_si256(a, b); }
template <unsigned Bit>
VECTOR_CODE inline uint64_t with_bit(Vector v) {
    constexpr int kShift = (Bit < 128) + (Bit < 64) + (Bit < 32) + (Bit < 16) + (Bit < 8) + (Bit < 4) + (Bit < 2);
    return mask(_mm256_slli_epi16(v, kShift));
}

VECTOR_CODE inline uint32_t first_bit(uint64_t bits) { return static_cast<uint32_t>(_tzcnt_u64(bits)); }
VECTOR_CODE inline uint32_t bit_count(uint64_t bits) { return static_cast<uint32_t>(_mm_popcnt_u64(bits)); }

#include "text/kernel_loops.inc"

bool cpu_has_avx2() {
#if defined(_MSC_VER)
    int info[4];
    __cpuid(info, 1);
    const bool saves_registers = (info[2] >> 27 & 1) && (_xgetbv(0) & 6) == 6;
    __cpuidex(info, 7, 0);
    return saves_registers && (info[1] & 0x128) == 0x128;  // BMI1, AVX2 and BMI2
#else
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#endif
}

}  // namespace

const Kernels& best_kernels() { return cpu_has_avx2() ? kVector : plain_kernels(); }

}  // namespace tokembed

#endif
