/* A layer that is laid out as Llama's are, in two stages with attention between them. stack.py describes it. */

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
    long width, channels, widest;
    float epsilon;
} Layer;

/* A thread works on up to BLOCK tokens at once, in ROOMS arrays that each have `widest` floats for a token. */
enum { BLOCK = 96, ROOMS = 7, MOST_GIVEN = 11 };

/* Each given tensor is [token, its width], or null. `room` is [thread, BLOCK, ROOMS, widest] in size.
 * A backward stage writes its factors' gradients to `sums`, which is [block, sums_width]. */
typedef struct Tokens Tokens;
typedef void Stage(Tokens *tokens);
struct Tokens {
    Stage *stage;
    const Layer *layer;
    float *given[MOST_GIVEN], *room, *sums;
    long widths[MOST_GIVEN], count, sums_width;
};

void in_blocks(const Tokens *tokens);
Stage enter, leave;

/* The last three rooms belong to `project`. */
INLINE float *room(const Tokens *t, long index) { return t->room + index * t->count * t->layer->widest; }

/* x A', or its gradient, for the `index`th product of a stage. It is kept in `lows` unless that is null. */
INLINE float *low_in(const Tokens *t, float *lows, long index) {
    return lows ? lows + index * t->count * t->layer->query.product.rank : room(t, ROOMS - 1);
}

void project(const Tokens *t, const Linear *linear, const float *x, float *low, const float *onto, float *y);
void norm(const Tokens *t, float *x, float *gain, float *y, long rows, long width);
void turn(const Tokens *t, float *x, float *cosine, float *sine, float *y, long width, long sign);
