/* The loops that a pass through the model is made of, and what each is given. Python packs these structures. */

#include "vector.h"

/* HALVES has the upper 16 bits of left and right in one vector. PAIRS has two 16-bit integers in place of
 * each float, of weights and inputs alike: a step covers two inputs, and each row and output has a scale. */
enum { FLOATS, HALVES, PAIRS };

/* `down` is [inputs, rank], `up` [rank, width] and `low` [rows, rank], and the rank is a multiple of LANES.
 * For PAIRS, `words` [rows, steps] and `row_scales` are room for the rounded x. Otherwise `words` is x.
 * `onto` is added to y unless it is null, and may be y itself. */
typedef struct {
    const float *x, *onto;
    word *words;
    float *row_scales, *low, *y;
    long rows;
    const float *down, *up;
    const vec *weights, *output_scales;
    long inputs, steps, width, rank, format;
    float length;
} Product;

void multiply(const Product *product);

/* sum[rank, width] = low' x, which is the gradient of a factor. The width is a multiple of WIDTH. */
typedef struct {
    const float *low, *x;
    float *sum;
    long rows, rank, width;
} Outer;

void outer(const Outer *task);

enum { MOST_TENSORS = 6 };

/* Each tensor's rows are `strides` apart, which is 0 for one that all the rows share. */
typedef struct Rows Rows;
typedef void OnRow(float *const *row, long width, float number);
struct Rows {
    float *tensors[MOST_TENSORS];
    long strides[MOST_TENSORS], rows, width;
    OnRow *on_row;
    float number;
};

void each_row(const Rows *rows);
OnRow normalise, normalise_back, gate, gate_back, halve, unhalve, rotate;

/* A cached token, and the tokens of a tile that see it: from `first` up to but not including `stop`. */
typedef struct {
    int32_t slot, first, stop;
} Key;

typedef struct {
    const float *data;
    long head_stride, token_stride;
} Heads;

/* `cache` is [head, slot, key or value, channel] and `y` is [token, head, group, channel].
 * Tile t is `tile` tokens, and its keys start at starts[t], in order of their `first`. */
typedef struct {
    Heads query, key, value;
    float *y, *cache;
    const int64_t *slots, *starts;
    const Key *keys;
    long capacity, tokens, tile, heads, group, channels;
    float scale;
} Attention;

void attend(const Attention *attention);

/* Keys and values are [node, head, channel]. Queries are [node, head, group, channel], for the last `asking` nodes.
 * The channels are a multiple of WIDTH. `total` is each query's log-sum-exp. The tree is as in training/tree.py. */
typedef struct {
    long nodes, asking, heads, group, channels, window;
    float scale;
    const int64_t *parent, *depth, *end;
    const float *query, *key, *value;
    float *mixed, *total;
} Problem;

void attend_tree(const Problem *p);
/* `to_key` and `to_value` have a copy for each hand that works on a head, and end up in the first. */
long hands_for(long heads);
void attend_tree_back(const Problem *p, const float *grad, float *to_query, float *to_key, float *to_value);
