// AVX-512: tiles of 6 pixels by 64 units, or of 8 pixels by fewer.
#include "stem.h"

#ifdef LCE_X86
#include "../binary/signs.h"
#include "../common/avx512.h"

#define MOST_PIXELS 8
#define MOST_VECTORS 4
#define EACH_SUM \
  UNROLLED for (size_t p = 0; p < pixels; p++) UNROLLED for (size_t v = 0; v < vectors; v++)

// The sizes of the tile are constants in each call, so the sums stay in registers.
INLINED void multiply(const size_t pixels, const size_t vectors, const lce_stem *stem, size_t first,
                      size_t unit, __m512 sums[][MOST_VECTORS]) {
  const size_t apart = lce_round_up(stem->units, LCE_STEM_LANES), step = stem->step;
  const float *w = stem->weights + unit;
  EACH_SUM sums[p][v] = _mm512_load_ps(w + v * LCE_STEM_LANES);
  for (size_t row = 0; row < stem->window.rows; row++) {
    const float *x = stem->rows + row * stem->window.stride + first * step;
    for (const float *end = x + stem->window.columns; x != end; x++) {
      w += apart;
      EACH_SUM sums[p][v] = _mm512_fmadd_ps(_mm512_set1_ps(x[p * step]),
                                            _mm512_load_ps(w + v * LCE_STEM_LANES), sums[p][v]);
    }
  }
}

// All but the last of the pixels are in the line.
INLINED void tile(const size_t pixels, const size_t vectors, const lce_stem *stem, size_t first,
                  size_t unit) {
  __m512 sums[MOST_PIXELS][MOST_VECTORS];
  multiply(pixels, vectors, stem, first, unit, sums);
  const size_t units = stem->units, start = first * units + unit, words = lce_words(units);
  const size_t wanted = pixels > LCE_STEM_PIXELS ? pixels : stem->pixels - first;
  const __mmask16 last = first_lanes(units - unit - (vectors - 1) * LCE_STEM_LANES);
#define LANES (v + 1 < vectors ? (__mmask16)UINT16_MAX : last)
#define PLACE (start + p * units + v * LCE_STEM_LANES)
  for (size_t i = 0; i < stem->part_count; i++) {
    EACH_SUM if (p < wanted) sums[p][v] += _mm512_maskz_loadu_ps(LANES, stem->parts[i] + PLACE);
  }
  if (stem->clamps) {
    EACH_SUM sums[p][v] = _mm512_min_ps(_mm512_set1_ps(stem->high),
                                        _mm512_max_ps(_mm512_set1_ps(stem->low), sums[p][v]));
  }
  float *values = stem->values;
  if (values) EACH_SUM if (p < wanted) _mm512_mask_storeu_ps(values + PLACE, LANES, sums[p][v]);
  if (!stem->signs) return;
  if (stem->sign_shift)
    EACH_SUM sums[p][v] +=
        _mm512_maskz_loadu_ps(LANES, stem->sign_shift + unit + v * LCE_STEM_LANES);
  uint32_t *signs = stem->signs + first * words + unit / LCE_WORD;
  EACH_SUM if (p < wanted) {
    const __m512i less_one =
        _mm512_sub_epi32(_mm512_castps_si512(sums[p][v]), _mm512_set1_epi32(1));
    const __mmask16 half =
        _mm512_mask_cmplt_epi32_mask(LANES, less_one, _mm512_set1_epi32(LCE_NEGATIVE_INFINITY));
    if (vectors == 1) signs[p * words] = half;
    if (vectors > 1) memcpy((char *)(signs + p * words) + v * sizeof half, &half, sizeof half);
  }
}

// Calls, or the compiler would prepare every address of every case for each line.
#define TILES(width, vectors)                                                                      \
  TARGET __attribute__((noinline)) static void whole_##vectors(const lce_stem *stem, size_t first, \
                                                               size_t unit) {                      \
    tile(width, vectors, stem, first, unit);                                                       \
  }                                                                                                \
  TARGET __attribute__((noinline)) static void pair_##vectors(const lce_stem *stem, size_t first,  \
                                                              size_t unit) {                       \
    tile(LCE_STEM_PIXELS, vectors, stem, first, unit);                                             \
  }                                                                                                \
  static void tiles_##vectors(const lce_stem *stem, size_t unit) {                                 \
    size_t first = 0;                                                                              \
    for (; first + width <= stem->pixels; first += width) whole_##vectors(stem, first, unit);      \
    for (; first < stem->pixels; first += LCE_STEM_PIXELS) pair_##vectors(stem, first, unit);      \
  }

TILES(6, 4)
TILES(8, 2)
TILES(8, 1)

void lce_stem_line_avx512(const lce_stem *stem) {
  size_t unit = 0;
  for (; unit + 3 * LCE_STEM_LANES < stem->units; unit += 4 * LCE_STEM_LANES) tiles_4(stem, unit);
  for (; unit + LCE_STEM_LANES < stem->units; unit += 2 * LCE_STEM_LANES) tiles_2(stem, unit);
  if (unit < stem->units) tiles_1(stem, unit);
}

TARGET void lce_subtract_avx512(const float *terms, size_t count, float *restrict from) {
  for (size_t i = 0; i < count; i++) from[i] -= terms[i];
}
#endif
