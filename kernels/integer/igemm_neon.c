// NEON: SDOT where the processor has it. Otherwise SMLAL, whose sums stay in 16 bits for as long as
// they fit. Both take signed inputs.
#include "kernels.h"

#ifdef LCE_AARCH64
#include <arm_neon.h>
#include <string.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#define TARGET
#define INLINED __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define TILE_PATCHES 4
#define TILE_STRIPS 1
#define SHORT_PATCHES 2  // whose sums of 16 bits fit the registers
#ifdef __clang__
#define DOT_TARGET __attribute__((target("dotprod")))
#else
#define DOT_TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

static bool has_dot_product(void) {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

static lce_arithmetic choose(int largest_input, int largest_weight) {
  const int centre = (largest_input + 1) / 2;
  const size_t run = has_dot_product() ? 0 : (size_t)(INT16_MAX / (centre * largest_weight));
  return (lce_arithmetic){.centre = centre, .run = run};
}

INLINED int8x16_t word_at(const uint8_t *bytes) {
  int32_t word;
  memcpy(&word, bytes, sizeof word);
  return vreinterpretq_s8_s32(vdupq_n_s32(word));
}

// Older compilers have the intrinsic only if the whole file is built for it.
DOT_TARGET INLINED int32x4_t add_dots(int32x4_t sums, int8x16_t x, int8x16_t w) {
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(x), "w"(w));
  return sums;
}

DOT_TARGET INLINED void dot_rows(size_t count, const uint8_t *patches, lce_matrix shape,
                                 const int8_t *w, int32_t *sums, size_t sum_stride) {
  int32x4_t own[TILE_PATCHES][4] = {0};
  for (size_t word = 0; word < shape.columns; word++, w += 4 * LCE_UNITS, patches += 4) {
    int8x16_t quarters[4];
    UNROLLED for (size_t q = 0; q < 4; q++) quarters[q] = vld1q_s8(w + 16 * q);
    UNROLLED for (size_t p = 0; p < count; p++) {
      const int8x16_t x = word_at(patches + 4 * p * shape.stride);
      UNROLLED for (size_t q = 0; q < 4; q++) own[p][q] = add_dots(own[p][q], x, quarters[q]);
    }
  }
  UNROLLED for (size_t p = 0; p < count; p++) {
    UNROLLED for (size_t q = 0; q < 4; q++) vst1q_s32(sums + p * sum_stride + 4 * q, own[p][q]);
  }
}

DOT_TARGET static void dot_tile(size_t count, const uint8_t *patches, lce_matrix shape,
                                const int8_t *w, int32_t *sums, size_t sum_stride) {
  if (count == TILE_PATCHES) {
    dot_rows(TILE_PATCHES, patches, shape, w, sums, sum_stride);
  } else {
    dot_rows(1, patches, shape, w, sums, sum_stride);
  }
}

INLINED void short_tile(size_t count, size_t longest, const uint8_t *patches, lce_matrix shape,
                        const int8_t *w, int32_t *sums, size_t sum_stride) {
  UNROLLED for (size_t p = 0; p < count; p++)
      memset(sums + p * sum_stride, 0, LCE_UNITS * sizeof *sums);
  for (size_t left = shape.columns, run; (run = lce_min(left, longest)); left -= run) {
    int16x8_t low[SHORT_PATCHES][4] = {0}, high[SHORT_PATCHES][4] = {0};
    for (size_t word = 0; word < run; word++, w += 4 * LCE_UNITS, patches += 4) {
      UNROLLED for (size_t p = 0; p < count; p++) {
        const int8x16_t x = word_at(patches + 4 * p * shape.stride);
        UNROLLED for (size_t q = 0; q < 4; q++) {
          const int8x16_t quarter = vld1q_s8(w + 16 * q);
          low[p][q] = vmlal_s8(low[p][q], vget_low_s8(x), vget_low_s8(quarter));
          high[p][q] = vmlal_high_s8(high[p][q], x, quarter);
        }
      }
    }
    UNROLLED for (size_t p = 0; p < count; p++) {
      UNROLLED for (size_t q = 0; q < 4; q++) {
        int32_t *sum = sums + p * sum_stride + 4 * q;
        const int32x4_t units = vpaddq_s32(vpaddlq_s16(low[p][q]), vpaddlq_s16(high[p][q]));
        vst1q_s32(sum, vaddq_s32(vld1q_s32(sum), units));
      }
    }
  }
}

INLINED void tile(size_t count, size_t strip_count, lce_arithmetic how, const uint8_t *patches,
                  lce_matrix shape, const int8_t *strips, int32_t *sums, size_t sum_stride) {
  (void)strip_count;
  if (!how.run) dot_tile(count, patches, shape, strips, sums, sum_stride);
  for (size_t p = 0; how.run && p < count; p += SHORT_PATCHES) {
    short_tile(lce_min(count, SHORT_PATCHES), how.run, patches + 4 * p * shape.stride, shape,
               strips, sums + p * sum_stride, sum_stride);
  }
}

#include "outputs.h"
#include "tiling.h"

const lce_integer_kernels lce_integer_neon = {.choose = choose, .igemm = igemm, OUTPUT_LOOPS};
#endif
