// AVX-512: tiles of 6 pixels by 64 units, or of 8 pixels by fewer.
#include "stem.h"

#ifdef LCE_X86
#include "../common/avx512.h"

#define ALL _Pragma("GCC unroll 8")

// The sizes of the tile are constants in each call, so the sums stay in registers.
INLINED void tiles(const size_t pixels, const size_t vectors, const lce_stem *stem, size_t unit,
                   const float *rows, float *out) {
  const size_t apart = lce_round_up(stem->units, LCE_STEM_LANES), step = stem->step;
  const __m512 low = _mm512_set1_ps(stem->low), high = _mm512_set1_ps(stem->high);
  for (size_t first = 0; first < stem->pixels; first += pixels) {
    const float *w = stem->weights + unit;
    __m512 sums[LCE_STEM_PIXELS][4];
    ALL for (size_t p = 0; p < pixels; p++) {
      ALL for (size_t v = 0; v < vectors; v++) sums[p][v] = _mm512_load_ps(w + v * LCE_STEM_LANES);
    }
    for (size_t row = 0; row < stem->window.rows; row++) {
      const float *x = rows + row * stem->window.stride + first * step;
      for (const float *end = x + stem->window.columns; x != end; x++) {
        w += apart;
        ALL for (size_t p = 0; p < pixels; p++) {
          const __m512 each = _mm512_set1_ps(x[p * step]);
          ALL for (size_t v = 0; v < vectors; v++) {
            sums[p][v] = _mm512_fmadd_ps(each, _mm512_load_ps(w + v * LCE_STEM_LANES), sums[p][v]);
          }
        }
      }
    }
    ALL for (size_t v = 0; v < vectors; v++) {
      const size_t at = unit + v * LCE_STEM_LANES;
      const __mmask16 lanes = first_lanes(stem->units - at);
      ALL for (size_t p = 0; p < pixels; p++) {
        const __m512 y = _mm512_min_ps(high, _mm512_max_ps(low, sums[p][v]));
        if (first + p < stem->pixels)
          _mm512_mask_storeu_ps(out + (first + p) * stem->units + at, lanes, y);
      }
    }
  }
}

TARGET void lce_stem_row_avx512(const lce_stem *stem, const float *rows, float *out) {
  size_t unit = 0;
  for (; unit + 3 * LCE_STEM_LANES < stem->units; unit += 4 * LCE_STEM_LANES)
    tiles(6, 4, stem, unit, rows, out);
  for (; unit + LCE_STEM_LANES < stem->units; unit += 2 * LCE_STEM_LANES)
    tiles(8, 2, stem, unit, rows, out);
  if (unit < stem->units) tiles(8, 1, stem, unit, rows, out);
}
#endif
