/* A step from a stored gradient: an algorithm's terms, clipping, then the rule of torch.optim. */
#include <math.h>

#include "kernel.h"

/* What a step does to each number, beside its rule. */
typedef struct {
    const Floats *from, *gradient;
    Floats *to;
    float clipping, decay; /* the rule sees clipping * gradient + decay * weight */
    float keep, lr;        /* to = keep * from - lr * the rule's direction */
    bool is_first;         /* then the optimiser's memory holds nothing yet */
} Step;

INLINE Floats gradient_at(const Step s, Index k) {
    return s.clipping * s.gradient[k] + s.decay * s.from[k];
}
INLINE void descend(const Step s, Index k, Floats direction) {
    s.to[k] = s.keep * s.from[k] - s.lr * direction;
}
INLINE Floats recall(const Step s, const Floats *memory, Index k, float at_first) {
    return s.is_first ? splat(at_first) : memory[k];
}

static void sgd(const Stepper *stepper, const Step s) {
    const float momentum = stepper->pair->momentum, inflow = 1 - stepper->optimizer->dampening;
    const Index size = stepper->size, looks_ahead = stepper->optimizer->variant;
    Floats *velocities = stepper->memory[0];
    if (!momentum) {
        for (Index k = 0; k < size; k++) descend(s, k, gradient_at(s, k));
        return;
    }
    for (Index k = 0; k < size; k++) {
        const Floats gradient = gradient_at(s, k);
        const Floats velocity = s.is_first ? gradient : momentum * velocities[k] + inflow * gradient;
        velocities[k] = velocity;
        descend(s, k, looks_ahead ? gradient + momentum * velocity : velocity);
    }
}

static void adam(const Stepper *stepper, Step s, Index number) {
    const Optimizer own = *stepper->optimizer;
    const float new_mean = 1 - own.beta1, old_square = own.beta2, new_square = 1 - own.beta2;
    const float unbias = 1 / sqrt(1 - pow(own.beta2, number)), eps = own.eps;
    Floats *means = stepper->memory[0], *squares = stepper->memory[1], *peaks = stepper->memory[2];
    s.lr /= 1 - pow(own.beta1, number);
    for (Index k = 0, size = stepper->size; k < size; k++) {
        const Floats gradient = gradient_at(s, k), old = recall(s, means, k, 0);
        const Floats mean = means[k] = old + new_mean * (gradient - old);
        Floats square = old_square * recall(s, squares, k, 0) + new_square * gradient * gradient;
        squares[k] = square;
        if (own.variant) {
            const Floats peak = recall(s, peaks, k, 0);
            square = peaks[k] = where(peak > square, peak, square);
        }
        descend(s, k, mean / (square_root(square) * unbias + eps));
    }
}

static void adagrad(const Stepper *stepper, Step s, Index number) {
    const float initial = stepper->optimizer->initial_sum, eps = stepper->optimizer->eps;
    Floats *sums = stepper->memory[0];
    s.lr /= 1 + (number - 1) * stepper->optimizer->lr_decay;
    for (Index k = 0, size = stepper->size; k < size; k++) {
        const Floats gradient = gradient_at(s, k);
        sums[k] = recall(s, sums, k, initial) + gradient * gradient;
        descend(s, k, gradient / (square_root(sums[k]) + eps));
    }
}

static void rmsprop(const Stepper *stepper, const Step s) {
    const Optimizer own = *stepper->optimizer;
    const float old = own.beta2, fresh = 1 - own.beta2, eps = own.eps;
    const float momentum = stepper->pair->momentum;
    Floats *squares = stepper->memory[0], *means = stepper->memory[1], *velocities = stepper->memory[2];
    for (Index k = 0, size = stepper->size; k < size; k++) {
        const Floats gradient = gradient_at(s, k);
        Floats square = squares[k] = old * recall(s, squares, k, 0) + fresh * gradient * gradient;
        if (own.variant) {
            const Floats mean = recall(s, means, k, 0);
            means[k] = mean + fresh * (gradient - mean);
            square -= means[k] * means[k];
        }
        Floats direction = gradient / (square_root(square) + eps);
        if (momentum) direction = velocities[k] = momentum * recall(s, velocities, k, 0) + direction;
        descend(s, k, direction);
    }
}

static float length_of(const Floats *vector, Index size) {
    Floats sums[4] = {0};
    Index k = 0;
    for (; k + 4 <= size; k += 4)
        UNROLLED for (int i = 0; i < 4; i++) sums[i] += vector[k + i] * vector[k + i];
    for (; k < size; k++) sums[0] += vector[k] * vector[k];
    return sqrtf(lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3])));
}

void take_step(const Stepper *stepper, Index number, const Floats *from, Floats *to) {
    const Pair *pair = stepper->pair;
    const Floats *start = stepper->start, *shift = stepper->shift;
    const Index size = stepper->size;
    const float mu = pair->mu;
    Floats *gradient = stepper->gradient;
    if (mu) for (Index k = 0; k < size; k++) gradient[k] += mu * (from[k] - start[k]);
    if (shift) for (Index k = 0; k < size; k++) gradient[k] += shift[k];

    Step step = {from, gradient, to, 1, pair->weight_decay, 1, pair->lr, number == 1};
    if (pair->grad_clip > 0) {
        const float factor = (float)pair->grad_clip / (length_of(gradient, size) + 1e-6f);
        step.clipping = factor > 1 ? 1 : factor; /* NaN stays, as in torch */
    }
    if (stepper->optimizer->is_decoupled) {
        step.decay = 0;
        step.keep = 1 - pair->lr * pair->weight_decay;
    }
    switch (stepper->optimizer->rule) {
    case SGD: sgd(stepper, step); break;
    case ADAM: adam(stepper, step, number); break;
    case ADAGRAD: adagrad(stepper, step, number); break;
    case RMSPROP: rmsprop(stepper, step); break;
    }
}
