/* A pass through all of a model's layers, where they are laid out as Llama's are. stack.py describes them. */

#include "loops.h"

/* The product has its weights and factors, and lacks its rows. The bias may be null. */
typedef struct {
    Product product;
    const float *bias;
} Linear;

/* The gains of queries and keys are null in a model that does not normalise them. */
typedef struct {
    Linear query, key, value, out, gate, up, down;
    float *attention_gain, *query_gain, *key_gain, *mlp_gain;
} Layer;

/* `hidden` is [token, width], and `cosine` and `sine` are [token, channel]. The other pointers are room to work
 * in, each with as many floats for a token as the widest layer has. */
typedef struct {
    float *hidden, *cosine, *sine, *x, *query, *key, *value, *spare, *words, *row_scales, *low;
    long tokens, width;
    float epsilon;
} Pass;

static void norm(const Pass *p, float *x, float *gain, float *y, long rows, long width) {
    each_row(&(Rows){{x, gain, y}, {width, 0, width}, rows, width, normalise, p->epsilon});
}

static void project(const Pass *p, const Linear *linear, float *x, float *y) {
    Product product = linear->product;
    product.x = x, product.y = y, product.adds = y == p->hidden, product.rows = p->tokens;
    product.words = (word *)(product.format == PAIRS ? p->words : x);
    product.row_scales = p->row_scales, product.low = p->low;
    multiply(&product);
    for (long row = 0; linear->bias && row < p->tokens; row++)
        for (long i = 0; i < product.width; i++) y[row * product.width + i] += linear->bias[i];
}

/* Queries or keys, turned by their positions. */
static Heads turned(const Pass *p, const Linear *linear, float *gain, float *y, long channels) {
    const long width = linear->product.width;
    project(p, linear, p->x, gain ? y : p->spare);
    if (gain) norm(p, y, gain, p->spare, p->tokens * width / channels, channels);
    each_row(&(Rows){{p->spare, p->cosine, p->sine, y}, {width, channels, channels, width}, p->tokens, width, rotate,
                     channels});
    return (Heads){y, channels, width};
}

static void add_attention(const Pass *p, const Layer *layer, Attention a) {
    norm(p, p->hidden, layer->attention_gain, p->x, p->tokens, p->width);
    a.query = turned(p, &layer->query, layer->query_gain, p->query, a.channels);
    a.key = turned(p, &layer->key, layer->key_gain, p->key, a.channels);
    project(p, &layer->value, p->x, p->value);
    a.value = (Heads){p->value, a.channels, layer->value.product.width}, a.y = p->x;
    attend(&a);
    project(p, &layer->out, a.y, p->hidden);
}

static void add_mlp(const Pass *p, const Layer *layer) {
    const long width = layer->gate.product.width;
    float *gates = p->query, *ups = p->key, *mixed = p->spare;
    norm(p, p->hidden, layer->mlp_gain, p->x, p->tokens, p->width);
    project(p, &layer->gate, p->x, gates);
    project(p, &layer->up, p->x, ups);
    each_row(&(Rows){{gates, ups, mixed}, {width, width, width}, p->tokens, width, gate});
    project(p, &layer->down, mixed, p->hidden);
}

/* Each layer's `attention` has its cache and its keys, and lacks its inputs and its output. */
void run_layers(const Pass *pass, const Layer *layers, const Attention *attention, long count) {
    for (long i = 0; i < count; i++) {
        add_attention(pass, layers + i, attention[i]);
        add_mlp(pass, layers + i);
    }
}
