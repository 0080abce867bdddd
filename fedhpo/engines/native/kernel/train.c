/* One round of a cohort. A pair runs its whole local update in cache.

   One thread sums a trial's pairs, in the order of their slots. So a trial's bits depend neither
   on the other trials nor on the number of threads. */
#include <math.h>

#include "kernel.h"

enum { RESIDENT_BYTES = 1 << 20, MOST_RESIDENT = 32 };

/* A trial while its slots train. Several take each slot in turn, so that they share its batches. */
typedef struct {
    Index number;
    Floats *start, *shift, *sum;
    double shares, kept_shares;
    bool has_sum;
} Trial;

typedef struct {
    TrainingJob *job;
    Workspace space;
    Batches batches;
    Stepper stepper;
    Floats *weights, *pair_shift;
    Tensor *views; /* of a flat vector */
    Index size; /* of a model, in vectors */
    Trial trials[MOST_RESIDENT];
    Index resident;
} Trainer;

static Floats *new_model(Allocations *all, Index size) { return allocate(all, size * sizeof(Floats)); }

static void set_up(Trainer *trainer, Allocations *all, TrainingJob *job) {
    trainer->job = job;
    trainer->space = make_workspace(all, job->network, job->largest_batch);
    if (all->is_short) return;
    const Index size = trainer->size = trainer->space.places[job->network->layer_count];
    trainer->batches = make_batches(all, job);
    trainer->weights = new_model(all, size);
    trainer->pair_shift = new_model(all, size);
    trainer->views = allocate(all, 2 * job->network->layer_count * sizeof(Tensor));
    trainer->stepper = (Stepper){.size = size, .gradient = new_model(all, size)};
    for (int i = 0; i < 3; i++) trainer->stepper.memory[i] = new_model(all, size);
    /* With one slot, the next trial finds the batches kept anyway. */
    const Index fitting = job->slots > 1 ? RESIDENT_BYTES / (2 * size * sizeof(Floats)) : 1;
    trainer->resident = larger(smaller(smaller(fitting, MOST_RESIDENT), job->deal.count), 1);
    for (Trial *trial = trainer->trials; trial < trainer->trials + trainer->resident; trial++) {
        trial->start = new_model(all, size);
        trial->sum = new_model(all, size);
        trial->shift = job->shift ? new_model(all, size) : NULL;
    }
}

static const Tensor *views_of(Trainer *trainer, float *flat) {
    for (Index i = 0; i < 2 * trainer->job->network->layer_count; i++)
        trainer->views[i] = (Tensor){flat + trainer->job->flat_places[i], 0};
    return trainer->views;
}

static const Floats *shift_of(Trainer *trainer, const Trial *trial, Index place) {
    float *flat = trainer->job->pair_shifts ? trainer->job->pair_shifts[place] : NULL;
    if (!flat) return trial->shift;
    read_model(&trainer->space, views_of(trainer, flat), 0, trainer->pair_shift);
    return trainer->pair_shift;
}

static void write_delta(Trainer *trainer, const Floats *start, const Floats *weights, Index place) {
    const TrainingJob *job = trainer->job;
    Floats *delta = trainer->weights;
    for (Index k = 0, size = trainer->size; k < size; k++) delta[k] = weights[k] - start[k];
    write_model(&trainer->space, views_of(trainer, job->deltas + place * job->flat_size), 0, delta);
}

static Walk walk_of(const TrainingJob *job, const Pair *pair, uint64_t key) {
    const Index first = job->train->offsets[pair->client];
    const Index rows = job->train->offsets[pair->client + 1] - first;
    const Index batch = larger(smaller(pair->batch_size, rows), 1);
    const Index per_epoch = (pair->drop_last ? rows : rows + batch - 1) / batch;
    return (Walk){subkey(key, pair->client), first, rows, batch, per_epoch, pair->shuffle};
}

/* Plain SGD needs no stored gradient: with errors that carry -lr, the backward pass updates each
   layer in place. The pull to the start and the shift are then one offset for all steps. */
static Update plain_update(Trainer *trainer, const Pair *pair) {
    const Floats *start = trainer->stepper.start, *shift = trainer->stepper.shift;
    Update update = {.to = trainer->weights, .keep = 1 - pair->lr * (pair->weight_decay + pair->mu)};
    if (pair->mu || shift) {
        const float pull = pair->lr * pair->mu, lr = pair->lr;
        Floats *offset = trainer->stepper.gradient;
        for (Index k = 0, size = trainer->size; k < size; k++)
            offset[k] = shift ? pull * start[k] - lr * shift[k] : pull * start[k];
        update.offset = offset;
    }
    return update;
}

/* Takes a pair's steps, and returns its weights. */
static const Floats *take_steps(Trainer *trainer, const Trial *trial, const Pair *pair) {
    TrainingJob *job = trainer->job;
    const Walk walk = walk_of(job, pair, job->keys[trial->number]);
    const Index steps = pair->steps * (pair->epochs ? walk.per_epoch : walk.rows > 0);
    Stepper *stepper = &trainer->stepper;
    stepper->pair = pair;
    stepper->optimizer = job->optimizers + pair->optimizer;
    stepper->start = trial->start;
    stepper->shift = shift_of(trainer, trial, pair - job->pairs);
    const bool is_plain = stepper->optimizer->rule == SGD && !pair->momentum &&
                          !(pair->grad_clip > 0) && walk.batch <= PASS_ROWS;
    Update update = {.to = stepper->gradient, .keep = 1};
    if (is_plain) update = plain_update(trainer, pair);

    begin_walk(&trainer->batches, walk);
    job->steps[trial->number] += steps;
    const Floats *weights = trial->start;
    Index passes = 0, epoch = 0, batch = 0;
    for (Index step = 0; step < steps && !is_cancelled(&job->deal); step++) {
        const Index place = batch * walk.batch, rows = smaller(walk.batch, walk.rows - place);
        const Index needed = smaller(place + smaller(steps - step, walk.per_epoch) * walk.batch, walk.rows);
        Dropping dropping = {subkey(~walk.stream, step) | 1, 0, pair->dropout};
        use_model(&trainer->space, weights);
        for (Index done = 0; done < rows; done += PASS_ROWS) {
            const Index count = smaller(PASS_ROWS, rows - done);
            const Pass pass = pass_of_walk(&trainer->batches, passes++, epoch, place + done, count, needed);
            dropping.first_row = done;
            update.from = is_plain ? weights : done ? update.to : NULL;
            forward(&trainer->space, &pass, &dropping);
            set_errors(&trainer->space, &pass, (is_plain ? (float)-pair->lr : 1.0f) / rows);
            backward(&trainer->space, &pass, &dropping, update);
        }
        if (!is_plain) take_step(stepper, step + 1, weights, trainer->weights);
        weights = trainer->weights;
        if (++batch == walk.per_epoch) batch = 0, epoch++;
    }
    return weights;
}

static bool is_finite(const Floats *model, Index size) {
    Ints not_finite = {0};
    for (Index k = 0; k < size; k++) not_finite |= model[k] * 0 != 0;
    return !any_lane(not_finite);
}

/* The mean loss on the client's validation rows: NaN without any, infinite if it has diverged. */
static float validation_loss(Trainer *trainer, Index client, const Floats *weights) {
    const TrainingJob *job = trainer->job;
    const Index first = job->val->offsets[client], end = job->val->offsets[client + 1];
    if (!is_finite(weights, trainer->size)) return INFINITY;
    double sum = 0;
    use_model(&trainer->space, weights);
    for (Index row = first; row < end; row += PASS_ROWS) {
        const Index count = smaller(PASS_ROWS, end - row);
        const Pass pass = rows_in_order(job->network, job->val, trainer->batches.spare, row, count);
        forward(&trainer->space, &pass, NULL);
        sum += summed_loss(&trainer->space, &pass);
    }
    return first == end ? NAN : isfinite(sum) ? sum / (end - first) : INFINITY;
}

static void train_pair(Trainer *trainer, Trial *trial, Index slot) {
    const TrainingJob *job = trainer->job;
    const Index place = trial->number * job->slots + slot, size = trainer->size;
    const Pair *pair = job->pairs + place;
    if (job->losses) job->losses[place] = NAN;
    if (pair->client < 0) return;
    const Floats *weights = take_steps(trainer, trial, pair);
    trial->shares += pair->share;
    if (job->losses) job->losses[place] = validation_loss(trainer, pair->client, weights);
    if (job->deltas) {
        write_delta(trainer, trial->start, weights, place);
        return;
    }
    if (job->losses && isinf(job->losses[place]) && job->drops && job->drops[trial->number]) return;
    const float share = pair->share;
    Floats *sum = trial->sum;
    if (trial->has_sum) for (Index k = 0; k < size; k++) sum[k] += share * weights[k];
    else for (Index k = 0; k < size; k++) sum[k] = share * weights[k];
    trial->kept_shares += pair->share;
    trial->has_sum = true;
}

static void begin_trial(Trainer *trainer, Trial *trial, Index number) {
    const TrainingJob *job = trainer->job;
    *trial = (Trial){number, trial->start, trial->shift, trial->sum, 0, 0, false};
    read_model(&trainer->space, job->weights, number, trial->start);
    if (job->shift) read_model(&trainer->space, job->shift, number, trial->shift);
    job->steps[number] = 0;
}

/* The other shares make up for pairs that were dropped. Without any pair, the weights stay. */
static void end_trial(Trainer *trainer, Trial *trial) {
    const bool lost_some = trial->kept_shares != trial->shares;
    const bool has_average = trial->has_sum && !(lost_some && !trial->kept_shares);
    if (has_average && lost_some) {
        const float factor = trial->shares / trial->kept_shares;
        for (Index k = 0; k < trainer->size; k++) trial->sum[k] *= factor;
    }
    const Floats *average = has_average ? trial->sum : trial->start;
    write_model(&trainer->space, trainer->job->average, trial->number, average);
}

/* Any number of threads may call this for one job. Returns whether memory sufficed. */
EXPORTED bool fedhpo_train(TrainingJob *job) {
    const unsigned mode = flush_subnormals();
    Allocations all = {0};
    Trainer trainer;
    set_up(&trainer, &all, job);
    for (Index first, end; !all.is_short && take_portion(&job->deal, &first, &end);) {
        for (; first < end && !is_cancelled(&job->deal); first += trainer.resident) {
            const Index count = smaller(trainer.resident, end - first);
            for (Index i = 0; i < count; i++) begin_trial(&trainer, trainer.trials + i, job->order[first + i]);
            for (Index slot = 0; slot < job->slots; slot++)
                for (Index i = 0; i < count; i++) train_pair(&trainer, trainer.trials + i, slot);
            for (Index i = 0; i < count && !job->deltas; i++) end_trial(&trainer, trainer.trials + i);
        }
    }
    free_all(&all);
    restore_float_mode(mode);
    return !all.is_short;
}
