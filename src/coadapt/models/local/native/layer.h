/* A layer that is laid out as Llama's are, in two stages with attention between them. stack.py describes it. */

#include "loops.h"

/* The product has its weights and factors, and lacks its rows. The bias may be null. */
typedef struct {
    Product product;
    const float *bias;
} Linear;

/* The gains of queries and keys are null in a model that does not normalise them. A model of 16-bit weights
 * keeps its gates and ups for the backward pass in `halves`. */
enum { LINEARS = 7 };
typedef struct {
    union {
        struct {
            Linear query, key, value, out, gate, up, down;
        };
        Linear linears[LINEARS];
    };
    float *attention_gain, *query_gain, *key_gain, *mlp_gain;
    long width, channels, widest, halves;
    float epsilon;
} Layer;

/* A thread works on up to BLOCK tokens at once, in ROOMS arrays that each have `widest` floats for a token.
 * Those from SPARE on belong to `project`. */
enum { BLOCK = 96, SPARE = 4, WORDS, SCALES, ROOMS, MOST_GIVEN = 9 };

/* Each given tensor is [token, its width]. The first is what a forward stage keeps for its backward one, in an
 * order of its own, or null. A backward stage writes its factors' gradients to `shares`, a row for each block. */
typedef struct Tokens Tokens;
typedef void Stage(Tokens *tokens);
struct Tokens {
    Stage *stage;
    const Layer *layer;
    float *given[MOST_GIVEN];
    long widths[MOST_GIVEN], count;
    float *room, *shares;
};

long blocks_of(long count);
void in_blocks(const Tokens *tokens);
Stage enter, leave, enter_back, leave_back;

/* Where the gradients of a product's A and B' start in a row of `shares`. With LINEARS, it is the row's width. */
INLINE long share_start(const Layer *layer, long linear) {
    long start = 0;
    for (const Linear *x = layer->linears; x < layer->linears + linear; x++)
        start += x->product.rank * (x->product.inputs + x->product.width);
    return start;
}

INLINE float *room(const Tokens *t, long index) { return t->room + index * t->count * t->layer->widest; }

/* The next `width` floats for each token of what is kept, or `otherwise` where nothing is. */
INLINE float *kept(Tokens *t, long width, float *otherwise) {
    return t->given[0] ? (t->given[0] += t->count * width) - t->count * width : otherwise;
}

/* For a product's x A'. */
INLINE float *kept_low(Tokens *t) { return kept(t, t->layer->out.product.rank, room(t, SPARE)); }

void project(const Tokens *t, const Linear *linear, const float *x, float *low, const float *onto, float *y);
void norm(const Tokens *t, float *x, float *gain, float *y, long rows, long width);
void turn(const Tokens *t, float *x, float *cosine, float *sine, float *y, long width, long sign);
