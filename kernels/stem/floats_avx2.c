// AVX2: tiles of 6 pixels by 16 units, or of 8 pixels by fewer.
#include "kernels.h"

#ifdef LCE_X86
#include <immintrin.h>

#include "../binary/signs.h"

#define TARGET __attribute__((target("avx2,fma")))
#define INLINED TARGET __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 8")
#define KEEP(vector) __asm__("" : "+x"(vector))
#define LANES 8
#define MOST_VECTORS 2
#define VECTOR(intrinsic) _mm256_##intrinsic

typedef __m256 floats;
typedef size_t lane_set;  // a count, since masks are slow, and only the last vector needs one

INLINED lane_set first_lanes(size_t count) { return lce_min(count, LANES); }

INLINED __m256i mask_of(lane_set lanes) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)lanes),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINED floats load_some(lane_set lanes, const float *from) {
  return lanes == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, mask_of(lanes));
}

INLINED void store_some(float *to, lane_set lanes, floats x) {
  if (lanes == LANES) {
    _mm256_storeu_ps(to, x);
  } else {
    _mm256_maskstore_ps(to, mask_of(lanes), x);
  }
}

INLINED uint32_t negative_lanes(lane_set lanes, floats x) {
  const __m256i less_one = _mm256_sub_epi32(_mm256_castps_si256(x), _mm256_set1_epi32(1));
  const __m256i is_below = _mm256_cmpgt_epi32(_mm256_set1_epi32(LCE_NEGATIVE_INFINITY), less_one);
  return (uint32_t)_mm256_movemask_ps(_mm256_castsi256_ps(is_below)) & ((1u << lanes) - 1);
}

#include "float_tiles.h"

TILES(6, 2)
TILES(8, 1)

static void convolve(const lce_float_line *line) {
  size_t unit = 0;
  for (; unit + LANES < line->units; unit += 2 * LANES) tiles_of_2(line, unit);
  if (unit < line->units) tiles_of_1(line, unit);
}

const lce_float_kernels lce_floats_avx2 = {
    .block = BLOCK, .convolve = convolve, .subtract = subtract};
#endif
