/* Outputs in evaluation mode. The weights are read where they lie. */
#include <string.h>

#include "kernel.h"

static void store_outputs(const Workspace *space, Index count, float *to, Index all_rows) {
    const Index output = space->network->output, units = space->network->units[output];
    for (Index row = 0; row < count; row += LANES) {
        const Floats *strip = space->values[output] + row / LANES * padded(units);
        for (Index unit = 0; unit < units; unit++) {
            if (count - row >= LANES) memcpy(to + unit * all_rows + row, strip + unit, sizeof(Floats));
            else memcpy(to + unit * all_rows + row, strip + unit, (count - row) * sizeof(float));
        }
    }
}

static void predict_span(const PredictionJob *job, const Span *span, Workspace *space, Floats *memory) {
    const Index of_a_model = job->network->units[job->network->output] * job->all_rows;
    for (Index done = 0; done < span->rows && !is_cancelled(&job->deal); done += PASS_ROWS) {
        const Index count = smaller(PASS_ROWS, span->rows - done);
        const Pass pass = rows_in_order(job->network, job->split, memory, span->first_row + done, count);
        for (Index i = 0; i < span->models; i++) {
            use_tensors(space, job->weights, span->model + i);
            forward(space, &pass, NULL);
            float *outputs = job->outputs + span->first_output + i * of_a_model + done;
            store_outputs(space, count, outputs, job->all_rows);
        }
    }
}

/* As fedhpo_train. */
EXPORTED bool fedhpo_predict(PredictionJob *job) {
    const unsigned mode = flush_subnormals();
    Allocations all = {0};
    Workspace space = make_workspace(&all, job->network, 0);
    Floats *memory = allocate(&all, pass_vectors(job->network, PASS_ROWS) * sizeof(Floats));
    for (Index first, end; !all.is_short && take_portion(&job->deal, &first, &end);)
        for (; first < end; first++) predict_span(job, job->spans + first, &space, memory);
    free_all(&all);
    restore_float_mode(mode);
    return !all.is_short;
}
