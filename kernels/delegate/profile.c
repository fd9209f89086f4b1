#include "profile.h"

#include <time.h>

long long lce_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1000000000LL * now.tv_sec + now.tv_nsec;
}

void lce_record(const lce_step *step, const char *name, long long start) {
  FILE *file = step->delegate->profile;
  flockfile(file);
  fprintf(file, "%lld\t%lld\t%s%s%s\t", start, lce_nanoseconds(), step->kind->name,
          step->inputs[LCE_RESIDUAL] ? " + ADD" : "",
          step->outputs[LCE_SIGNS]     ? " + LceQuantize"
          : step->inputs[LCE_ROUNDING] ? " + LceEncode"
                                       : "");
  for (; name && *name; name++) putc_unlocked((unsigned char)*name < ' ' ? '?' : *name, file);
  putc_unlocked('\n', file);
  funlockfile(file);
}
