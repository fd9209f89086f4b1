// The output loops of an instruction set, which the compiler vectorises for the file that includes
// them.
//
// That file first defines TARGET and INLINED, the attributes of its functions, and the tuned forms
// of signs.h for a whole word: negative_word, greater_word and below_word.
#include <math.h>

#define OUTPUT_LOOPS                                                                              \
  .scale_to_floats = scale_to_floats, .scale_to_int8 = scale_to_int8, .pack_accums = pack_accums, \
  .pack_floats = pack_floats, .pack_bytes = pack_bytes

#ifndef TUNED_BYTES
INLINED void widen_bytes(const int8_t *x, size_t count, int32_t *out) {
  for (size_t i = 0; i < count; i++) out[i] = x[i];
}

INLINED void narrow_bytes(const int32_t *x, size_t count, int8_t *out) {
  for (size_t i = 0; i < count; i++) out[i] = (int8_t)x[i];
}
#endif

INLINED float scaled(int32_t accum, const lce_scaling *scaling, size_t channel) {
  accum = accum < scaling->low ? scaling->low : accum;
  accum = accum > scaling->high ? scaling->high : accum;
  // Two statements, so that no compiler fuses them and rounds differently.
  const float product = (float)accum * scaling->multiplier[channel];
  return product + scaling->bias[channel];
}

// Up to a word of channels from `c` on. For a whole word, they can stay in registers.
INLINED void write_floats(const int32_t *accums, size_t row, size_t c, const size_t count,
                          const lce_results *to) {
  float y[LCE_WORD];
  for (size_t i = 0; i < count; i++) y[i] = scaled(accums[c + i], &to->scaling, c + i);
  if (to->residual) {
    const float *residual = (const float *)to->residual + row * to->residual_stride + c;
    for (size_t i = 0; i < count; i++) {
      float sum = y[i] + residual[i];
      sum = to->low > sum ? to->low : sum;
      y[i] = to->high < sum ? to->high : sum;
    }
  }
  if (to->values) {
    float *out = (float *)to->values + row * to->stride + c;
    for (size_t i = 0; i < count; i++) out[i] = y[i];
  }
  if (!to->signs) return;
  if (to->sign_shift) {
    for (size_t i = 0; i < count; i++) y[i] += to->sign_shift[c + i];
  }
  to->signs[row * to->sign_stride + c / LCE_WORD] =
      count == LCE_WORD ? negative_word(y) : lce_negative_bits(y, count);
}

// Ties round away from zero, and NaN gives -128.
INLINED void write_int8(const int32_t *accums, size_t row, size_t c, const size_t count,
                        const lce_results *to) {
  const float nearly_half = 0.49999997f;  // a whole half would round 0.49999997 up
  int32_t y[LCE_WORD], other[LCE_WORD];
  float limited[LCE_WORD];
  for (size_t i = 0; i < count; i++) {
    float x = scaled(accums[c + i], &to->scaling, c + i);
    x += copysignf(nearly_half, x);
    x = x > to->low ? x : to->low;
    limited[i] = x < to->high ? x : to->high;
  }
  for (size_t i = 0; i < count; i++) y[i] = (int32_t)limited[i];
  if (to->residual) {
    widen_bytes((const int8_t *)to->residual + row * to->residual_stride + c, count, other);
    for (size_t i = 0; i < count; i++) y[i] = lce_add_int8(y[i], other[i], &to->sum);
  }
  if (to->values) narrow_bytes(y, count, (int8_t *)to->values + row * to->stride + c);
  if (!to->signs) return;
  for (size_t i = 0; i < count; i++) other[i] = to->sum.zero;
  to->signs[row * to->sign_stride + c / LCE_WORD] =
      count == LCE_WORD ? greater_word(other, y) : lce_greater_bits(other, y, count);
}

#define WORD_BY_WORD(name, write)                                                                \
  TARGET static void name(const int32_t *accums, lce_matrix shape, const lce_results *results) { \
    const lce_results to = *results; /* which no store can then change */                        \
    const size_t rest = shape.columns % LCE_WORD, whole = shape.columns - rest;                  \
    for (size_t row = 0; row < shape.rows; row++, accums += shape.stride) {                      \
      for (size_t c = 0; c < whole; c += LCE_WORD) write(accums, row, c, LCE_WORD, &to);         \
      if (rest) write(accums, row, whole, rest, &to);                                            \
    }                                                                                            \
  }

WORD_BY_WORD(scale_to_floats, write_floats)
WORD_BY_WORD(scale_to_int8, write_int8)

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

TARGET static inline const float *shifted(const float *x, const float *shift, size_t first,
                                          size_t count, float *restrict sums) {
  if (!shift) return x + first;
  for (size_t i = 0; i < count; i++) sums[i] = x[first + i] + shift[first + i];
  return sums;
}

TARGET static void pack_floats(const float *x, lce_matrix shape, const float *shift, uint32_t *out,
                               size_t out_stride) {
  const size_t rest = shape.columns % LCE_WORD, whole = shape.columns - rest;
  float sums[LCE_WORD];
  for (size_t row = 0; row < shape.rows; row++) {
    const float *from = x + row * shape.stride;
    uint32_t *to = out + row * out_stride;
    for (size_t c = 0; c < whole; c += LCE_WORD) {
      *to++ = negative_word(shifted(from, shift, c, LCE_WORD, sums));
    }
    if (rest) *to = lce_negative_bits(shifted(from, shift, whole, rest, sums), rest);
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
