/* Attention that reads a tree of cached keys in place.
 *
 * Each lane holds one query, so a key that neighbouring tokens share is read once for them all, and the
 * softmax needs no sum across lanes. The channels of a head must be a multiple of STRIP.
 */

#include "loops.h"

/* Two vectors share each load of a key. A cache line is LINE floats. */
enum { VECTORS = 2, QUERIES = VECTORS * LANES, STRIP = 8, CHUNK = 32, LINE = 16 };

/* How many sums each of so many vectors can keep in registers. */
INLINE int strip_for(const int vectors) { return vectors == 1 ? STRIP : STRIP_ROWS; }

INLINE const float *at(Heads x, long head, long token) {
    return x.data + head * x.head_stride + token * x.token_stride;
}

/* One vector of queries. Over the keys so far, `total` sums e^(score - top) and `mixed` weighted values. */
typedef struct {
    vec *query, *mixed, top, total, weight[CHUNK];
    ivec token;
} Lanes;

/* The scores of a strip of keys from `base` on. Those of the next chunk are fetched meanwhile. */
INLINE void score_strip(const int vectors, Lanes *lanes, const float **entry, long base, long channels) {
    const int strip = strip_for(vectors);
    vec sum[VECTORS][STRIP] = {0}, query[VECTORS];
    for (size_t c = 0; c < (size_t)channels; c++) {
        PREFETCH(entry[base + CHUNK + c % strip] + c / STRIP * LINE);
        UNROLLED (int v = 0; v < vectors; v++) query[v] = in_register(lanes[v].query[c]);
        UNROLLED (int j = 0; j < strip; j++)
            UNROLLED (int v = 0; v < vectors; v++) sum[v][j] += entry[base + j][c] * query[v];
    }
    UNROLLED (int v = 0; v < vectors; v++)
        UNROLLED (int j = 0; j < strip; j++) lanes[v].weight[base + j] = sum[v][j];
}

/* Turn a chunk's scores into weights. The result rescales the earlier sums to the new top score. */
INLINE vec weigh(Lanes *lanes, const Key *keys, long count) {
    vec top = lanes->top, total = splat(0.f), *weight = lanes->weight;
    for (long j = 0; j < count; j++) {
        ivec sees = (lanes->token >= keys[j].first) & (lanes->token < keys[j].stop);
        weight[j] = where(sees, weight[j], splat(-INFINITY));
        top = larger(top, weight[j]);
    }
    for (long j = 0; j < count; j++) total += weight[j] = exponential(weight[j] - top);
    vec decay = exponential(lanes->top - top);
    lanes->top = top, lanes->total = lanes->total * decay + total;
    return decay;
}

INLINE void attend_chunk(const int vectors, Lanes *lanes, const float **entry, const Key *keys, long count,
                         long channels) {
    const int strip = strip_for(vectors);
    vec decay[VECTORS], weight[VECTORS], sum[VECTORS][STRIP];
    for (long base = 0; base < count; base += strip) score_strip(vectors, lanes, entry, base, channels);
    UNROLLED (int v = 0; v < vectors; v++) decay[v] = weigh(lanes + v, keys, count);
    for (long c = 0; c < channels; c += strip) {
        UNROLLED (int v = 0; v < vectors; v++)
            UNROLLED (int i = 0; i < strip; i++) sum[v][i] = lanes[v].mixed[c + i] * decay[v];
        for (long j = 0; j < count; j++) {
            UNROLLED (int v = 0; v < vectors; v++) weight[v] = in_register(lanes[v].weight[j]);
            UNROLLED (int i = 0; i < strip; i++)
                UNROLLED (int v = 0; v < vectors; v++) sum[v][i] += entry[j][channels + c + i] * weight[v];
        }
        UNROLLED (int v = 0; v < vectors; v++)
            UNROLLED (int i = 0; i < strip; i++) lanes[v].mixed[c + i] = sum[v][i];
    }
}

/* Take the keys a chunk at a time, each with only those vectors whose tokens see some of it. */
INLINE void attend_keys(Lanes *lanes, const float *cache, const Key *keys, long left, long channels) {
    const float *entry[2 * CHUNK];
    for (; left > 0; left -= CHUNK, keys += CHUNK) {
        long count = MIN(left, CHUNK), stop = 0, low = 0, high = VECTORS - 1;
        for (long j = 0; j < 2 * CHUNK; j++) entry[j] = cache + keys[MIN(j, left - 1)].slot * 2 * channels;
        for (long j = 0; j < count; j++) stop = keys[j].stop > stop ? keys[j].stop : stop;
        if (low < high && lanes[low].token[LANES - 1] < keys[0].first) low++;
        if (low < high && lanes[high].token[0] >= stop) high--;
        if (low == high) attend_chunk(1, lanes + low, entry, keys, count, channels);
        else attend_chunk(VECTORS, lanes, entry, keys, count, channels);
    }
}

/* A job is up to VECTORS vectors of one tile's queries, for one head of keys. */
static void attend_jobs(const void *task) {
    const Attention a = *(const Attention *)task;
    long parts = CEIL(a.tile * a.group, QUERIES), tiles = CEIL(a.tokens, a.tile);
    vec query[VECTORS][a.channels] __attribute__((aligned(64)));
    vec mixed[VECTORS][a.channels] __attribute__((aligned(64)));
    Lanes lanes[VECTORS] __attribute__((aligned(64)));
    for (long job; (job = claim()) < a.heads * tiles * parts;) {
        long head = job / parts / tiles, tile = job / parts % tiles, base = job % parts * QUERIES;
        long first = tile * a.tile, used = MIN(QUERIES, MIN(a.tile, a.tokens - first) * a.group - base);
        float *out[QUERIES];
        memset(query, 0, sizeof query), memset(mixed, 0, sizeof mixed);
        for (long v = 0; v < VECTORS; v++)
            lanes[v] = (Lanes){query[v], mixed[v], .top = splat(-1e30f), .token = INT32_MAX + (ivec){0}};
        for (long q = 0; q < used; q++) {
            long query_head = head * a.group + (base + q) % a.group, token = (base + q) / a.group;
            const float *in = at(a.query, query_head, first + token);
            for (long c = 0; c < a.channels; c++)
                ((float *)(query[q / LANES] + c))[q % LANES] = in[c] * a.scale;
            lanes[q / LANES].token[q % LANES] = token;
            out[q] = a.y + ((first + token) * a.heads * a.group + query_head) * a.channels;
        }
        attend_keys(lanes, a.cache + head * a.capacity * 2 * a.channels, a.keys + a.starts[tile],
                    a.starts[tile + 1] - a.starts[tile], a.channels);
        for (long q = 0; q < used; q++) {
            float scale = 1 / lanes[q / LANES].total[q % LANES];
            for (long c = 0; c < a.channels; c++)
                out[q][c] = ((float *)(mixed[q / LANES] + c))[q % LANES] * scale;
        }
    }
}

long queries_at_once(void) { return QUERIES; }

/* Store the new tokens' keys and values in their slots, then attend. */
void attend(const Attention *a) {
    for (long head = 0; head < a->heads; head++)
        for (long token = 0; token < a->tokens; token++) {
            float *entry = a->cache + (head * a->capacity + a->slots[token]) * 2 * a->channels;
            memcpy(entry, at(a->key, head, token), a->channels * sizeof(float));
            memcpy(entry + a->channels, at(a->value, head, token), a->channels * sizeof(float));
        }
    in_parallel(attend_jobs, a);
}
