/* A pass of the sampler through all of a model's layers. */

#include "layer.h"

/* `hidden` is [token, width], `cosine` and `sine` are [token, channel], and the rest is room to work in.
 * Each layer's `attention` has its cache and its keys, and lacks its inputs and its output. */
void run_layers(const Layer *layers, const Attention *attention, long count, float *hidden, float *cosine,
                float *sine, float *query, float *key, float *value, float *mixed, float *room) {
    for (long i = 0; i < count; i++) {
        Attention a = attention[i];
        const long width = layers[i].width, c = a.channels, keys = a.heads * c, queries = keys * a.group;
        a.query = (Heads){query, c, queries}, a.key = (Heads){key, c, keys}, a.value = (Heads){value, c, keys};
        a.y = mixed;
        in_blocks(&(Tokens){enter, layers + i, {NULL, hidden, cosine, sine, query, key, value},
                            {0, width, c, c, queries, keys, keys}, a.tokens, room});
        attend(&a);
        in_blocks(&(Tokens){leave, layers + i, {NULL, hidden, mixed, hidden}, {0, width, queries, width}, a.tokens,
                            room});
    }
}
