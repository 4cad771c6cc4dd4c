/* The backward stages of a layer. Its products are the transposed ones, and the tensors are as in layer.c. */

#include "layer.h"

/* The gradient of a product's input, from `grad` of its output. */
static void pull(const Tokens *t, const Linear *linear, const float *grad, const float *onto, float *to_x) {
    project(t, linear, grad, room(t, SPARE), onto, to_x);
}

/* After `pull`: the gradients of A and B'. */
static void learn(const Tokens *t, const Linear *linear, const float *x, const float *low, const float *grad) {
    const long rank = linear->product.rank, inputs = linear->product.width, outputs = linear->product.inputs;
    float *share = t->shares + share_start(t->layer, linear - t->layer->linears);
    outer(&(Outer){room(t, SPARE), x, share, t->count, rank, inputs});
    outer(&(Outer){low, grad, share + rank * inputs, t->count, rank, outputs});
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

/* `grad` is the gradient that the input has from `leave`. */
void enter_back(Tokens *t) {
    float *input = t->given[1], *cosine = t->given[2], *sine = t->given[3], **to_heads = t->given + 4;
    float *grad = t->given[7], *to_input = t->given[8], *x = room(t, 0), *to_x = room(t, 3);
    const Layer *layer = t->layer;
    float *gains[] = {layer->query_gain, layer->key_gain, NULL};
    norm(t, input, layer->attention_gain, x, t->count, layer->width);
    for (long i = 0; i < 3; i++) {
        long width = layer->linears[i].product.inputs, heads = t->count * width / layer->channels;
        float *to_y = to_heads[i];
        if (i < 2) turn(t, to_heads[i], cosine, sine, to_y = room(t, 1), width, -1);
        float *raw = gains[i] ? kept(t, width, NULL) : NULL;
        if (raw) norm_back(t, raw, gains[i], room(t, 1), to_y = room(t, 2), heads, layer->channels);
        pull(t, layer->linears + i, to_y, i ? to_x : NULL, to_x);
        learn(t, layer->linears + i, x, kept_low(t), to_y);
    }
    rejoin(t, input, layer->attention_gain, to_x, grad, to_input);
}

void leave_back(Tokens *t) {
    float *mixed = t->given[1], *grad = t->given[2], *to_input = t->given[3], *to_mixed = t->given[4];
    float *x = room(t, 0), *to_gates = room(t, 1), *to_ups = room(t, 2), *to_x = room(t, 3);
    const Layer *layer = t->layer;
    const long w = layer->gate.product.inputs;
    float *middle = kept(t, layer->width, NULL), *halves = layer->halves ? kept(t, w, NULL) : NULL;
    float *gates = halves ? to_gates : kept(t, w, NULL), *ups = halves ? to_ups : kept(t, w, NULL);
    if (halves) each_row(&(Rows){{halves, gates, ups}, {w, w, w}, t->count, w, unhalve});
    float *out_low = kept_low(t), *gate_low = kept_low(t), *up_low = kept_low(t), *down_low = kept_low(t);
    pull(t, &layer->down, grad, NULL, x);
    each_row(&(Rows){{gates, ups, x, to_gates, to_ups}, {w, w, w, w, w}, t->count, w, gate_back});
    learn(t, &layer->down, x, down_low, grad);
    norm(t, middle, layer->mlp_gain, x, t->count, layer->width);
    pull(t, &layer->up, to_ups, NULL, to_x);
    learn(t, &layer->up, x, up_low, to_ups);
    pull(t, &layer->gate, to_gates, to_x, to_x);
    learn(t, &layer->gate, x, gate_low, to_gates);
    rejoin(t, middle, layer->mlp_gain, to_x, grad, to_input);
    pull(t, &layer->out, to_input, NULL, to_mixed);
    learn(t, &layer->out, mixed, out_low, to_input);
}
