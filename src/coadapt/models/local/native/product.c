/* y = x W' + (x down) up: a product with frozen weights, and with an adapter's factors beside them.
 *
 * The weights come in panels of WIDTH outputs: a left and a right vector at each step of the depth. They
 * stream at the speed of memory, even for a few rows.
 */

#include "loops.h"

enum { FEW_ROWS = 96, GROUP_BYTES = 400000 };

#ifdef __AVX512VNNI__
long multiplies_pairs(void) { return 1; }
INLINE vec add_pairs(vec sum, vec x, vec w) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#elif defined(__AVX2__) && (defined(__AVX512BW__) || !defined(__AVX512F__))
long multiplies_pairs(void) { return 1; }
INLINE vec add_pairs(vec sum, vec x, vec w) {
    vec pairs;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(x), "v"(w));
    return sum;
}
#else
long multiplies_pairs(void) { return 0; }
INLINE vec add_pairs(vec sum, vec x, vec w) { __builtin_trap(); }
#endif

INLINE Product from_row(Product p, long row, long most) {
    p.rows = MIN(most, p.rows - row);
    p.x += row * p.inputs, p.words += row * p.steps, p.row_scales += row;
    p.low += row * p.rank, p.y += row * p.width;
    if (p.onto) p.onto += row * p.width;
    return p;
}

/* x = scale * y as nearly as integers allow, where the Euclidean length of y is `length`. */
INLINE float round_row(const float *x, int16_t *restrict y, long width, float length) {
    float scale = sqrtf(dot(x, x, width)) / length + 1e-20f, inverse = 1 / scale;
    for (long i = 0; i < width; i++) y[i] = (int32_t)(x[i] * inverse + copysignf(0.5f, x[i]));
    return scale;
}

/* Enough sums at once that none waits for its last addition. */
INLINE void lower_tile(const int vectors, Product p) {
    for (long column = 0; column < p.rank; column += vectors * LANES) {
        vec sum[STRIP_ROWS][2] = {0}, factor[2];
        const float *in[STRIP_ROWS];
        UNROLLED (int r = 0; r < STRIP_ROWS; r++) in[r] = p.x + MIN(r, p.rows - 1) * p.inputs;
        for (long i = 0; i < p.inputs; i++) {
            UNROLLED (int v = 0; v < vectors; v++)
                factor[v] = in_register(((const vec *)(p.down + i * p.rank + column))[v]);
            UNROLLED (int r = 0; r < STRIP_ROWS; r++)
                UNROLLED (int v = 0; v < vectors; v++) sum[r][v] += in[r][i] * factor[v];
        }
        UNROLLED (int r = 0; r < STRIP_ROWS; r++)
            UNROLLED (int v = 0; v < vectors; v++)
                if (r < p.rows) ((vec *)(p.low + r * p.rank + column))[v] = sum[r][v];
    }
}

/* What every panel needs of a few rows: their rounding, and `low`. */
static void prepare_jobs(const void *task) {
    const Product all = *(const Product *)task;
    for (long row; (row = claim() * STRIP_ROWS) < all.rows;) {
        Product p = from_row(all, row, STRIP_ROWS);
        for (long r = 0; p.format == PAIRS && r < p.rows; r++)
            p.row_scales[r] = round_row(p.x + r * p.inputs, (int16_t *)(p.words + r * p.steps), p.inputs, p.length);
        if (p.rank % WIDTH) lower_tile(1, p);
        else lower_tile(2, p);
    }
}

INLINE void fetch_panel_row(const float *row) { PREFETCH(row), PREFETCH(row + LANES); }

/* Up to `height` rows times one panel. Meanwhile `ahead` moves through the next panel, to fetch it. */
INLINE void multiply_tile(const int height, const int format, Product p, const char *ahead, long pace) {
    vec left[ROWS], right[ROWS];
    const word *in[ROWS];
    UNROLLED (int r = 0; r < height; r++) {
        left[r] = right[r] = splat(0.f);
        in[r] = p.words + MIN(r, p.rows - 1) * p.steps;
        fetch_panel_row(p.y + r * p.width);
        if (p.onto) fetch_panel_row(p.onto + r * p.width);
    }
    for (long i = 0; i < p.rank; i++) fetch_panel_row(p.up + i * p.width);
    for (long i = 0; i < p.steps; i++, ahead += pace) {
        PREFETCH(ahead);
        if (format != HALVES) PREFETCH(ahead + pace / 2);
        vec a = format == HALVES ? (vec)((ivec)p.weights[i] << 16) : p.weights[2 * i];
        vec b = format == HALVES ? (vec)((ivec)p.weights[i] & ~0xffff) : p.weights[2 * i + 1];
        UNROLLED (int r = 0; r < height; r++) {
            vec x = (vec)(in[r][i] + (ivec){0});
            if (format == PAIRS) left[r] = add_pairs(left[r], x, a), right[r] = add_pairs(right[r], x, b);
            else left[r] += x * a, right[r] += x * b;
        }
    }
    UNROLLED (int r = 0; format == PAIRS && r < height; r++) {
        float scale = p.row_scales[MIN(r, p.rows - 1)];
        left[r] = __builtin_convertvector((ivec)left[r], vec) * p.output_scales[0] * scale;
        right[r] = __builtin_convertvector((ivec)right[r], vec) * p.output_scales[1] * scale;
    }
    for (long i = 0; i < p.rank; i++) {
        const vec *factor = (const vec *)(p.up + i * p.width);
        UNROLLED (int r = 0; r < height; r++) {
            float low = p.low[MIN(r, p.rows - 1) * p.rank + i];
            left[r] += low * factor[0], right[r] += low * factor[1];
        }
    }
    UNROLLED (int r = 0; r < height; r++) {
        if (r >= p.rows) break;
        vec *out = (vec *)(p.y + r * p.width);
        const vec *onto = (const vec *)(p.onto + r * p.width);
        if (p.onto) out[0] = onto[0] + left[r], out[1] = onto[1] + right[r];
        else out[0] = left[r], out[1] = right[r];
    }
}

INLINE void multiply_rows(const int format, Product p, const char *ahead, long pace) {
    if (p.rows > ROWS * 2 / 3) multiply_tile(ROWS, format, p, ahead, pace);
    else if (p.rows > ROWS / 3) multiply_tile(ROWS * 2 / 3, format, p, ahead, pace);
    else multiply_tile(ROWS / 3, format, p, ahead, pace);
}

/* A job is a block of rows times a group of panels. With few rows, the time goes on reading the weights, so a
 * group is one panel and the next is fetched meanwhile. With many, a group stays in the level-2 cache. */
INLINE void multiply_jobs_in(const int format, const Product all) {
    long panels = all.width / WIDTH, size = (format == HALVES ? 1 : 2) * all.steps;
    long groups = all.rows <= FEW_ROWS ? panels : CEIL(panels * size * (long)sizeof(vec), GROUP_BYTES);
    long group = CEIL(panels, groups), blocks = CEIL(all.rows, FEW_ROWS), jobs = blocks * CEIL(panels, group);
    long pace = blocks > 1 ? 0 : size / all.steps * sizeof(vec) / CEIL(all.rows, ROWS);
    for (long job = claim(), next; job < jobs; job = next) {
        next = claim();
        const char *ahead = (const char *)(all.weights + MIN(next, panels - 1) * size);
        Product block = from_row(all, job % blocks * FEW_ROWS, FEW_ROWS);
        for (long row = 0; row < block.rows; row += ROWS, ahead += pace * all.steps)
            for (long panel = job / blocks * group, left = group; left-- && panel < panels; panel++) {
                Product p = from_row(block, row, ROWS);
                p.weights += panel * size, p.output_scales += 2 * panel;
                p.up += panel * WIDTH, p.y += panel * WIDTH;
                if (p.onto) p.onto += panel * WIDTH;
                multiply_rows(format, p, ahead, pace);
            }
    }
}

static void multiply_jobs(const void *task) {
    const Product *all = task;
    if (all->format == FLOATS) multiply_jobs_in(FLOATS, *all);
    else if (all->format == HALVES) multiply_jobs_in(HALVES, *all);
    else multiply_jobs_in(PAIRS, *all);
}

void multiply(const Product *product) {
    if (!product->rows) return;
    if (product->rank || product->format == PAIRS) in_parallel(prepare_jobs, product);
    in_parallel(multiply_jobs, product);
}

/* A job is a few strips of columns. It goes down all the rows, so the sums have one order in every run. */
static void outer_jobs(const void *task) {
    enum { COLUMNS = 6 * WIDTH, BAND = 32 };
    const Outer p = *(const Outer *)task;
    for (long first; (first = claim() * COLUMNS) < p.width;)
        for (long row = 0; row < p.rows; row += BAND)
            for (long column = first; column < MIN(first + COLUMNS, p.width); column += WIDTH)
                strip_product(p.sum + column, row > 0, p.low + row * p.rank, 1, p.rank,
                              p.x + row * p.width + column, p.width, p.rank, MIN(BAND, p.rows - row));
}

void outer(const Outer *task) { in_parallel(outer_jobs, task); }
