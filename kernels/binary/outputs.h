// The output loops of an instruction set, which the compiler vectorises for the file that includes
// them.
//
// That file first defines TARGET and INLINED, the attributes of its functions, and the tuned forms
// of signs.h for a whole word: negative_word, greater_word and below_word. With TUNED_WORDS,
// words_x86.h serves for whole words of results.
#include <math.h>

#include "patches.h"

#define OUTPUT_LOOPS                                                                      \
  .gather = gather, .add_accums = add_accums, .scale_to_floats = scale_to_floats,         \
  .map_floats = map_floats, .sum_floats = sum_floats, .pool_bytes = pool_bytes,           \
  .scale_to_int8 = scale_to_int8, .pack_accums = pack_accums, .pack_floats = pack_floats, \
  .pack_bytes = pack_bytes
#define EACH_CHANNEL for (size_t i = 0; i < count; i++)

TARGET static void add_accums(const int32_t *terms, size_t count, int32_t *restrict accums) {
  EACH_CHANNEL accums[i] += terms[i];
}

INLINED float scaled(int32_t accum, const lce_scaling *scaling, size_t channel) {
  accum = accum < scaling->low ? scaling->low : accum;
  accum = accum > scaling->high ? scaling->high : accum;
  // Two statements, so that no compiler fuses them and rounds differently.
  const float product = (float)accum * scaling->multiplier[channel];
  return product + scaling->bias[channel];
}

// Each of these takes up to a word of a row's channels, from `c` on.

INLINED void write_floats(float *y, size_t row, size_t c, const size_t count,
                          const lce_results *to) {
  if (to->residual) {
    const float *residual = (const float *)to->residual + row * to->residual_stride + c;
    EACH_CHANNEL y[i] += residual[i];
  }
  if (to->clamps) {
    EACH_CHANNEL y[i] = to->low > y[i] ? to->low : to->high < y[i] ? to->high : y[i];
  }
  if (to->values) memcpy((float *)to->values + row * to->stride + c, y, count * sizeof *y);
  if (!to->signs) return;
  if (to->sign_shift) EACH_CHANNEL y[i] += to->sign_shift[c + i];
  to->signs[row * to->sign_stride + c / LCE_WORD] =
      count == LCE_WORD ? negative_word(y) : lce_negative_bits(y, count);
}

INLINED void scale_floats(const int32_t *accums, size_t row, size_t c, const size_t count,
                          const lce_results *to) {
  float y[LCE_WORD];
  EACH_CHANNEL y[i] = scaled(accums[c + i], &to->scaling, c + i);
  write_floats(y, row, c, count, to);
}

INLINED void map(const float *x, const lce_taps *taps, size_t row, size_t c, const size_t count,
                 const lce_results *to) {
  float y[LCE_WORD], largest[LCE_WORD] = {0};
  for (size_t tap = 0; tap < taps->rows * taps->columns; tap++) {
    EACH_CHANNEL y[i] = x[tap / taps->columns * taps->rows_apart +
                          tap % taps->columns * taps->columns_apart + c + i];
    if (to->scaling.multiplier) EACH_CHANNEL y[i] *= to->scaling.multiplier[c + i];
    if (to->scaling.bias) EACH_CHANNEL y[i] += to->scaling.bias[c + i];
    if (to->slopes) EACH_CHANNEL y[i] = y[i] < 0 ? y[i] * to->slopes[c + i] : y[i];
    EACH_CHANNEL largest[i] = !tap || y[i] > largest[i] ? y[i] : largest[i];
  }
  write_floats(largest, row, c, count, to);
}

INLINED void sum(const float *x, const lce_taps *taps, size_t row, size_t c, const size_t count,
                 const lce_results *to) {
  float y[LCE_WORD];
  EACH_CHANNEL y[i] = to->scaling.bias[c + i];
  for (size_t line = 0; line < taps->rows; line++) {
    for (size_t column = 0; column < taps->columns; column++) {
      const float *tap = x + line * taps->rows_apart + column * taps->columns_apart + c;
      const float *w = to->scaling.multiplier + line * taps->weight_rows_apart +
                       column * taps->weight_columns_apart + c;
      EACH_CHANNEL y[i] += tap[i] * w[i];
    }
  }
  write_floats(y, row, c, count, to);
}

// Ties round away from zero, and NaN gives -128.
INLINED void scale_int8(const int32_t *accums, size_t row, size_t c, const size_t count,
                        const lce_results *to) {
  const float nearly_half = 0.49999997f;  // a whole half would round 0.49999997 up
  int32_t y[LCE_WORD], zeros[LCE_WORD];
  float limited[LCE_WORD];
  EACH_CHANNEL {
    float x = scaled(accums[c + i], &to->scaling, c + i);
    x += copysignf(nearly_half, x);
    x = x > to->low ? x : to->low;
    limited[i] = x < to->high ? x : to->high;
  }
  EACH_CHANNEL y[i] = (int32_t)limited[i];
  if (to->residual) {
    const int8_t *residual = (const int8_t *)to->residual + row * to->residual_stride + c;
    EACH_CHANNEL y[i] = lce_add_int8(y[i], residual[i], &to->sum);
  }
  int8_t *out = to->values;
  if (out) EACH_CHANNEL out[row * to->stride + c + i] = (int8_t)y[i];
  if (!to->signs) return;
  EACH_CHANNEL zeros[i] = to->sum.zero;
  to->signs[row * to->sign_stride + c / LCE_WORD] =
      count == LCE_WORD ? greater_word(zeros, y) : lce_greater_bits(zeros, y, count);
}

INLINED void pool(const int8_t *x, const lce_taps *taps, size_t row, size_t c, const size_t count,
                  const lce_results *to) {
  int8_t *y = memset((int8_t *)to->values + row * to->stride + c, INT8_MIN, count);
  for (size_t line = 0; line < taps->rows; line++) {
    for (size_t column = 0; column < taps->columns; column++) {
      const int8_t *tap = x + line * taps->rows_apart + column * taps->columns_apart + c;
      EACH_CHANNEL y[i] = tap[i] > y[i] ? tap[i] : y[i];
    }
  }
}

INLINED void pack(const float *x, size_t row, size_t c, const size_t count, const lce_results *to) {
  float y[LCE_WORD];
  EACH_CHANNEL y[i] = x[c + i];
  write_floats(y, row, c, count, to);
}

#ifdef TUNED_WORDS
#include "words_x86.h"
#define WHOLE_WORDS(rows, write, ...) \
  write##_words(rows, x + row * shape.stride + c, shape.stride, __VA_ARGS__, &to)
#else
#define MOST_ROWS 1
#define WHOLE_WORDS(rows, write, ...) write(x + row * shape.stride, __VA_ARGS__, LCE_WORD, &to)
#endif

// Of the matrix `x`. Whole words have loops of their own, which then have the registers to
// themselves. The arguments end with the `row` and the channel `c`.
#define WORD_BY_WORD(write, ...)                                                             \
  const lce_results to = *results; /* which no store can then change */                      \
  const size_t rest = shape.columns % LCE_WORD, whole = shape.columns - rest;                \
  size_t row = 0;                                                                            \
  for (; row + MOST_ROWS <= shape.rows; row += MOST_ROWS) {                                  \
    for (size_t c = 0; c < whole; c += LCE_WORD) WHOLE_WORDS(MOST_ROWS, write, __VA_ARGS__); \
  }                                                                                          \
  for (; MOST_ROWS > 1 && row < shape.rows; row++) {                                         \
    for (size_t c = 0; c < whole; c += LCE_WORD) WHOLE_WORDS(1, write, __VA_ARGS__);         \
  }                                                                                          \
  const size_t c = whole;                                                                    \
  for (row = 0; rest && row < shape.rows; row++)                                             \
  write(x + row * shape.stride, __VA_ARGS__, rest, &to)

TARGET static void scale_to_floats(const int32_t *x, lce_matrix shape, const lce_results *results) {
  WORD_BY_WORD(scale_floats, row, c);
}

TARGET static void scale_to_int8(const int32_t *x, lce_matrix shape, const lce_results *results) {
  WORD_BY_WORD(scale_int8, row, c);
}

TARGET static void map_floats(const float *x, lce_matrix shape, lce_taps taps,
                              const lce_results *results) {
  WORD_BY_WORD(map, &taps, row, c);
}

TARGET static void sum_floats(const float *x, lce_matrix shape, lce_taps taps,
                              const lce_results *results) {
  WORD_BY_WORD(sum, &taps, row, c);
}

TARGET static void pack_floats(const float *x, lce_matrix shape, const float *shift, uint32_t *out,
                               size_t out_stride) {
  const lce_results *results =
      &(lce_results){.signs = out, .sign_stride = out_stride, .sign_shift = shift};
  WORD_BY_WORD(pack, row, c);
}

TARGET static void pool_bytes(const int8_t *x, lce_matrix shape, lce_taps taps,
                              const lce_results *results) {
  WORD_BY_WORD(pool, &taps, row, c);
}

TARGET static void pack_accums(const int32_t *accums, lce_matrix shape, const int32_t *thresholds,
                               uint32_t *out, size_t out_stride) {
  const size_t rest = shape.columns % LCE_WORD, whole = shape.columns - rest;
  for (size_t row = 0; row < shape.rows; row++) {
    const int32_t *from = accums + row * shape.stride;
    uint32_t *to = out + row * out_stride;
    for (size_t c = 0; c < whole; c += LCE_WORD) *to++ = greater_word(from + c, thresholds + c);
    if (rest) *to = lce_greater_bits(from + whole, thresholds + whole, rest);
  }
}

TARGET static void pack_bytes(const int8_t *x, lce_matrix shape, int8_t flip, int8_t zero,
                              uint32_t *out, size_t out_stride) {
  const size_t rest = shape.columns % LCE_WORD, whole = shape.columns - rest;
  for (size_t row = 0; row < shape.rows; row++) {
    const int8_t *from = x + row * shape.stride;
    uint32_t *to = out + row * out_stride;
    for (size_t c = 0; c < whole; c += LCE_WORD) *to++ = below_word(from + c, flip, zero);
    if (rest) *to = lce_below_bits(from + whole, flip, zero, rest);
  }
}
