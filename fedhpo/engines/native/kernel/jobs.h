/* What Python hands over. `jobs.py` mirrors these structs, and `engine.py` checks their content.

   Every field has eight bytes, so neither side pads. */
#pragma once

#include "simd.h"

enum Kind { LINEAR, ADD, DROPOUT, SCALE, RELU, LEAKY_RELU, ELU, TANH, SIGMOID, SILU, GELU };
enum Flow { NO_ERROR, SETS_ERROR, ADDS_ERROR };
enum Loss { CROSS_ENTROPY, SQUARED_ERROR, ABSOLUTE_ERROR, LOGISTIC };
enum Rule { SGD, ADAM, ADAGRAD, RMSPROP };

/* One step of a forward pass, from buffer to buffer. Buffer 0 holds the inputs. */
typedef struct {
    Index kind;
    Index source, other, target; /* `other` is ADD's; an elementwise target may be its source */
    Index source_flow, other_flow; /* what the backward pass does to their errors */
    Index number;  /* LINEAR: its layer. DROPOUT: its place among the calls, which keys its masks */
    Index is_tuned; /* DROPOUT: whether a pair's rate replaces `constant` */
    double constant; /* a rate, a factor, a slope or ELU's alpha */
} Operation;

typedef struct {
    Index inputs, outputs, has_bias;
} Layer;

typedef struct {
    const Operation *operations;
    const Layer *layers;
    const Index *units; /* of each buffer */
    const float *class_weights; /* or null; one for each output, and two for a single output */
    Index operation_count, layer_count, buffer_count, output, loss;
} Network;

/* A parameter of all trials. A model is two for each layer: weight [outputs][inputs], then bias. */
typedef struct {
    float *first;
    Index stride; /* floats from one trial to the next */
} Tensor;

typedef struct {
    const float *x;       /* [rows][inputs] */
    const Index *classes; /* [rows], or null */
    const float *numbers; /* [rows][outputs], or null */
    const Index *offsets; /* [clients + 1] */
} Split;

/* The arguments of torch's optimisers, beside those in a Pair. */
typedef struct {
    Index rule;
    Index variant; /* nesterov, amsgrad or centered */
    Index is_decoupled;
    double beta1, beta2; /* RMSprop's alpha is beta2 */
    double eps, dampening, lr_decay, initial_sum;
} Optimizer;

/* One client's work in one trial. */
typedef struct {
    double lr, weight_decay, momentum, dropout, grad_clip, mu, share;
    Index client; /* -1 in an empty slot */
    Index steps, epochs, batch_size, shuffle, drop_last, optimizer;
} Pair;

/* Threads that run one job each take one `parts`-th of its items that are left, until none is. */
typedef struct {
    Index count, parts, next;
    Index is_cancelled;
} Deal;

typedef struct {
    Deal deal; /* of trials */
    const Network *network;
    const Split *train, *val;
    const Optimizer *optimizers;
    const Pair *pairs;    /* [trials][slots] */
    const uint64_t *keys; /* [trials] */
    const Index *order;   /* of the trials: those that take the same batches are neighbours */
    const Index *drops;   /* [trials], or null: whether a pair that diverges is left out */
    const Tensor *weights, *shift, *average; /* `shift` may be null */
    Index *steps;         /* [trials] */
    float *losses;        /* [trials][slots], or null */
    Index slots, largest_batch, most_rows;
    /* Each pair's own shift and result, as flat vectors, in place of `shift` and `average`. */
    const Index *flat_places;   /* where each tensor of a model begins in one */
    float *const *pair_shifts;  /* [trials][slots], or null; an entry may be null too */
    float *deltas;              /* [trials][slots][flat_size], or null: trained less start */
    Index flat_size;
} TrainingJob;

/* Rows that some models see: those from `model` on. */
typedef struct {
    Index first_row, rows, model, models;
    Index first_output; /* where the first model's first output for the first row goes */
} Span;

typedef struct {
    Deal deal; /* of spans */
    const Network *network;
    const Split *split;
    const Span *spans;
    const Tensor *weights;
    float *outputs; /* [models][outputs][all_rows] */
    Index all_rows;
} PredictionJob;
