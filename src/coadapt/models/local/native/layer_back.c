/* The backward stages of a layer. Its products are the transposed ones, and the tensors are as in layer.c. */

#include "layer.h"

/* The gradient of a product's input, from `grad` of its output. */
static void pull(const Tokens *t, const Linear *linear, const float *grad, const float *onto, float *to_x) {
    project(t, linear, grad, low_in(t, NULL, 0), onto, to_x);
}

/* After `pull`: the gradients of A and B', which go next in `sums`. */
static void learn(Tokens *t, const Linear *linear, const float *x, const float *low, const float *grad) {
    const long rank = linear->product.rank, inputs = linear->product.width, outputs = linear->product.inputs;
    outer(&(Outer){low_in(t, NULL, 0), x, t->sums, t->count, rank, inputs});
    outer(&(Outer){low, grad, t->sums + rank * inputs, t->count, rank, outputs});
    t->sums += rank * (inputs + outputs);
}

static void norm_back(const Tokens *t, float *x, float *gain, float *grad, float *to_x, long rows, long width) {
    each_row(&(Rows){{x, gain, grad, to_x}, {width, 0, width, width}, rows, width, normalise_back,
                     t->layer->epsilon});
}

/* Through a norm of the hidden states, and past it. */
static void rejoin(const Tokens *t, float *x, float *gain, float *through, const float *past, float *to_x) {
    norm_back(t, x, gain, through, to_x, t->count, t->layer->width);
    for (long i = 0; i < t->count * t->layer->width; i++) to_x[i] += past[i];
}

/* `grad` is the gradient that the input has from `leave`. It learns query, key and value, in that order. */
void enter_back(Tokens *t) {
    float *input = t->given[0], *cosine = t->given[1], *sine = t->given[2], *lows = t->given[3];
    float **raw = t->given + 4, **grads = t->given + 6, *grad = t->given[9], *to_input = t->given[10];
    float *x = room(t, 0), *to_x = room(t, 3);
    const Layer *layer = t->layer;
    const Linear *linears[] = {&layer->query, &layer->key, &layer->value};
    float *gains[] = {layer->query_gain, layer->key_gain, NULL};
    norm(t, input, layer->attention_gain, x, t->count, layer->width);
    for (long i = 0; i < 3; i++) {
        long width = linears[i]->product.inputs, heads = t->count * width / layer->channels;
        float *to_y = grads[i];
        if (i < 2) turn(t, grads[i], cosine, sine, to_y = room(t, 1), width, -1);
        if (gains[i]) norm_back(t, raw[i], gains[i], room(t, 1), to_y = room(t, 2), heads, layer->channels);
        pull(t, linears[i], to_y, i ? to_x : NULL, to_x);
        learn(t, linears[i], x, low_in(t, lows, i), to_y);
    }
    rejoin(t, input, layer->attention_gain, to_x, grad, to_input);
}

/* It learns down, up, gate and out, in that order. */
void leave_back(Tokens *t) {
    float *mixed = t->given[0], *lows = t->given[1], *middle = t->given[2], *gates = t->given[3];
    float *ups = t->given[4], *grad = t->given[5], *to_input = t->given[6], *to_mixed = t->given[7];
    float *x = room(t, 0), *to_gates = room(t, 1), *to_ups = room(t, 2), *to_x = room(t, 3);
    const Layer *layer = t->layer;
    const long w = layer->gate.product.inputs;
    pull(t, &layer->down, grad, NULL, x);
    each_row(&(Rows){{gates, ups, x, to_gates, to_ups}, {w, w, w, w, w}, t->count, w, gate_back});
    learn(t, &layer->down, x, low_in(t, lows, 3), grad);
    norm(t, middle, layer->mlp_gain, x, t->count, layer->width);
    pull(t, &layer->up, to_ups, NULL, to_x);
    learn(t, &layer->up, x, low_in(t, lows, 2), to_ups);
    pull(t, &layer->gate, to_gates, to_x, to_x);
    learn(t, &layer->gate, x, low_in(t, lows, 1), to_gates);
    rejoin(t, middle, layer->mlp_gain, to_x, grad, to_input);
    pull(t, &layer->out, to_input, NULL, to_mixed);
    learn(t, &layer->out, mixed, low_in(t, lows, 0), to_input);
}
