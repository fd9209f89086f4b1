// AVX-512: tiles of 6 pixels by 64 units, or of 8 pixels by fewer.
#include "kernels.h"

#ifdef LCE_X86
#include "../binary/signs.h"
#include "../common/avx512.h"

#define MOST_PIXELS 8
#define MOST_VECTORS 4
#define EACH_VECTOR UNROLLED for (size_t v = 0; v < vectors; v++)
#define EACH_SUM UNROLLED for (size_t p = 0; p < pixels; p++) EACH_VECTOR

typedef __m512 tile_sums[MOST_PIXELS][MOST_VECTORS];

// The sizes of the tile are constants in each call, so the sums stay in registers. This adds to
// every pixel, or to one of each pair, and returns the next weights.
INLINED const float *multiply(const size_t pixels, const size_t vectors, const size_t group,
                              const size_t member, const float *input, size_t step,
                              lce_places places, const float *w, tile_sums sums) {
  for (const uint32_t *offset = places.offsets, *end = offset + places.count; offset != end;
       offset++, w += LCE_STEM_BLOCK) {
    __m512 weights[MOST_VECTORS];
    EACH_VECTOR {
      weights[v] = _mm512_load_ps(w + v * LCE_STEM_LANES);
      KEEP(weights[v]);
    }
    UNROLLED for (size_t p = 0; p < pixels; p += group) {
      const __m512 x = _mm512_set1_ps((input + p * step)[*offset]);
      EACH_VECTOR sums[p + member][v] = _mm512_fmadd_ps(x, weights[v], sums[p + member][v]);
    }
  }
  return w;
}

INLINED void sum_up(const size_t pixels, const size_t vectors, const lce_float_line *line,
                    size_t first, size_t unit, tile_sums sums) {
  const lce_places *products = line->products;
  const size_t rows =
      1 + products[LCE_BOTH].count + products[LCE_LEFT].count + products[LCE_RIGHT].count;
  const size_t lane = unit % LCE_STEM_BLOCK, step = line->step;
  const float *w = line->weights + (unit - lane) * rows + lane, *x = line->input + first * step;
  EACH_SUM sums[p][v] = _mm512_load_ps(w + v * LCE_STEM_LANES);
  w += LCE_STEM_BLOCK;
  if (pixels == 1 || !line->in_pairs) {
    multiply(pixels, vectors, 1, 0, x, step, products[LCE_BOTH], w, sums);
    return;
  }
  w = multiply(pixels, vectors, 2, 0, x, step, products[LCE_BOTH], w, sums);
  EACH_SUM sums[p][v] = sums[p - p % 2][v];
  w = multiply(pixels, vectors, 2, 0, x, step, products[LCE_LEFT], w, sums);
  multiply(pixels, vectors, 2, 1, x, step, products[LCE_RIGHT], w, sums);
}

INLINED void tile(const size_t pixels, const size_t vectors, const lce_float_line *line,
                  size_t first, size_t unit) {
  tile_sums sums;
  sum_up(pixels, vectors, line, first, unit, sums);
  const size_t units = line->units, stride = line->stride, words = lce_words(units);
  const size_t wanted = pixels == 2 ? line->pixels - first : pixels;
  __mmask16 lanes[MOST_VECTORS];
  EACH_VECTOR lanes[v] =
      v + 1 < vectors ? UINT16_MAX : first_lanes(units - unit - v * LCE_STEM_LANES);
  for (size_t i = 0; i < line->part_count; i++) {
    const float *part = line->parts[i] + first * units + unit;
    EACH_SUM if (p < wanted) sums[p][v] +=
        _mm512_maskz_loadu_ps(lanes[v], part + p * units + v * LCE_STEM_LANES);
  }
  if (line->clamps) {
    EACH_SUM sums[p][v] = _mm512_min_ps(_mm512_set1_ps(line->high),
                                        _mm512_max_ps(_mm512_set1_ps(line->low), sums[p][v]));
  }
  if (line->values) {
    float *out = line->values + first * stride + unit;
    EACH_SUM if (p < wanted)
        _mm512_mask_storeu_ps(out + p * stride + v * LCE_STEM_LANES, lanes[v], sums[p][v]);
  }
  if (!line->signs) return;
  if (line->sign_shift)
    EACH_SUM sums[p][v] +=
        _mm512_maskz_loadu_ps(lanes[v], line->sign_shift + unit + v * LCE_STEM_LANES);
  uint32_t *signs = line->signs + first * words + unit / LCE_WORD;
  EACH_SUM if (p < wanted) {
    const __m512i less_one =
        _mm512_sub_epi32(_mm512_castps_si512(sums[p][v]), _mm512_set1_epi32(1));
    const __mmask16 half =
        _mm512_mask_cmplt_epi32_mask(lanes[v], less_one, _mm512_set1_epi32(LCE_NEGATIVE_INFINITY));
    if (vectors == 1) signs[p * words] = half;
    if (vectors > 1) memcpy((char *)(signs + p * words) + v * sizeof half, &half, sizeof half);
  }
}

// Inlined, the compiler would prepare every address of every case for each line.
#define TILE(pixels, vectors)                                                \
  TARGET __attribute__((noinline)) static void tile_##pixels##_by_##vectors( \
      const lce_float_line *line, size_t first, size_t unit) {               \
    tile(pixels, vectors, line, first, unit);                                \
  }

#define TILES(width, vectors)                                                                \
  TILE(width, vectors)                                                                       \
  TILE(2, vectors)                                                                           \
  TILE(1, vectors) static void tiles_of_##vectors(const lce_float_line *line, size_t unit) { \
    size_t first = 0;                                                                        \
    for (; first + width <= line->pixels; first += width)                                    \
      tile_##width##_by_##vectors(line, first, unit);                                        \
    for (; first + !line->in_pairs < line->pixels; first += 2)                               \
      tile_2_by_##vectors(line, first, unit);                                                \
    if (first < line->pixels) tile_1_by_##vectors(line, first, unit);                        \
  }

TILES(6, 4)
TILES(8, 2)
TILES(8, 1)

void lce_convolve_float_line(const lce_float_line *line) {
  size_t unit = 0;
  for (; unit + 3 * LCE_STEM_LANES < line->units; unit += 4 * LCE_STEM_LANES)
    tiles_of_4(line, unit);
  for (; unit + LCE_STEM_LANES < line->units; unit += 2 * LCE_STEM_LANES) tiles_of_2(line, unit);
  if (unit < line->units) tiles_of_1(line, unit);
}

TARGET void lce_subtract(const float *a, const float *b, size_t count, float *out) {
  for (size_t i = 0; i < count; i += LCE_STEM_LANES) {
    const __mmask16 lanes = first_lanes(count - i);
    _mm512_mask_storeu_ps(
        out + i, lanes, _mm512_maskz_loadu_ps(lanes, a + i) - _mm512_maskz_loadu_ps(lanes, b + i));
  }
}
#endif
