// The output loops of an instruction set, which the compiler vectorises for the file that includes
// them.
//
// That file first defines TARGET, the attribute of its functions, and the tuned forms of signs.h
// for a whole word: negative_word, greater_word and below_word.

#define OUTPUT_LOOPS                                                                              \
  .scale_to_floats = scale_to_floats, .scale_to_int8 = scale_to_int8, .pack_accums = pack_accums, \
  .pack_floats = pack_floats, .pack_bytes = pack_bytes

TARGET static inline float scaled(int32_t accum, const lce_scaling *scaling, size_t channel) {
  accum = accum < scaling->low ? scaling->low : accum;
  accum = accum > scaling->high ? scaling->high : accum;
  // Two statements, so that no compiler fuses them and rounds differently.
  const float product = (float)accum * scaling->multiplier[channel];
  return product + scaling->bias[channel];
}

TARGET static void scale_to_floats(const int32_t *accums, lce_matrix shape, lce_scaling scaling,
                                   lce_residual residual, float *restrict out, size_t out_stride) {
  for (size_t row = 0; row < shape.rows; row++) {
    const int32_t *from = accums + row * shape.stride;
    const size_t to = row * out_stride;
    if (!residual.values) {
      for (size_t c = 0; c < shape.columns; c++) out[to + c] = scaled(from[c], &scaling, c);
      continue;
    }
    for (size_t c = 0; c < shape.columns; c++) {
      float sum = scaled(from[c], &scaling, c) + residual.values[to + c];
      sum = residual.low > sum ? residual.low : sum;
      out[to + c] = residual.high < sum ? residual.high : sum;
    }
  }
}

// Ties round away from zero, and NaN gives -128.
TARGET static void scale_to_int8(const int32_t *accums, lce_matrix shape, lce_scaling scaling,
                                 int8_t *restrict out, size_t out_stride) {
  const float nearly_half = 0.49999997f;  // a whole half would round 0.49999997 up
  for (size_t row = 0; row < shape.rows; row++) {
    for (size_t c = 0; c < shape.columns; c++) {
      float y = scaled(accums[row * shape.stride + c], &scaling, c);
      y += y < 0 ? -nearly_half : nearly_half;
      y = y > INT8_MIN ? y : INT8_MIN;
      out[row * out_stride + c] = (int8_t)(int32_t)(y < INT8_MAX ? y : INT8_MAX);
    }
  }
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
