/* Vectors of floats. All files are compiled once for each instruction set, which fixes LANES. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#elif defined(__AVX2__)
#define LANES 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#else
#define LANES 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#define LANE_NUMBERS 0, 1, 2, 3
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef int64_t Index;
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES))); /* a mask is -1 or 0 */
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

#if defined(__clang__)
#define INTERLEAVED(a, b, halves) __builtin_shufflevector(a, b, halves)
#else
#define INTERLEAVED(a, b, halves) __builtin_shuffle(a, b, (Ints){halves})
#endif

INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }
INLINE Index larger(Index a, Index b) { return a > b ? a : b; }

/* The vectors that `count` numbers fill. */
INLINE Index vectors_for(Index count) { return (count + LANES - 1) / LANES; }

INLINE Floats splat(float x) { return x - (Floats){0}; }
INLINE Ints lane_numbers(void) { return (Ints){LANE_NUMBERS}; }
INLINE Floats where(Ints mask, Floats a, Floats b) {
    return (Floats)((mask & (Ints)a) | (~mask & (Ints)b));
}
INLINE Floats only_where(Ints mask, Floats a) { return (Floats)(mask & (Ints)a); }
INLINE Floats magnitude(Floats x) { return (Floats)((Bits)x & 0x7FFFFFFFu); }

/* `b` where either is NaN. */
INLINE Floats maximum(Floats a, Floats b) {
#if LANES == 16
    return (Floats)_mm512_max_ps((__m512)a, (__m512)b);
#elif LANES == 8
    return (Floats)_mm256_max_ps((__m256)a, (__m256)b);
#else
    return where(a > b, a, b);
#endif
}

INLINE float lane_sum(Floats x) {
    float sum = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

INLINE int any_lane(Ints mask) {
#if LANES == 16
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif LANES == 8
    return _mm256_movemask_ps((__m256)mask) != 0;
#else
    return (mask[0] | mask[1] | mask[2] | mask[3]) != 0;
#endif
}

INLINE Floats square_root(Floats x) {
#if LANES == 16
    return (Floats)_mm512_sqrt_ps((__m512)x);
#elif LANES == 8
    return (Floats)_mm256_sqrt_ps((__m256)x);
#else
    UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
}

/* e^x for x <= 0, within 2e-7 of its value. NaN stays NaN.

   With x = n ln 2 + r, a polynomial gives e^r, and n goes into the exponent's bits. Adding ROUNDER
   rounds a float to a whole number, which then stands in its lowest bits. */
INLINE Floats exp_of_negative(Floats x) {
    const float ROUNDER = 0x1.8p23f, LN2_HIGH = 0.693359375f, LN2_LOW = -2.12194440e-4f;
    x = maximum(splat(-87), x);
    const Floats biased = x * 1.442695041f + ROUNDER, n = biased - ROUNDER;
    const Floats r = (x - n * LN2_HIGH) - n * LN2_LOW, square = r * r;
    const Floats high = (1.0f / 24 + r * (1.0f / 120)) + square * (1.0f / 720 + r * (1.0f / 5040));
    const Floats series = (1.0f + r) + square * ((0.5f + r * (1.0f / 6)) + square * high);
    return series * (Floats)(((Bits)biased << 23) + 0x3F800000u);
}

INLINE Floats sigmoid(Floats x) {
    const Floats e = exp_of_negative(-magnitude(x));
    return where(x < 0, e, splat(1)) / (1 + e);
}

/* Interleaving the two halves of a square log2(LANES) times transposes it. */
INLINE void transpose(Floats square[LANES]) {
    UNROLLED for (int done = 1; done < LANES; done *= 2) {
        Floats next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = INTERLEAVED(square[i], square[i + LANES / 2], LOW_HALVES);
            next[2 * i + 1] = INTERLEAVED(square[i], square[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* Lane i of the result is the sum of the lanes of square[i], which is used up. */
INLINE Floats lane_sums(Floats square[LANES]) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) {
            square[i] = INTERLEAVED(square[i], square[i + half], LOW_HALVES) +
                        INTERLEAVED(square[i], square[i + half], HIGH_HALVES);
        }
    }
    return square[0];
}

/* Arithmetic on subnormal numbers is a hundred times as slow, so they count as zero in a call. */
INLINE unsigned flush_subnormals(void) {
#if defined(__x86_64__)
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore_float_mode(unsigned mode) {
#if defined(__x86_64__)
    _mm_setcsr(mode);
#else
    (void)mode;
#endif
}
