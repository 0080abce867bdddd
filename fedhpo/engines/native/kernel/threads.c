/* What a thread needs for one call: memory, and its part of the job. And what Python asks first. */
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

enum { CACHE_LINE = 64 };

void *allocate(Allocations *all, Index bytes) {
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, CACHE_LINE + bytes)) {
        all->is_short = true;
        return NULL;
    }
    *(void **)memory = all->newest;
    all->newest = memory;
    return (char *)memory + CACHE_LINE;
}

void *allocate_zeros(Allocations *all, Index bytes) {
    void *memory = allocate(all, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void free_all(Allocations *all) {
    while (all->newest) {
        void *older = *(void **)all->newest;
        free(all->newest);
        all->newest = older;
    }
}

bool take_portion(Deal *deal, Index *first, Index *end) {
    *first = __atomic_load_n(&deal->next, __ATOMIC_RELAXED);
    do *end = *first + (deal->count - *first + deal->parts - 1) / deal->parts;
    while (!__atomic_compare_exchange_n(&deal->next, first, *end, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED));
    return *first < *end && !is_cancelled(deal);
}

/* The most lanes that this processor runs. Ask the baseline's library, which runs on any. */
EXPORTED int fedhpo_most_lanes(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return 16;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
    return 4;
}

/* By this, Python tells a library that was built from other structs than its own. */
EXPORTED Index fedhpo_struct_bytes(void) {
    return sizeof(Operation) + sizeof(Layer) + sizeof(Network) + sizeof(Tensor) + sizeof(Split) +
           sizeof(Optimizer) + sizeof(Pair) + sizeof(TrainingJob) + sizeof(Span) +
           sizeof(PredictionJob);
}
