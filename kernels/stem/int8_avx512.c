// AVX-512 with VNNI: tiles of 8 pixels by 16 units.
#include "kernels.h"

#ifdef LCE_X86
#include <string.h>

#include "../common/avx512.h"

#define TILE_PIXELS 8
#define EACH_PIXEL UNROLLED for (size_t p = 0; p < pixels; p++)

// As __m512i, whose elements have 64 bits, GCC would keep two copies of each sum, and spill.
typedef int32_t longs __attribute__((vector_size(64)));

INLINED void tile(const size_t pixels, const lce_int8_line *line, const lce_int8_strip *strip,
                  const uint8_t *x, __mmask16 lanes, int8_t *out) {
  longs sums[TILE_PIXELS];
  EACH_PIXEL sums[p] = (longs)_mm512_load_si512(strip->starts);
  for (size_t row = 0, word = 0; row < line->window.rows; row++, x += line->window.stride) {
    for (size_t byte = 0; byte < line->window.columns; byte += 4) {
      const __m512i w = _mm512_load_si512(strip->words[word++]);
      EACH_PIXEL {
        int32_t four;
        memcpy(&four, x + p * line->step + byte, sizeof four);
        sums[p] = (longs)_mm512_dpbusd_epi32((__m512i)sums[p], _mm512_set1_epi32(four), w);
      }
    }
  }
  const __m512 low = _mm512_set1_ps((float)(line->low - line->zero)),
               high = _mm512_set1_ps((float)(line->high - line->zero));
  EACH_PIXEL {
    const __m512 y = _mm512_cvtepi32_ps((__m512i)sums[p]) * _mm512_load_ps(strip->scales);
    const __m512i rounded = _mm512_cvtps_epi32(_mm512_min_ps(_mm512_max_ps(y, low), high));
    const __m128i bytes =
        _mm_add_epi8(_mm512_cvtepi32_epi8(rounded), _mm_set1_epi8((char)line->zero));
    _mm_mask_storeu_epi8(out + p * line->units, lanes, bytes);
  }
}

TARGET void lce_convolve_int8_line(const lce_int8_line *given, int8_t *out) {
  const lce_int8_line line = *given;  // which no store can then change
  const char *strip = line.strips;
  for (size_t unit = 0; unit < line.units;
       unit += LCE_STEM_LANES, strip += lce_int8_strip_bytes(line.window)) {
    const __mmask16 lanes = first_lanes(line.units - unit);
    size_t p = 0;
    for (; p + TILE_PIXELS <= line.pixels; p += TILE_PIXELS)
      tile(TILE_PIXELS, &line, (const void *)strip, line.input + p * line.step, lanes,
           out + p * line.units + unit);
    for (; p < line.pixels; p++)
      tile(1, &line, (const void *)strip, line.input + p * line.step, lanes,
           out + p * line.units + unit);
  }
}

TARGET void lce_flip_bytes(const int8_t *x, size_t count, uint8_t *restrict out) {
  for (size_t i = 0; i < count; i++) out[i] = (uint8_t)(x[i] ^ INT8_MIN);
}
#endif
