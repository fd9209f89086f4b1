// NEON: TBL looks up each byte of the floats by itself.
#include "kernels.h"

#ifdef LCE_AARCH64
#include <arm_neon.h>

#define TARGET
#define INLINED __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 4")
#define TILE_GROUPS 2

// Each table becomes four planes of bytes.
static void tabulate(const lce_nibbles *nibbles, const float *x, size_t bytes, float *tables) {
  lce_tabulate(nibbles, x, bytes, tables);
  for (size_t nibble = 0; nibble < 2 * bytes; nibble++) {
    uint8_t *table = (uint8_t *)(tables + nibble * LCE_TABLE);
    const uint8x16x4_t planes = vld4q_u8(table);
    UNROLLED for (size_t i = 0; i < 4; i++) vst1q_u8(table + i * LCE_TABLE, planes.val[i]);
  }
}

INLINED void add_joined(uint8x16_t low, uint8x16_t high, float32x4_t *sums) {
  const uint16x8_t a = vreinterpretq_u16_u8(low), b = vreinterpretq_u16_u8(high);
  sums[0] = vaddq_f32(sums[0], vreinterpretq_f32_u16(vzip1q_u16(a, b)));
  sums[1] = vaddq_f32(sums[1], vreinterpretq_f32_u16(vzip2q_u16(a, b)));
}

INLINED void add_found(const uint8_t *planes, uint8x16_t nibbles, float32x4_t *sums) {
  uint8x16_t found[4];
  UNROLLED for (size_t i = 0; i < 4; i++) found[i] =
      vqtbl1q_u8(vld1q_u8(planes + i * LCE_TABLE), nibbles);
  add_joined(vzip1q_u8(found[0], found[1]), vzip1q_u8(found[2], found[3]), sums);
  add_joined(vzip2q_u8(found[0], found[1]), vzip2q_u8(found[2], found[3]), sums + 2);
}

INLINED void tile(size_t groups, const uint8_t *codes, lce_block block, const uint8_t *planes,
                  float *sums) {
  float32x4_t halves[TILE_GROUPS][2][4] = {0};
  for (size_t byte = 0; byte < block.bytes; byte += 2) {
    UNROLLED for (size_t odd = 0; odd < 2;
                  odd++, planes += 8 * LCE_TABLE, codes += block.bytes_apart) {
      UNROLLED for (size_t g = 0; g < groups; g++) {
        const uint8x16_t both = vld1q_u8(codes + g * block.groups_apart);
        add_found(planes, vandq_u8(both, vdupq_n_u8(15)), halves[g][odd]);
        add_found(planes + 4 * LCE_TABLE, vshrq_n_u8(both, 4), halves[g][odd]);
      }
    }
  }
  UNROLLED for (size_t g = 0; g < groups; g++) {
    UNROLLED for (size_t i = 0; i < 4; i++, sums += 4) {
      vst1q_f32(sums, vaddq_f32(vld1q_f32(sums), vaddq_f32(halves[g][0][i], halves[g][1][i])));
    }
  }
}

#include "tiling.h"

const lce_lookup_kernels lce_lookup_neon = {
    .cost_to_stream = 1, .cost_to_multiply = 4.5f, .tabulate = tabulate, .add_sums = add_sums};
#endif
