// What this processor has, for the tests in isa.h.
#ifndef LCE_FEATURES_H
#define LCE_FEATURES_H

#include <stdbool.h>

#include "isa.h"

#ifdef LCE_X86
#include <cpuid.h>

// FMA, the registers that the system must save, and the bits of leaf 7. Not every toolchain has the
// library behind __builtin_cpu_supports.
static inline bool lce_x86_has(unsigned saved, unsigned in_ebx, unsigned in_ecx) {
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE) || !(ecx & bit_FMA))
    return false;
  __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & saved) != saved || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return false;
  return (ebx & in_ebx) == in_ebx && (ecx & in_ecx) == in_ecx;
}
#endif

#endif
