// AVX-512: tiles of 6 pixels by 64 units, or of 8 pixels by fewer.
#include "kernels.h"

#ifdef LCE_X86
#include "../binary/signs.h"
#include "../common/avx512.h"

#define LANES 16
#define MOST_VECTORS 4
#define VECTOR(intrinsic) _mm512_##intrinsic
#define load_some _mm512_maskz_loadu_ps
#define store_some _mm512_mask_storeu_ps

typedef __m512 floats;
typedef __mmask16 lane_set;

INLINED uint32_t negative_lanes(lane_set lanes, floats x) {
  const __m512i less_one = _mm512_sub_epi32(_mm512_castps_si512(x), _mm512_set1_epi32(1));
  return _mm512_mask_cmplt_epi32_mask(lanes, less_one, _mm512_set1_epi32(LCE_NEGATIVE_INFINITY));
}

#include "float_tiles.h"

TILES(6, 4)
TILES(8, 2)
TILES(8, 1)

static void convolve(const lce_float_line *line) {
  size_t unit = 0;
  for (; unit + 3 * LANES < line->units; unit += 4 * LANES) tiles_of_4(line, unit);
  for (; unit + LANES < line->units; unit += 2 * LANES) tiles_of_2(line, unit);
  if (unit < line->units) tiles_of_1(line, unit);
}

const lce_float_kernels lce_floats_avx512 = {
    .block = BLOCK, .convolve = convolve, .subtract = subtract};
#endif
