// What outputs.h does to a whole word of results, in registers. By itself the compiler goes through
// memory at each step that is optional.
//
// The instruction set's file first defines the vectors `floats` and `ints`, VECTOR(intrinsic) for
// their width, and negative_vectors, below_zero, widened and as_bytes.

#define MOST_ROWS (8 / VECTORS)
#define ROWS_AHEAD 8  // of which results are prefetched
#define VECTORS (LCE_WORD * sizeof(float) / sizeof(floats))

// A call takes the same word of a constant number of rows, from `row` and the channel `c` on.
#define EACH_ROW UNROLLED for (size_t r = 0; r < rows; r++)
#define EACH_VECTOR EACH_ROW UNROLLED for (size_t v = 0, i = r * VECTORS; v < VECTORS; v++, i++)

INLINED floats floats_at(const float *x, size_t v) { return ((const floats *)x)[v]; }

INLINED void prefetch(const float *x, size_t place, size_t v) {
  __builtin_prefetch((const void *)((uintptr_t)x + place * sizeof *x + v * sizeof(floats)));
}

INLINED void scale_vectors(const size_t rows, const int32_t *accums, size_t stride, size_t c,
                           const lce_scaling *scaling, floats *y) {
  ints x[MOST_ROWS * VECTORS];
  EACH_VECTOR x[i] = ((const ints *)(accums + r * stride))[v];
  if (scaling->low > 0)
    EACH_VECTOR x[i] = VECTOR(max_epi32)(x[i], VECTOR(set1_epi32)(scaling->low));
  if (scaling->high < INT32_MAX)
    EACH_VECTOR x[i] = VECTOR(min_epi32)(x[i], VECTOR(set1_epi32)(scaling->high));
  EACH_VECTOR y[i] = VECTOR(cvtepi32_ps)(x[i]) * floats_at(scaling->multiplier + c, v);
  EACH_VECTOR y[i] += floats_at(scaling->bias + c, v);
}

INLINED void write_vectors(const size_t rows, floats *y, size_t row, size_t c,
                           const lce_results *to) {
  if (to->residual) {
    const float *residual = (const float *)to->residual + row * to->residual_stride + c;
    EACH_VECTOR y[i] += floats_at(residual + r * to->residual_stride, v);
  }
  if (to->clamps) {
    EACH_VECTOR y[i] = VECTOR(max_ps)(VECTOR(set1_ps)(to->low), y[i]);
    EACH_VECTOR y[i] = VECTOR(min_ps)(VECTOR(set1_ps)(to->high), y[i]);
  }
  if (to->values) {
    const size_t apart = to->stride;
    float *out = (float *)to->values + row * apart + c;
    EACH_VECTOR((floats *)(out + r * apart))[v] = y[i];
  }
  if (!to->signs) return;
  if (to->sign_shift) EACH_VECTOR y[i] += floats_at(to->sign_shift + c, v);
  EACH_ROW to->signs[(row + r) * to->sign_stride + c / LCE_WORD] =
      negative_vectors(y + r * VECTORS);
}

INLINED void scale_floats_words(const size_t rows, const int32_t *accums, size_t stride, size_t row,
                                size_t c, const lce_results *to) {
  floats y[MOST_ROWS * VECTORS];
  scale_vectors(rows, accums, stride, c, &to->scaling, y);
  write_vectors(rows, y, row, c, to);
}

INLINED void map_tap(const size_t rows, const float *x, size_t stride, size_t c,
                     const lce_results *to, floats *y) {
  EACH_VECTOR y[i] = floats_at(x + r * stride, v);
  if (to->scaling.multiplier) EACH_VECTOR y[i] *= floats_at(to->scaling.multiplier + c, v);
  if (to->scaling.bias) EACH_VECTOR y[i] += floats_at(to->scaling.bias + c, v);
  if (to->slopes) EACH_VECTOR y[i] = below_zero(y[i], y[i] * floats_at(to->slopes + c, v));
}

INLINED void map_words(const size_t rows, const float *x, size_t stride, const lce_taps *taps,
                       size_t row, size_t c, const lce_results *to) {
  floats y[MOST_ROWS * VECTORS], largest[MOST_ROWS * VECTORS];
  if (to->values) EACH_VECTOR prefetch(to->values, (row + r + ROWS_AHEAD) * to->stride + c, v);
  EACH_VECTOR prefetch(x, (r + ROWS_AHEAD) * stride + (taps->rows - 1) * taps->rows_apart, v);
  map_tap(rows, x, stride, c, to, largest);
  for (size_t line = 0, column = 1; line < taps->rows; line++, column = 0) {
    for (; column < taps->columns; column++) {
      map_tap(rows, x + line * taps->rows_apart + column * taps->columns_apart, stride, c, to, y);
      EACH_VECTOR largest[i] = VECTOR(max_ps)(y[i], largest[i]);
    }
  }
  write_vectors(rows, largest, row, c, to);
}

INLINED void sum_words(const size_t rows, const float *x, size_t stride, const lce_taps *taps,
                       size_t row, size_t c, const lce_results *to) {
  floats y[MOST_ROWS * VECTORS];
  EACH_VECTOR y[i] = floats_at(to->scaling.bias + c, v);
  for (size_t line = 0; line < taps->rows; line++) {
    for (size_t column = 0; column < taps->columns; column++) {
      const float *tap = x + line * taps->rows_apart + column * taps->columns_apart;
      const float *w = to->scaling.multiplier + line * taps->weight_rows_apart +
                       column * taps->weight_columns_apart + c;
      EACH_VECTOR y[i] += floats_at(tap + r * stride, v) * floats_at(w, v);
    }
  }
  write_vectors(rows, y, row, c, to);
}

INLINED void pack_words(const size_t rows, const float *x, size_t stride, size_t row, size_t c,
                        const lce_results *to) {
  floats y[MOST_ROWS * VECTORS];
  EACH_VECTOR y[i] = floats_at(x + r * stride, v);
  write_vectors(rows, y, row, c, to);
}

// The last bit of a tie is clear, so setting it rounds away from zero, and changes nothing else.
INLINED ints rounded(floats x) {
  x = VECTOR(min_ps)(VECTOR(max_ps)(x, VECTOR(set1_ps)(INT8_MIN)), VECTOR(set1_ps)(INT8_MAX));
  return VECTOR(cvtps_epi32)((floats)((ints)x | VECTOR(set1_epi32)(1)));
}

INLINED ints plus_product(ints sum, ints x, int32_t factor) {
  return VECTOR(add_epi32)(sum, VECTOR(mullo_epi32)(x, VECTOR(set1_epi32)(factor)));
}

INLINED void scale_int8_words(const size_t rows, const int32_t *accums, size_t stride, size_t row,
                              size_t c, const lce_results *to) {
  const lce_int8_sum *sum = &to->sum;
  floats x[MOST_ROWS * VECTORS];
  ints y[MOST_ROWS * VECTORS];
  __m256i bytes[MOST_ROWS];
  scale_vectors(rows, accums, stride, c, &to->scaling, x);
  EACH_VECTOR y[i] = rounded(x[i]);
  if (to->residual) {
    const int8_t *residual = (const int8_t *)to->residual + row * to->residual_stride + c;
    EACH_VECTOR {
      const ints other = widened(residual + r * to->residual_stride + v * LCE_WORD / VECTORS);
      const ints part = plus_product(VECTOR(set1_epi32)(sum->bias), other, sum->factors[1]);
      y[i] = VECTOR(srav_epi32)(plus_product(part, y[i], sum->factors[0]),
                                VECTOR(set1_epi32)(sum->shift));
    }
    EACH_ROW {
      const __m256i raised = _mm256_max_epi8(as_bytes(y + r * VECTORS, (int16_t)sum->zero),
                                             _mm256_set1_epi8((char)sum->low));
      bytes[r] = _mm256_min_epi8(raised, _mm256_set1_epi8((char)sum->high));
    }
  } else {
    EACH_ROW bytes[r] = as_bytes(y + r * VECTORS, 0);
  }
  if (to->values) {
    const size_t apart = to->stride;
    int8_t *out = (int8_t *)to->values + row * apart + c;
    EACH_ROW _mm256_storeu_si256((void *)(out + r * apart), bytes[r]);
  }
  if (!to->signs) return;
  const __m256i zero = _mm256_set1_epi8((char)sum->zero);
  EACH_ROW to->signs[(row + r) * to->sign_stride + c / LCE_WORD] =
      (uint32_t)_mm256_movemask_epi8(_mm256_cmpgt_epi8(zero, bytes[r]));
}

INLINED void pool_words(const size_t rows, const int8_t *x, size_t stride, const lce_taps *taps,
                        size_t row, size_t c, const lce_results *to) {
  __m256i y[MOST_ROWS];
  EACH_ROW y[r] = _mm256_set1_epi8(INT8_MIN);
  for (size_t line = 0; line < taps->rows; line++) {
    for (size_t column = 0; column < taps->columns; column++) {
      const int8_t *tap = x + line * taps->rows_apart + column * taps->columns_apart;
      EACH_ROW y[r] = _mm256_max_epi8(y[r], _mm256_loadu_si256((const void *)(tap + r * stride)));
    }
  }
  int8_t *out = (int8_t *)to->values + row * to->stride + c;
  EACH_ROW _mm256_storeu_si256((void *)(out + r * to->stride), y[r]);
}
