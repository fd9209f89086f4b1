// The sums of an int8 layer with VMLADAV, which multiplies 16 bytes and adds them to a register.
//
// The slots take turns in blocks of 16 inputs. The last block is padded with zeros, so it does not
// matter what follows a row of weights.
#ifndef LCE_SUMS_HELIUM_H
#define LCE_SUMS_HELIUM_H

#include "sums.h"

#ifdef LCE_HELIUM
LCE_INLINED void lce_place(const lce_patches *patches, size_t slot, const int8_t *x) {
  int8_t *to = (int8_t *)patches->data + 16 * slot;
  const size_t apart = patches->is_wide ? 16 * LCE_PIXELS : 16;
  size_t left = patches->depth;
  for (; left > 16; left -= 16, x += 16, to += apart) vstrbq_s8(to, vldrbq_s8(x));
  vstrbq_s8(to, vldrbq_z_s8(x, vctp8q(left)));
}

// clang-format off
#define LCE_BLOCK(sum)                \
  "vldrb.u8 q1, [%[x]], #16\n"        \
  "vmladava.s8 %[" sum "], q0, q1\n"
#define LCE_BLOCKS(sums)              \
  "dls lr, %[blocks]\n"               \
  "1: vldrb.u8 q0, [%[w]], #16\n"     \
  sums                                \
  "le lr, 1b\n"

LCE_INLINED void lce_wide_sums(const void *x, const int8_t *w, size_t blocks, int32_t *sums) {
  int32_t a = 0, b = 0, c = 0, d = 0;
  __asm__(LCE_BLOCKS(LCE_BLOCK("a") LCE_BLOCK("b") LCE_BLOCK("c") LCE_BLOCK("d"))
          : [a] "+Te"(a), [b] "+Te"(b), [c] "+Te"(c), [d] "+Te"(d), [x] "+r"(x), [w] "+r"(w)
          : [blocks] "r"(blocks)
          : "q0", "q1", "lr", "memory");
  sums[0] = a, sums[LCE_UNITS] = b, sums[2 * LCE_UNITS] = c, sums[3 * LCE_UNITS] = d;
}

LCE_INLINED int32_t lce_single_sum(const void *x, const int8_t *w, size_t blocks) {
  int32_t sum = 0;
  __asm__(LCE_BLOCKS(LCE_BLOCK("sum"))
          : [sum] "+Te"(sum), [x] "+r"(x), [w] "+r"(w)
          : [blocks] "r"(blocks)
          : "q0", "q1", "lr", "memory");
  return sum;
}
// clang-format on

LCE_KERNEL void lce_sums(const lce_patches *patches, const int8_t *w, size_t units, int32_t *sums) {
  const void *const x = patches->data;
  const size_t depth = patches->depth, blocks = (depth + 15) / 16;
  const int32_t *const end = sums + units;
  if (patches->is_wide) {
    for (; sums != end; w += depth) lce_wide_sums(x, w, blocks, sums++);
  } else {
    for (; sums != end; w += depth) *sums++ = lce_single_sum(x, w, blocks);
  }
}
#endif

#endif
