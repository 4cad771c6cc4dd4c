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

/* A thread takes a block through the whole stage, so no thread waits for another between its steps. */
static void block_jobs(const void *task) {
    const Tokens *all = task;
    for (long size = block_size(all->count), block; (block = claim()) * size < all->count;) {
        Tokens t = *all;
        t.count = MIN(size, all->count - block * size);
        t.room += this_thread() * BLOCK * ROOMS * t.layer->widest, t.shares += block * share_start(t.layer, LINEARS);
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
    product.words = (word *)(product.format == PAIRS ? room(t, WORDS) : x);
    product.row_scales = room(t, SCALES);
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

/* From the layer's input to its queries, keys and values. */
void enter(Tokens *t) {
    float *input = t->given[1], *cosine = t->given[2], *sine = t->given[3], **heads = t->given + 4, *x = room(t, 0);
    const Layer *layer = t->layer;
    float *gains[] = {layer->query_gain, layer->key_gain};
    norm(t, input, layer->attention_gain, x, t->count, layer->width);
    for (long i = 0; i < 2; i++) {
        long width = layer->linears[i].product.width;
        float *raw = gains[i] ? kept(t, width, room(t, 1)) : room(t, 2);
        project(t, layer->linears + i, x, kept_low(t), NULL, raw);
        if (gains[i]) norm(t, raw, gains[i], room(t, 2), t->count * width / layer->channels, layer->channels);
        turn(t, room(t, 2), cosine, sine, heads[i], width, 1);
    }
    project(t, &layer->value, x, kept_low(t), NULL, heads[2]);
}

/* From the layer's input and what attention has `mixed` to its output. `middle` is the state before the MLP. */
void leave(Tokens *t) {
    float *input = t->given[1], *mixed = t->given[2], *output = t->given[3], *x = room(t, 0);
    const Layer *layer = t->layer;
    const long w = layer->gate.product.width;
    float *middle = kept(t, layer->width, output), *halves = layer->halves ? kept(t, w, NULL) : NULL;
    float *gates = halves ? room(t, 1) : kept(t, w, room(t, 1)), *ups = halves ? room(t, 2) : kept(t, w, room(t, 2));
    project(t, &layer->out, mixed, kept_low(t), input, middle);
    norm(t, middle, layer->mlp_gain, x, t->count, layer->width);
    project(t, &layer->gate, x, kept_low(t), NULL, gates);
    project(t, &layer->up, x, kept_low(t), NULL, ups);
    if (halves) each_row(&(Rows){{gates, ups, halves}, {w, w, w}, t->count, w, halve});
    each_row(&(Rows){{gates, ups, x}, {w, w, w}, t->count, w, gate});
    project(t, &layer->down, x, kept_low(t), middle, output);
}
