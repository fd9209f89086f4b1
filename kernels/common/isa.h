// The instruction sets, fastest first, each with the test of whether this processor has it.
// A family of kernels has a file for each.
#ifndef LCE_ISA_H
#define LCE_ISA_H

#if defined(__x86_64__) && defined(__GNUC__)
#define LCE_X86
#define LCE_TUNED_ISAS(X, family)                                               \
  X(avx512,                                                                     \
    lce_x86_has(0xe6, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL, \
                bit_AVX512VPOPCNTDQ | bit_AVX512VNNI),                          \
    family)                                                                     \
  X(avx2, lce_x86_has(0x06, bit_AVX2, 0), family)
#elif defined(__aarch64__) && defined(__GNUC__)
#define LCE_AARCH64
#define LCE_TUNED_ISAS(X, family) X(neon, 1, family)
#elif defined(__ARM_NEON) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define LCE_ARM32  // where only the binary family is tuned
#define LCE_TUNED_ISAS(X, family) X(neon, 1, family)
#define lce_integer_neon lce_integer_portable
#define lce_lookup_neon lce_lookup_portable
#else
#define LCE_TUNED_ISAS(X, family)
#endif

#define LCE_ISAS(X, family) LCE_TUNED_ISAS(X, family) X(portable, 1, family)

#define LCE_PLACE(isa, is_present, family) LCE_ISA_##isa,
enum { LCE_ISAS(LCE_PLACE, any) };

#ifdef LCE_X86
#define LCE_IS_TUNED_X86(isa) ((isa) != LCE_ISA_portable)
#else
#define LCE_IS_TUNED_X86(isa) ((void)(isa), 0)
#endif

// Declares a family's kernels for each of them, and finds those for a place in that list.
#define LCE_DECLARE(isa, is_present, family) \
  extern const lce_##family##_kernels lce_##family##_##isa;
#define LCE_ADDRESS(isa, is_present, family) &lce_##family##_##isa,
#define LCE_FAMILY(family)                                                              \
  LCE_ISAS(LCE_DECLARE, family)                                                         \
  static inline const lce_##family##_kernels *lce_##family##_kernels_for(size_t isa) {  \
    return (const lce_##family##_kernels *const[]){LCE_ISAS(LCE_ADDRESS, family)}[isa]; \
  }

#endif
