// The sums of an int8 layer with SMLAD, which multiplies two pairs of 16 bits.
//
// Four inputs become a word of the even ones and a word of the odd ones. The loops are in assembly,
// since compilers spill. They leave two registers free, for a frame pointer and for a base.
#ifndef LCE_SUMS_DSP_H
#define LCE_SUMS_DSP_H

#include "sums.h"

#if defined(LCE_DSP) && !defined(LCE_HELIUM)
LCE_INLINED void lce_place(const lce_patches *patches, size_t slot, const int8_t *x) {
  uint32_t *to = (uint32_t *)patches->data + slot;
  const size_t apart = patches->is_wide ? LCE_PIXELS : 1;
  for (const int8_t *const end = x + patches->depth; x != end; x += 4, to += 2 * apart) {
    uint32_t word;
    memcpy(&word, x, 4);
    __asm__("sxtb16 %0, %1" : "=r"(to[0]) : "r"(word));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(to[apart]) : "r"(word));
  }
}

// clang-format off
#define LCE_FOUR_PIXELS(pair)                    \
  "ldm %[x]!, {r2-r5}\n"                         \
  "smlad %[a], %[" pair "], r2, %[a]\n"          \
  "smlad %[b], %[" pair "], r3, %[b]\n"          \
  "smlad %[c], %[" pair "], r4, %[c]\n"          \
  "smlad %[d], %[" pair "], r5, %[d]\n"
#define LCE_WIDE_WORD                            \
  "ldr %[odd], [%[w]], #4\n"                     \
  "sxtb16 %[even], %[odd]\n"                     \
  "sxtb16 %[odd], %[odd], ror #8\n"              \
  LCE_FOUR_PIXELS("even") LCE_FOUR_PIXELS("odd")
#define LCE_ONE_PIXEL(word, even, odd)           \
  "sxtb16 %[pair], %[" word "]\n"                \
  "smlad %[sum], %[pair], " even ", %[sum]\n"    \
  "sxtb16 %[pair], %[" word "], ror #8\n"        \
  "smlad %[sum], %[pair], " odd ", %[sum]\n"
#define LCE_TWO_WORDS                            \
  "ldrd %[first], %[second], [%[w]], #8\n"       \
  "ldm %[x]!, {r2-r5}\n"                         \
  LCE_ONE_PIXEL("first", "r2", "r3") LCE_ONE_PIXEL("second", "r4", "r5")

LCE_INLINED void lce_wide_sums(const void *x, const int8_t *w, const int8_t *end, int32_t *sums) {
  int32_t a = 0, b = 0, c = 0, d = 0, even;
  const int8_t *odd = end;  // The end waits on the stack, since no register is left for it.
  __asm__("push {%[odd]}\n"
          "sub %[odd], %[odd], %[w]\n"
          "tst %[odd], #4\n"
          "bne 2f\n"
          "1:" LCE_WIDE_WORD
          "2:" LCE_WIDE_WORD
          "ldr %[odd], [sp]\n"
          "cmp %[w], %[odd]\n"
          "bne 1b\n"
          "add sp, #4\n"
          : [a] "+r"(a), [b] "+r"(b), [c] "+r"(c), [d] "+r"(d), [x] "+r"(x), [w] "+r"(w),
            [even] "=&r"(even), [odd] "+r"(odd)
          :
          : "r2", "r3", "r4", "r5", "cc", "memory");
  sums[0] = a, sums[LCE_UNITS] = b, sums[2 * LCE_UNITS] = c, sums[3 * LCE_UNITS] = d;
}

LCE_INLINED int32_t lce_single_sum(const void *x, const int8_t *w, size_t depth) {
  int32_t sum = 0, first, second, pair;
  __asm__("b 2f\n"
          "1:" LCE_TWO_WORDS LCE_TWO_WORDS
          "2: subs %[left], #16\n"
          "bge 1b\n"
          "adds %[left], #16\n"
          "beq 4f\n"
          "3: ldr %[first], [%[w]], #4\n"
          "ldm %[x]!, {r2, r3}\n"
          LCE_ONE_PIXEL("first", "r2", "r3")
          "subs %[left], #4\n"
          "bne 3b\n"
          "4:"
          : [sum] "+r"(sum), [x] "+r"(x), [w] "+r"(w), [left] "+r"(depth), [first] "=&r"(first),
            [second] "=&r"(second), [pair] "=&r"(pair)
          :
          : "r2", "r3", "r4", "r5", "cc", "memory");
  return sum;
}
// clang-format on

LCE_KERNEL void lce_sums(const lce_patches *patches, const int8_t *w, size_t units, int32_t *sums) {
  const void *const x = patches->data;
  const size_t depth = patches->depth;
  const int32_t *const end = sums + units;
  if (patches->is_wide) {
    for (; sums != end; w += depth) lce_wide_sums(x, w, w + depth, sums++);
  } else {
    for (; sums != end; w += depth) *sums++ = lce_single_sum(x, w, depth);
  }
}
#endif

#endif
