/* The inner loops of sampling and training on a processor, in float32. kernels.py compiles them for the one at hand.
 * This header has what they share: vectors as wide as the processor's, and the pool of threads. */

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#ifdef __ELF__ /* Another library in the process may have a `norm` of its own, which would take the place of ours. */
#pragma GCC visibility push(protected)
#endif

/* ROWS is how many rows of a product keep their two sums in registers, and STRIP_ROWS divides LANES too. */
#if defined(__AVX512F__)
enum { LANES = 16, ROWS = 12, STRIP_ROWS = 8 };
#elif defined(__AVX__)
enum { LANES = 8, ROWS = 6, STRIP_ROWS = 4 };
#else
enum { LANES = 4, ROWS = 6, STRIP_ROWS = 4 };
#endif
enum { WIDTH = 2 * LANES };

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t word __attribute__((may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16") for
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL(a, b) (((a) + (b) - 1) / (b))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)

/* Run `work` on this thread and on each helper that is free in time. It numbers its jobs by `claim`.
 * Work that is started from within a job runs on that job's thread alone. The caller is thread 0. */
typedef void Work(const void *task);
void in_parallel(Work *work, const void *task);
long claim(void), threads(void), this_thread(void);

INLINE vec splat(float x) { return x - (vec){0}; }
/* The compiler would otherwise load x again at each use, and the loads would outlast the arithmetic. */
INLINE vec in_register(vec x) {
#ifdef __AVX__
    __asm__("" : "+v"(x));
#endif
    return x;
}
INLINE vec where(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
INLINE vec larger(vec a, vec b) { return where(a > b, a, b); }

/* e^x = 2^n e^r with |r| <= ln(2) / 2, and e^r by Taylor's series. It is 0 below -60, short of subnormals. */
INLINE vec exponential(vec x) {
    const float rounder = 0x1.8p23f; /* Adding it leaves the nearest integer in the low bits. */
    x = where(x > 80.f, splat(80.f), x);
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f, series = splat(1.f / 5040);
    const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f};
    UNROLLED (int i = 0; i < 7; i++) series = series * r + terms[i];
    return where(x < -60.f, splat(0.f), series * (vec)(((ivec)shifted + 127) << 23));
}

INLINE float sum_of(vec x) {
    float total = 0;
    for (long i = 0; i < LANES; i++) total += x[i];
    return total;
}

INLINE float dot(const float *a, const float *b, long width) {
    vec even = splat(0.f), odd = splat(0.f);
    float total = 0;
    long i = 0;
    for (; i + WIDTH <= width; i += WIDTH) {
        const vec *x = (const vec *)(a + i), *y = (const vec *)(b + i);
        even += x[0] * y[0], odd += x[1] * y[1];
    }
    for (; i < width; i++) total += a[i] * b[i];
    return total + sum_of(even + odd);
}

#ifdef __clang__
INLINE vec shuffled(vec a, vec b, ivec from) {
    vec y;
    for (int i = 0; i < LANES; i++) y[i] = from[i] < LANES ? a[from[i]] : b[from[i] - LANES];
    return y;
}
#else
#define shuffled __builtin_shuffle
#endif

/* Each round interleaves the first half of the vectors with the second. */
INLINE void transpose(vec square[LANES]) {
    ivec from;
    UNROLLED (int i = 0; i < LANES; i++) from[i] = i / 2 + i % 2 * LANES;
    UNROLLED (int round = 0; round < __builtin_ctz(LANES); round++) {
        vec next[LANES];
        UNROLLED (int i = 0; i < LANES; i++)
            next[i] = shuffled(square[i / 2], square[i / 2 + LANES / 2], from + i % 2 * (LANES / 2));
        UNROLLED (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* One strip of the product below, which stays in registers. */
INLINE void add_strip(vec sum[STRIP_ROWS][2], const float *a, long across, long along, const float *b, long stride,
                      long depth) {
    for (long k = 0; k < depth; k++) {
        const vec *from = (const vec *)(b + k * stride), row[] = {in_register(from[0]), in_register(from[1])};
        UNROLLED (int i = 0; i < 2 * STRIP_ROWS; i++) sum[i / 2][i % 2] += a[i / 2 * across + k * along] * row[i % 2];
    }
}

/* out[rows, WIDTH] = a[rows, depth] b[depth, WIDTH], plus what was there if `add`. `out` and `b` both have
 * rows `stride` apart, a[r, k] is at r * across + k * along, and `rows` is a multiple of STRIP_ROWS. */
INLINE void strip_product(float *out, const int add, const float *a, long across, long along, const float *b,
                          long stride, long rows, long depth) {
    for (long top = 0; top < rows; top += STRIP_ROWS, a += STRIP_ROWS * across, out += STRIP_ROWS * stride) {
        vec sum[STRIP_ROWS][2];
        UNROLLED (int i = 0; i < 2 * STRIP_ROWS; i++)
            sum[i / 2][i % 2] = add ? ((vec *)(out + i / 2 * stride))[i % 2] : (vec){0};
        add_strip(sum, a, across, along, b, stride, depth);
        UNROLLED (int i = 0; i < 2 * STRIP_ROWS; i++)
            ((vec *)(out + i / 2 * stride))[i % 2] = sum[i / 2][i % 2];
    }
}
