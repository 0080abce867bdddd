/* The built-in criteria of criteria.py, and their gradients. */
#include <math.h>

#include "kernel.h"

INLINE Floats largest(const Floats *outputs, Index units) {
    Floats even = outputs[0], odd = outputs[units - 1]; /* two chains halve the wait */
    for (Index unit = 1; unit + 1 < units; unit += 2) {
        odd = maximum(outputs[unit], odd);
        even = maximum(outputs[unit + 1], even);
    }
    return maximum(even, odd);
}

static void softmax_errors(const Floats *outputs, const Floats *targets, Floats *errors,
                           Index units, Floats factors) {
    const Floats top = largest(outputs, units);
    Floats sum = splat(0);
    for (Index unit = 0; unit < units; unit++) {
        errors[unit] = exp_of_negative(outputs[unit] - top);
        sum += errors[unit];
    }
    const Floats scale = factors / sum;
    for (Index unit = 0; unit < units; unit++)
        errors[unit] = errors[unit] * scale - targets[unit] * factors;
}

INLINE Floats slope_of(Index loss, Floats output, Floats target) {
    const Floats gap = output - target;
    if (loss == SQUARED_ERROR) return 2 * gap;
    if (loss == LOGISTIC) return sigmoid(output) - target;
    return where(gap > 0, splat(1), where(gap < 0, splat(-1), gap));
}

/* Each row's weight, from its one-hot targets or from its single 0 or 1. */
INLINE Floats row_weights(const Network *network, const Floats *targets, Index units) {
    const float *weights = network->class_weights;
    if (!weights) return splat(1);
    if (units == 1) return where(targets[0] > 0, splat(weights[1]), splat(weights[0]));
    Floats sum = splat(0);
    for (Index unit = 0; unit < units; unit++) sum += targets[unit] * weights[unit];
    return sum;
}

void set_errors(Workspace *space, const Pass *pass, float factor) {
    const Network *network = space->network;
    const Index units = network->units[network->output];
    for (Index strip = 0; strip < vectors_for(pass->count); strip++) {
        const Floats *outputs = space->values[network->output] + strip * padded(units);
        const Floats *targets = pass->targets + strip * units;
        Floats *errors = space->errors[network->output] + strip * padded(units);
        /* The lanes past the last row repeat it, so they are finite if it is. */
        const Ints is_row = lane_numbers() < (int32_t)(pass->count - strip * LANES);
        const Floats weights = only_where(is_row, row_weights(network, targets, units));
        if (network->loss == CROSS_ENTROPY) {
            softmax_errors(outputs, targets, errors, units, weights * factor);
            continue;
        }
        const Floats factors = weights * (factor / units);
        for (Index unit = 0; unit < units; unit++)
            errors[unit] = slope_of(network->loss, outputs[unit], targets[unit]) * factors;
    }
}

static Floats logarithm(Floats x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = logf(x[lane]);
    return x;
}

static Floats row_losses(Index loss, const Floats *outputs, const Floats *targets, Index units) {
    Floats sum = splat(0);
    if (loss == CROSS_ENTROPY) {
        const Floats top = largest(outputs, units);
        Floats right = splat(0);
        for (Index unit = 0; unit < units; unit++) {
            sum += exp_of_negative(outputs[unit] - top);
            right += only_where(targets[unit] > 0, outputs[unit]);
        }
        return logarithm(sum) + (top - right);
    }
    for (Index unit = 0; unit < units; unit++) {
        const Floats z = outputs[unit], gap = z - targets[unit];
        if (loss == SQUARED_ERROR) sum += gap * gap;
        else if (loss == ABSOLUTE_ERROR) sum += magnitude(gap);
        else sum += only_where(z > 0, z) - z * targets[unit] + logarithm(1 + exp_of_negative(-magnitude(z)));
    }
    return sum / (float)units;
}

double summed_loss(const Workspace *space, const Pass *pass) {
    const Network *network = space->network;
    const Index units = network->units[network->output];
    double sum = 0;
    for (Index strip = 0; strip < vectors_for(pass->count); strip++) {
        const Floats *outputs = space->values[network->output] + strip * padded(units);
        const Floats *targets = pass->targets + strip * units;
        const Floats losses =
            row_losses(network->loss, outputs, targets, units) * row_weights(network, targets, units);
        for (int lane = 0; lane < smaller(LANES, pass->count - strip * LANES); lane++) sum += losses[lane];
    }
    return sum;
}
