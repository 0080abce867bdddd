/* A network's buffers and parameters, and its forward and backward pass. */
#include <string.h>

#include "kernel.h"

static Floats *strips_of(Allocations *all, Index units, Index rows) {
    return allocate_zeros(all, vectors_for(rows) * padded(units) * sizeof(Floats));
}

Workspace make_workspace(Allocations *all, const Network *network, Index largest_batch) {
    const Index buffers = network->buffer_count, operations = network->operation_count;
    const Index rows = smaller(largest_batch, PASS_ROWS);
    Workspace space = {
        .network = network,
        .values = allocate(all, buffers * sizeof(Floats *)),
        .errors = allocate(all, buffers * sizeof(Floats *)),
        .slopes = allocate_zeros(all, operations * sizeof(Floats *)),
        .hashes = allocate(all, operations * sizeof(Hashes)),
        .parameters = allocate(all, network->layer_count * sizeof(Parameters)),
        .places = allocate_zeros(all, (network->layer_count + 1) * sizeof(Index)),
    };
    if (all->is_short) return space;
    for (Index buffer = 1; buffer < buffers; buffer++) {
        space.values[buffer] = strips_of(all, network->units[buffer], PASS_ROWS);
        space.errors[buffer] = strips_of(all, network->units[buffer], rows);
    }
    Index widest = 0;
    for (Index i = 0; i < operations; i++) {
        const Operation *operation = network->operations + i;
        const Index units = network->units[operation->source], kind = operation->kind;
        if (kind == LINEAR && operation->source) widest = larger(widest, units);
        if (kind != LINEAR && kind != ADD && kind != RELU) space.slopes[i] = strips_of(all, units, rows);
        if (kind == DROPOUT) space.hashes[i] = make_hashes(all, operation->number, largest_batch, units);
    }
    space.rows = strips_of(all, widest, rows);
    for (Index i = 0; i < network->layer_count; i++) {
        const Layer *layer = network->layers + i;
        const Index bias = layer->has_bias ? vectors_for(layer->outputs) : 0;
        space.places[i + 1] = space.places[i] + layer->outputs * vectors_for(layer->inputs) + bias;
    }
    return space;
}

void use_model(Workspace *space, const Floats *model) {
    for (Index i = 0; i < space->network->layer_count; i++) {
        const Layer *layer = space->network->layers + i;
        const float *weight = (const float *)(model + space->places[i]);
        const Index stride = padded(layer->inputs);
        const float *bias = layer->has_bias ? weight + layer->outputs * stride : NULL;
        space->parameters[i] = (Parameters){weight, bias, stride};
    }
}

static float *of_trial(const Tensor *tensor, Index trial) {
    return tensor->first ? tensor->first + trial * tensor->stride : NULL;
}

void use_tensors(Workspace *space, const Tensor *tensors, Index trial) {
    for (Index i = 0; i < space->network->layer_count; i++) {
        const float *weight = of_trial(tensors + 2 * i, trial);
        const float *bias = of_trial(tensors + 2 * i + 1, trial);
        space->parameters[i] = (Parameters){weight, bias, space->network->layers[i].inputs};
    }
}

static Floats *read_rows(Floats *model, const float *tensor, Index rows, Index length) {
    if (length % LANES == 0) length *= rows, rows = 1;
    for (Index row = 0; row < rows; row++, model += vectors_for(length)) {
        model[vectors_for(length) - 1] = splat(0);
        memcpy(model, tensor + row * length, length * sizeof(float));
    }
    return model;
}

static const Floats *write_rows(const Floats *model, float *tensor, Index rows, Index length) {
    if (length % LANES == 0) length *= rows, rows = 1;
    for (Index row = 0; row < rows; row++, model += vectors_for(length))
        memcpy(tensor + row * length, model, length * sizeof(float));
    return model;
}

void read_model(const Workspace *space, const Tensor *tensors, Index trial, Floats *model) {
    for (Index i = 0; i < space->network->layer_count; i++, tensors += 2) {
        const Layer *layer = space->network->layers + i;
        model = read_rows(model, of_trial(tensors, trial), layer->outputs, layer->inputs);
        if (layer->has_bias) model = read_rows(model, of_trial(tensors + 1, trial), 1, layer->outputs);
    }
}

void write_model(const Workspace *space, const Tensor *tensors, Index trial, const Floats *model) {
    for (Index i = 0; i < space->network->layer_count; i++, tensors += 2) {
        const Layer *layer = space->network->layers + i;
        model = write_rows(model, of_trial(tensors, trial), layer->outputs, layer->inputs);
        if (layer->has_bias) model = write_rows(model, of_trial(tensors + 1, trial), 1, layer->outputs);
    }
}

void forward(Workspace *space, const Pass *pass, const Dropping *dropping) {
    const Network *network = space->network;
    const Index strips = vectors_for(pass->count);
    space->values[0] = pass->inputs;
    for (Index i = 0; i < network->operation_count; i++) {
        const Operation *operation = network->operations + i;
        const Floats *from = space->values[operation->source];
        Floats *to = space->values[operation->target];
        const Index units = network->units[operation->target], stride = padded(units);
        if (operation->kind == LINEAR) {
            const Index layer = operation->number;
            layer_outputs(network->layers + layer, space->parameters[layer], from, to, strips);
        } else if (operation->kind == ADD) {
            const Floats *other = space->values[operation->other];
            for (Index k = 0; k < strips * stride; k++) to[k] = from[k] + other[k];
        } else if (operation->kind == DROPOUT && !dropout_rate(operation, dropping)) {
            if (to != from) memcpy(to, from, strips * stride * sizeof(Floats));
        } else {
            for (Index strip = 0, k = 0; strip < strips; strip++, k += stride) {
                Floats *slopes = dropping && space->slopes[i] ? space->slopes[i] + k : NULL;
                if (operation->kind != DROPOUT) activate(operation, from + k, to + k, slopes, units);
                else drop_units(dropout_rate(operation, dropping), dropping, space->hashes[i],
                                strip, from + k, to + k, slopes, units);
            }
        }
    }
}

/* Hands `errors` back through an elementwise operation: times `slopes`, or where ReLU's `outputs`
   are positive, or else as they are. */
INLINE void hand_back(const Floats *errors, const Floats *slopes, const Floats *outputs,
                      Floats *earlier, Index flow, Index count) {
    if (flow == NO_ERROR) return;
    _Pragma("GCC unroll 4") for (Index k = 0; k < count; k++) {
        Floats error = errors[k];
        if (slopes) error *= slopes[k];
        if (outputs) error = only_where(outputs[k] > 0, error);
        if (flow == ADDS_ERROR) error += earlier[k];
        earlier[k] = error;
    }
}

static void through_layer(Workspace *space, const Operation *operation, const Pass *pass, Update all) {
    const Index number = operation->number, place = space->places[number];
    const Layer *layer = space->network->layers + number;
    const Floats *errors = space->errors[operation->target], *rows = pass->rows;
    if (operation->source_flow != NO_ERROR) /* before the update, which may change the weights */
        input_errors(layer, space->parameters[number], errors, space->errors[operation->source],
                     vectors_for(pass->count), operation->source_flow == ADDS_ERROR);
    if (operation->source) {
        strips_to_rows(space->values[operation->source], space->rows, layer->inputs, pass->count);
        rows = space->rows;
    }
    const Update own = {all.to + place, all.from ? all.from + place : NULL,
                        all.offset ? all.offset + place : NULL, all.keep};
    update_layer(layer, errors, rows, pass->count, own);
}

void backward(Workspace *space, const Pass *pass, const Dropping *dropping, Update update) {
    const Network *network = space->network;
    for (Index i = network->operation_count - 1; i >= 0; i--) {
        const Operation *operation = network->operations + i;
        if (operation->kind == LINEAR) {
            through_layer(space, operation, pass, update);
            continue;
        }
        const Floats *errors = space->errors[operation->target];
        const Index count = vectors_for(pass->count) * padded(network->units[operation->target]);
        const Index flow = operation->source_flow;
        Floats *earlier = flow == NO_ERROR ? NULL : space->errors[operation->source];
        if (operation->kind == RELU) {
            hand_back(errors, NULL, space->values[operation->target], earlier, flow, count);
        } else if (operation->kind == ADD) {
            hand_back(errors, NULL, NULL, earlier, flow, count);
            if (operation->other_flow != NO_ERROR)
                hand_back(errors, NULL, NULL, space->errors[operation->other], operation->other_flow, count);
        } else if (operation->kind != DROPOUT || dropout_rate(operation, dropping)) {
            hand_back(errors, space->slopes[i], NULL, earlier, flow, count);
        } else if (earlier != errors) {
            hand_back(errors, NULL, NULL, earlier, flow, count);
        }
    }
}
