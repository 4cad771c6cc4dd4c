/* Work on one row at a time, which torch would do in several passes over memory. rows.py says what each is. */

#include "loops.h"

enum { JOB_FLOATS = 4096 };

static void row_jobs(const void *task) {
    const Rows all = *(const Rows *)task;
    for (long size = CEIL(JOB_FLOATS, all.width), first; (first = claim() * size) < all.rows;)
        for (long index = first; index < MIN(first + size, all.rows); index++) {
            float *row[MOST_TENSORS];
            for (long i = 0; i < MOST_TENSORS; i++) row[i] = all.tensors[i] + index * all.strides[i];
            all.on_row(row, all.width, all.number);
        }
}

void each_row(const Rows *rows) { in_parallel(row_jobs, rows); }

/* The last vector of a row may be short. */
#define EACH_VECTOR for (long i = 0, n; (n = MIN(LANES, width - i)) > 0; i += LANES)

INLINE vec load(const float *from, long count, float filler) {
    if (count == LANES) return *(const vec *)from;
    vec x = splat(filler);
    memcpy(&x, from, count * sizeof(float));
    return x;
}

INLINE void store(float *to, long count, vec x) {
    if (count == LANES) *(vec *)to = x;
    else memcpy(to, &x, count * sizeof(float));
}

void normalise(float *const *row, long width, float epsilon) {
    float *x = row[0], *gain = row[1], *restrict y = row[2];
    float scale = 1 / sqrtf(dot(x, x, width) / width + epsilon);
    for (long i = 0; i < width; i++) y[i] = x[i] * scale * gain[i];
}

void normalise_back(float *const *row, long width, float epsilon) {
    float *x = row[0], *gain = row[1], *grad = row[2], *restrict to_x = row[3];
    float scale = 1 / sqrtf(dot(x, x, width) / width + epsilon);
    for (long i = 0; i < width; i++) to_x[i] = grad[i] * gain[i];
    float along = dot(to_x, x, width) / width * scale * scale;
    for (long i = 0; i < width; i++) to_x[i] = (to_x[i] - x[i] * along) * scale;
}

void gate(float *const *row, long width, float unused) {
    EACH_VECTOR {
        vec gate = load(row[0] + i, n, 0), up = load(row[1] + i, n, 0);
        store(row[2] + i, n, gate * up / (1.f + exponential(-gate)));
    }
}

void gate_back(float *const *row, long width, float unused) {
    EACH_VECTOR {
        vec gate = load(row[0] + i, n, 0), up = load(row[1] + i, n, 0), grad = load(row[2] + i, n, 0);
        vec open = 1.f / (1.f + exponential(-gate)), active = gate * open;
        store(row[3] + i, n, grad * up * (open + active * (1.f - open)));
        store(row[4] + i, n, grad * active);
        store(row[2] + i, n, active * up);
    }
}

/* Two rows, rounded to bfloat16, in the place of one. The width is a multiple of LANES. */
void halve(float *const *row, long width, float unused) {
    const ivec *upper = (ivec *)row[0], *lower = (ivec *)row[1];
    for (long i = 0; i < width / LANES; i++)
        ((ivec *)row[2])[i] = ((upper[i] + 0x8000) & ~0xffff) | ((lower[i] + 0x8000) >> 16 & 0xffff);
}

void unhalve(float *const *row, long width, float unused) {
    const ivec *both = (ivec *)row[0];
    ivec *upper = (ivec *)row[1], *lower = (ivec *)row[2];
    for (long i = 0; i < width / LANES; i++) upper[i] = both[i] & ~0xffff, lower[i] = both[i] << 16;
}

/* A row is all the heads of one token, and the number is the channels of a head, negated to turn back. */
void rotate(float *const *row, long width, float number) {
    const float *cosine = row[1], *sine = row[2], sign = copysignf(1, number);
    for (long half = fabsf(number) / 2, head = 0; head < width; head += 2 * half) {
        float *x = row[0] + head, *restrict y = row[3] + head;
        for (long c = 0; c < half; c++) {
            y[c] = x[c] * cosine[c] - sign * x[half + c] * sine[c];
            y[half + c] = x[half + c] * cosine[c] + sign * x[c] * sine[c];
        }
    }
}

void soften(float *const *row, long width, float unused) {
    float *logits = row[0], coldness = 1 / *row[1], *log_total = row[2], *entropy = row[3], top = -INFINITY;
    vec tops = splat(-INFINITY), totals = splat(0.f), moments = splat(0.f);
    EACH_VECTOR tops = larger(tops, load(logits + i, n, -INFINITY));
    for (long i = 0; i < LANES; i++) top = fmaxf(top, tops[i]);
    EACH_VECTOR {
        vec score = (load(logits + i, n, -INFINITY) - top) * coldness, weight = exponential(score);
        totals += weight, moments += where(weight > 0.f, weight * score, weight);
        store(logits + i, n, weight);
    }
    float total = sum_of(totals), share = 1 / total;
    for (long i = 0; i < width; i++) logits[i] *= share;
    *log_total = top * coldness + logf(total);
    *entropy = logf(total) - sum_of(moments) * share;
}

/* The sum of e^((logit - top) coldness) over each block of `size` logits. */
void weigh_blocks(const float *logits, float *sums, long count, long size, float top, float coldness) {
    for (long width; (width = MIN(size, count)) > 0; logits += size, count -= size) {
        vec totals = splat(0.f);
        EACH_VECTOR totals += exponential((load(logits + i, n, -INFINITY) - top) * coldness);
        *sums++ = sum_of(totals);
    }
}
