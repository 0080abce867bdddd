/* What the kernel's files share.

   Activations lie in *strips* of LANES rows: [strips][units] vectors, with a row in each lane. So
   no layer is too narrow for a vector, and a softmax runs down the lanes. `units` is padded to a
   multiple of LANES, and the padding is always zero.

   A *model* is one array. A layer has `outputs` rows of weights, each padded to whole vectors, and
   then its padded bias. An optimiser treats the padding like any weight, and it stays zero. Only
   a NaN can change it, so each pair begins from a fresh start.

   A batch takes one *pass* through the network for each PASS_ROWS of its rows. */
#pragma once

#include <stdbool.h>

#include "jobs.h"

#define EXPORTED __attribute__((visibility("default")))
#define PASS_ROWS 128

INLINE Index padded(Index count) { return vectors_for(count) * LANES; }

/* The keys of random streams, as in streams.py. */
INLINE uint64_t subkey(uint64_t key, uint64_t part) {
    key += (part + 1) * 0x9E3779B97F4A7C15u;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9u;
    key = (key ^ key >> 27) * 0x94D049BB133111EBu;
    return key ^ key >> 31;
}

/* threads.c */

typedef struct {
    void *newest; /* each allocation points to the one before it */
    bool is_short;
} Allocations;

void *allocate(Allocations *, Index bytes);
void *allocate_zeros(Allocations *, Index bytes);
void free_all(Allocations *);
bool take_portion(Deal *, Index *first, Index *end);
INLINE bool is_cancelled(const Deal *deal) {
    return __atomic_load_n(&deal->is_cancelled, __ATOMIC_RELAXED);
}

/* products.c */

/* A layer's parameters, wherever they lie. */
typedef struct {
    const float *weight, *bias; /* `bias` may be null */
    Index stride;               /* floats from one row of `weight` to the next */
} Parameters;

/* to = keep * from + offset + the gradient. `from` and `offset` may be null, and `from` be `to`. */
typedef struct {
    Floats *to;
    const Floats *from, *offset;
    float keep;
} Update;

void layer_outputs(const Layer *, Parameters, const Floats *inputs, Floats *outputs, Index strips);
void input_errors(const Layer *, Parameters, const Floats *errors, Floats *earlier, Index strips,
                  bool adds);
/* `rows` are the layer's inputs, row after row. The update's pointers are those of the layer. */
void update_layer(const Layer *, const Floats *errors, const Floats *rows, Index count, Update);
void rows_to_strips(const Floats *rows, Floats *strips, Index units, Index count);
void strips_to_rows(const Floats *strips, Floats *rows, Index units, Index count);

/* batches.c */

/* The data of one pass. Its last strip is filled up with its last row. */
typedef struct {
    Floats *rows, *inputs; /* the same numbers, row after row and in strips */
    Floats *targets;       /* [strips][outputs]; a class is one-hot, or its index for one output */
    Index count;
} Pass;

/* How a client walks through its rows, as in batches.py. */
typedef struct {
    uint64_t stream;
    Index first_row, rows, batch, per_epoch, shuffle;
} Walk;

/* Trials of one repeat take the same batches, so the passes of the latest walk are kept. */
typedef struct {
    const Network *network;
    const Split *split;
    Floats *room, *spare;
    Index room_vectors, kept;
    Walk walk;
    uint32_t *order;   /* the first `ordered` rows of the epoch whose key is `order_key` */
    uint64_t order_key;
    Index ordered;
    uint64_t *found, *sorted;
    uint32_t *buckets;
} Batches;

Index pass_vectors(const Network *, Index count);
Pass rows_in_order(const Network *, const Split *, Floats *memory, Index first_row, Index count);
Batches make_batches(Allocations *, const TrainingJob *);
void begin_walk(Batches *, Walk);
/* The walk's pass `number`: `count` rows from `place` on in `epoch`, of which `needed` are used. */
Pass pass_of_walk(Batches *, Index number, Index epoch, Index place, Index count, Index needed);

/* activations.c */

/* What keys a pass's dropout masks, as in dropout.py. */
typedef struct {
    uint32_t seed;
    Index first_row; /* within the batch */
    double rate;     /* NaN leaves each layer its own */
} Dropping;

typedef struct {
    uint32_t *rows, *units;
} Hashes;

Hashes make_hashes(Allocations *, Index number, Index rows, Index units);
double dropout_rate(const Operation *, const Dropping *);
/* These work on one strip. `slopes` gets each derivative, but ReLU's; it is null in evaluation. */
void activate(const Operation *, const Floats *from, Floats *to, Floats *slopes, Index units);
void drop_units(double rate, const Dropping *, Hashes, Index strip, const Floats *from, Floats *to,
                Floats *slopes, Index units);

/* network.c */

typedef struct {
    const Network *network;
    Floats **values, **errors; /* by buffer */
    Floats **slopes;           /* by operation */
    Hashes *hashes;            /* by operation */
    Floats *rows;              /* a later layer's inputs, row after row */
    Parameters *parameters;    /* by layer: those of the next pass */
    Index *places;             /* of each layer in a model, in vectors; the last is its size */
} Workspace;

/* A `largest_batch` of 0 makes one for evaluation alone. */
Workspace make_workspace(Allocations *, const Network *, Index largest_batch);
void use_model(Workspace *, const Floats *model);
void use_tensors(Workspace *, const Tensor *, Index trial);
void read_model(const Workspace *, const Tensor *, Index trial, Floats *model);
void write_model(const Workspace *, const Tensor *, Index trial, const Floats *model);
/* `dropping` is null in evaluation. */
void forward(Workspace *, const Pass *, const Dropping *dropping);
/* From the output's errors to `update`, whose pointers are those of whole models. */
void backward(Workspace *, const Pass *, const Dropping *, Update update);

/* losses.c */

/* Sets the output's errors to `factor` times the gradient of each row's loss. */
void set_errors(Workspace *, const Pass *, float factor);
double summed_loss(const Workspace *, const Pass *);

/* optimizers.c */

typedef struct {
    const Pair *pair;
    const Optimizer *optimizer;
    const Floats *start, *shift; /* `shift` may be null */
    Floats *gradient, *memory[3];
    Index size;
} Stepper;

/* Step `number`, from 1. The gradient is used up; `from` may be `to`. */
void take_step(const Stepper *, Index number, const Floats *from, Floats *to);
