/* Elementwise operations, each with its derivative. */
#include <math.h>

#include "kernel.h"

typedef struct {
    Floats value, slope;
} Point;

INLINE Point scale(Floats x, float factor) { return (Point){x * factor, splat(factor)}; }

INLINE Point leaky_relu(Floats x, float slope) {
    const Floats slopes = where(x > 0, splat(1), splat(slope));
    return (Point){x * slopes, slopes};
}

INLINE Point elu(Floats x, float alpha) {
    const Floats e = alpha * exp_of_negative(-magnitude(x));
    return (Point){where(x > 0, x, e - alpha), where(x > 0, splat(1), e)};
}

INLINE Point hyperbolic_tangent(Floats x) {
    const Floats e = exp_of_negative(-2 * magnitude(x)), square = x * x;
    const Floats far = (Floats)((Bits)((1 - e) / (1 + e)) | ((Bits)x & 0x80000000u));
    /* Near zero, 1 - e has lost its digits. */
    const Floats near = x + x * square * (square * (2.0f / 15) - 1.0f / 3);
    const Floats value = where(square < 0.01f, near, far);
    return (Point){value, 1 - value * value};
}

INLINE Point logistic(Floats x) {
    const Floats value = sigmoid(x);
    return (Point){value, value * (1 - value)};
}

INLINE Point silu(Floats x) {
    const Floats gate = sigmoid(x);
    return (Point){x * gate, gate * (1 + x * (1 - gate))};
}

/* The normal distribution's tail by Abramowitz and Stegun's formula 7.1.26, within 1e-7. */
INLINE Point gelu(Floats x) {
    const Floats t = 1 / (1 + magnitude(x) * (0.3275911f * 0.70710678f));
    const Floats bell = exp_of_negative(-0.5f * x * x);
    const Floats inner = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    const Floats tail = 0.5f * bell * t * (0.254829592f + t * (-0.284496736f + t * inner));
    const Floats below = where(x < 0, tail, 1 - tail);
    return (Point){x * below, below + x * bell * 0.39894228f};
}

#define FOR_EACH_UNIT(expression)                \
    for (Index unit = 0; unit < units; unit++) { \
        const Floats x = from[unit];             \
        const Point point = expression;          \
        to[unit] = point.value;                  \
        if (slopes) slopes[unit] = point.slope;  \
    }                                            \
    break

void activate(const Operation *operation, const Floats *from, Floats *to, Floats *slopes,
              Index units) {
    const float constant = operation->constant;
    switch (operation->kind) {
    case SCALE: FOR_EACH_UNIT(scale(x, constant));
    case LEAKY_RELU: FOR_EACH_UNIT(leaky_relu(x, constant));
    case ELU: FOR_EACH_UNIT(elu(x, constant));
    case TANH: FOR_EACH_UNIT(hyperbolic_tangent(x));
    case SIGMOID: FOR_EACH_UNIT(logistic(x));
    case SILU: FOR_EACH_UNIT(silu(x));
    case GELU: FOR_EACH_UNIT(gelu(x));
    case RELU:
        _Pragma("GCC unroll 4") for (Index unit = 0; unit < units; unit++)
            to[unit] = maximum(splat(0), from[unit]);
    }
}

static uint32_t *axis_hashes(Allocations *all, Index number, int axis, Index length) {
    uint32_t *hashes = allocate(all, padded(length) * sizeof(uint32_t));
    const uint64_t key = subkey(subkey(0, number), axis);
    for (Index i = 0; hashes && i < padded(length); i++) hashes[i] = subkey(key, i) | 1;
    return hashes;
}

Hashes make_hashes(Allocations *all, Index number, Index rows, Index units) {
    return (Hashes){axis_hashes(all, number, 0, rows), axis_hashes(all, number, 1, units)};
}

double dropout_rate(const Operation *operation, const Dropping *dropping) {
    if (!dropping) return 0;
    return operation->is_tuned && !isnan(dropping->rate) ? dropping->rate : operation->constant;
}

void drop_units(double rate, const Dropping *dropping, Hashes hashes, Index strip,
                const Floats *from, Floats *to, Floats *slopes, Index units) {
    const Floats threshold = splat((rate - 0.5) * 0x1p32), gain = splat(rate < 1 ? 1 / (1 - rate) : 0);
    const Bits rows = ((const Bits *)(hashes.rows + dropping->first_row))[strip] * dropping->seed;
    for (Index unit = 0; unit < units; unit++) {
        const Floats uniforms = __builtin_convertvector((Ints)(rows * hashes.units[unit]), Floats);
        slopes[unit] = only_where(uniforms >= threshold, gain);
        to[unit] = from[unit] * slopes[unit];
    }
}
