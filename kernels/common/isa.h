// The instruction sets, fastest first, each with the test of whether this processor has it.
// A family of kernels has a file for each.
#ifndef LCE_ISA_H
#define LCE_ISA_H

#define LCE_HAS(feature) __builtin_cpu_supports(feature)

#if defined(__x86_64__) && defined(__GNUC__)
#define LCE_X86
#define LCE_TUNED_ISAS(X)                                                               \
  X(avx512, LCE_HAS("avx512vpopcntdq") && LCE_HAS("avx512bw") && LCE_HAS("avx512dq") && \
                LCE_HAS("avx512vl"))                                                    \
  X(avx2, LCE_HAS("avx2"))
#elif defined(__aarch64__) && defined(__GNUC__)
#define LCE_AARCH64
#define LCE_TUNED_ISAS(X) X(neon, 1)
#else
#define LCE_TUNED_ISAS(X)
#endif

#define LCE_ISAS(X) LCE_TUNED_ISAS(X) X(portable, 1)

#endif
