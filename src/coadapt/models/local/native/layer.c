/* The forward stages of a layer, and how a stage's tokens are shared among the threads. */

#include "layer.h"

/* Few tokens are one block, and the threads share each product of it. */
static long block_size(long count) {
    if (count < threads() * BLOCK / 2) return count;
    long even = CEIL(count, CEIL(count, threads() * BLOCK) * threads());
    return CEIL(even, ROWS / 3) * (ROWS / 3);
}

long blocks_of(long count) { return CEIL(count, block_size(count)); }
long room_floats(long widest) { return threads() * BLOCK * ROOMS * widest; }

/* A thread takes a block through the whole stage, so what passes between its steps stays in that core's cache. */
static void block_jobs(const void *task) {
    const Tokens *all = task;
    for (long size = block_size(all->count), block; (block = claim()) * size < all->count;) {
        Tokens t = *all;
        t.count = MIN(size, all->count - block * size);
        t.room += this_thread() * BLOCK * ROOMS * t.layer->widest, t.sums += block * t.sums_width;
        for (long i = 0; i < MOST_GIVEN; i++) t.given[i] += block * size * t.widths[i];
        t.stage(&t);
    }
}

void in_blocks(const Tokens *tokens) {
    Tokens t = *tokens;
    if (blocks_of(t.count) > 1) in_parallel(block_jobs, &t);
    else t.stage(&t);
}

void project(const Tokens *t, const Linear *linear, const float *x, float *low, const float *onto, float *y) {
    Product product = linear->product;
    product.x = x, product.onto = onto, product.low = low, product.y = y, product.rows = t->count;
    product.words = (word *)(product.format == PAIRS ? room(t, ROOMS - 3) : x);
    product.row_scales = room(t, ROOMS - 2);
    multiply(&product);
    for (long row = 0; linear->bias && row < t->count; row++)
        for (long i = 0; i < product.width; i++) y[row * product.width + i] += linear->bias[i];
}

void norm(const Tokens *t, float *x, float *gain, float *y, long rows, long width) {
    each_row(&(Rows){{x, gain, y}, {width, 0, width}, rows, width, normalise, t->layer->epsilon});
}

/* By the tokens' positions, or back again if `sign` is -1. */
void turn(const Tokens *t, float *x, float *cosine, float *sine, float *y, long width, long sign) {
    const long channels = t->layer->channels;
    each_row(&(Rows){{x, cosine, sine, y}, {width, channels, channels, width}, t->count, width, rotate,
                     sign * channels});
}

/* From the layer's input to its queries, keys and values. `raw` ones are those that are yet to be normalised. */
void enter(Tokens *t) {
    float *input = t->given[0], *cosine = t->given[1], *sine = t->given[2], *lows = t->given[3];
    float **raw = t->given + 4, **turned = t->given + 6, *value = t->given[8], *x = room(t, 0);
    const Layer *layer = t->layer;
    const Linear *linears[] = {&layer->query, &layer->key};
    float *gains[] = {layer->query_gain, layer->key_gain};
    norm(t, input, layer->attention_gain, x, t->count, layer->width);
    for (long i = 0; i < 2; i++) {
        long width = linears[i]->product.width;
        float *y = raw[i] ? raw[i] : room(t, 1);
        project(t, linears[i], x, low_in(t, lows, i), NULL, y);
        if (gains[i]) norm(t, y, gains[i], room(t, 2), t->count * width / layer->channels, layer->channels);
        turn(t, gains[i] ? room(t, 2) : y, cosine, sine, turned[i], width, 1);
    }
    project(t, &layer->value, x, low_in(t, lows, 2), NULL, value);
}

/* From the layer's input and what attention has `mixed` to its output. `middle` is the state before the MLP. */
void leave(Tokens *t) {
    float *input = t->given[0], *mixed = t->given[1], *lows = t->given[2], *middle = t->given[3];
    float *gates = t->given[4] ? t->given[4] : room(t, 1), *ups = t->given[5] ? t->given[5] : room(t, 2);
    float *output = t->given[6], *x = room(t, 0);
    const Layer *layer = t->layer;
    const long width = layer->gate.product.width;
    project(t, &layer->out, mixed, low_in(t, lows, 0), input, middle);
    norm(t, middle, layer->mlp_gain, x, t->count, layer->width);
    project(t, &layer->gate, x, low_in(t, lows, 1), NULL, gates);
    project(t, &layer->up, x, low_in(t, lows, 2), NULL, ups);
    each_row(&(Rows){{gates, ups, x}, {width, width, width}, t->count, width, gate});
    project(t, &layer->down, x, low_in(t, lows, 3), middle, output);
}
