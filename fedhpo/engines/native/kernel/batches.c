/* A client's rows in the order of each epoch, gathered into passes. */
#include <math.h>
#include <string.h>

#include "kernel.h"

enum { KEPT_BYTES = 1 << 19 };

Index pass_vectors(const Network *network, Index count) {
    return vectors_for(count) * (2 * padded(network->units[0]) + network->units[network->output]);
}

static Pass pass_in(const Network *network, Floats *memory, Index count) {
    const Index inputs = vectors_for(count) * padded(network->units[0]);
    return (Pass){memory, memory + inputs, memory + 2 * inputs, count};
}

static void gather_targets(const Split *split, const Index *rows, Index outputs, Floats *targets) {
    if (split->numbers) {
        for (int lane = 0; lane < LANES; lane++)
            for (Index unit = 0; unit < outputs; unit++)
                targets[unit][lane] = split->numbers[rows[lane] * outputs + unit];
    } else if (split->classes) {
        Ints classes = {0};
        for (int lane = 0; lane < LANES; lane++) classes[lane] = split->classes[rows[lane]];
        for (int32_t unit = 0; unit < outputs; unit++)
            targets[unit] = only_where(classes == unit, splat(1));
        if (outputs == 1) targets[0] = __builtin_convertvector(classes, Floats);
    }
}

/* The rows first_row + order[i]; without an order, first_row + i. */
static Pass gather(const Network *network, const Split *split, Floats *memory, Index first_row,
                   const uint32_t *order, Index count) {
    const Index inputs = network->units[0], outputs = network->units[network->output];
    const Index across = vectors_for(inputs);
    const Pass pass = pass_in(network, memory, count);
    for (Index strip = 0; strip < vectors_for(count); strip++) {
        Index rows[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            const Index place = smaller(strip * LANES + lane, count - 1);
            rows[lane] = first_row + (order ? order[place] : place);
            Floats *row = pass.rows + (strip * LANES + lane) * across;
            row[across - 1] = splat(0);
            memcpy(row, split->x + rows[lane] * inputs, inputs * sizeof(float));
        }
        gather_targets(split, rows, outputs, pass.targets + strip * outputs);
    }
    rows_to_strips(pass.rows, pass.inputs, inputs, count);
    return pass;
}

Pass rows_in_order(const Network *network, const Split *split, Floats *memory, Index first_row,
                   Index count) {
    return gather(network, split, memory, first_row, NULL, count);
}

Batches make_batches(Allocations *all, const TrainingJob *job) {
    const Index rows = job->most_rows, bytes = job->deal.count > 1 ? KEPT_BYTES : 0;
    return (Batches){
        .network = job->network,
        .split = job->train,
        .room = allocate(all, bytes),
        .room_vectors = bytes / sizeof(Floats),
        .spare = allocate(all, pass_vectors(job->network, PASS_ROWS) * sizeof(Floats)),
        .order = allocate(all, rows * sizeof(uint32_t)),
        .found = allocate(all, (rows + 1) * sizeof(uint64_t)),
        .sorted = allocate(all, rows * sizeof(uint64_t)),
        .buckets = allocate(all, (rows + 2) * sizeof(uint32_t)),
    };
}

void begin_walk(Batches *batches, Walk walk) {
    if (walk.first_row != batches->walk.first_row) batches->ordered = 0;
    if (memcmp(&walk, &batches->walk, sizeof walk)) batches->kept = 0;
    batches->walk = walk;
}

/* An epoch goes through the rows by this hash of their positions, as in batches.py. */
INLINE Bits ranks_of(Bits positions, uint64_t key) {
    UNROLLED for (int half = 0; half < 2; half++) {
        positions += (uint32_t)(key >> 32 * half);
        positions = (positions ^ positions >> 16) * 0x85EBCA6Bu;
        positions = (positions ^ positions >> 16) * 0xC2B2AE35u;
    }
    return positions;
}

/* Lists each row whose rank is at most `bar` as rank << 32 | position, and counts them. */
static Index find_rows(uint64_t *found, uint64_t key, Index rows, uint32_t bar) {
    Index count = 0;
    for (Index first = 0; first < rows; first += LANES) {
        const Bits ranks = ranks_of((Bits)lane_numbers() + (uint32_t)first, key);
        if (!any_lane(ranks <= bar)) continue;
        for (int lane = 0; lane < smaller(LANES, rows - first); lane++) {
            found[count] = (uint64_t)ranks[lane] << 32 | (first + lane);
            count += ranks[lane] <= bar;
        }
    }
    return count;
}

/* Orders at least the `needed` first rows. Ranks are uniform, so a bar on them finds those without
   a sort of all, and dealing them into as many buckets leaves little for an insertion sort. */
static void order_rows(Batches *batches, uint64_t key, Index needed) {
    const Index rows = batches->walk.rows;
    uint32_t bar = UINT32_MAX * fmin((needed + 3 * sqrt(needed) + 4) / rows, 1);
    Index count = find_rows(batches->found, key, rows, bar);
    if (count < needed) count = find_rows(batches->found, key, rows, bar = UINT32_MAX);

    const uint64_t *found = batches->found, scale = ((uint64_t)count << 32) / ((uint64_t)bar + 1);
    uint64_t *sorted = batches->sorted;
    uint32_t *starts = memset(batches->buckets, 0, (count + 1) * sizeof(uint32_t));
    for (Index i = 0; i < count; i++) starts[((found[i] >> 32) * scale >> 32) + 1]++;
    for (Index i = 1; i < count; i++) starts[i] += starts[i - 1];
    for (Index i = 0; i < count; i++) sorted[starts[(found[i] >> 32) * scale >> 32]++] = found[i];
    for (Index i = 1; i < count; i++) {
        const uint64_t entry = sorted[i];
        Index place = i;
        for (; place && sorted[place - 1] > entry; place--) sorted[place] = sorted[place - 1];
        sorted[place] = entry;
    }
    for (Index i = 0; i < count; i++) batches->order[i] = (uint32_t)sorted[i];
    batches->order_key = key;
    batches->ordered = count;
}

Pass pass_of_walk(Batches *batches, Index number, Index epoch, Index place, Index count,
                  Index needed) {
    const Network *network = batches->network;
    const Walk *walk = &batches->walk;
    const Index size = pass_vectors(network, smaller(walk->batch, PASS_ROWS));
    if (number < batches->kept) return pass_in(network, batches->room + number * size, count);

    Floats *memory = batches->spare;
    if (number == batches->kept && (number + 1) * size <= batches->room_vectors)
        memory = batches->room + batches->kept++ * size;
    if (!walk->shuffle)
        return gather(network, batches->split, memory, walk->first_row + place, NULL, count);
    const uint64_t key = subkey(walk->stream, epoch);
    if (key != batches->order_key || batches->ordered < place + count)
        order_rows(batches, key, needed);
    return gather(network, batches->split, memory, walk->first_row, batches->order + place, count);
}
