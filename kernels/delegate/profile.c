#include "profile.h"

#include "../include/lce_delegate.h"
#include "system.h"

long long lce_nanoseconds(void) { return lce_monotonic_nanoseconds(); }

void lce_record(const lce_step *step, const char *name, long long start) {
  FILE *file = step->delegate->profile;
  lce_lock();
  fprintf(file, "%lld\t%lld\t%s%s%s\t", start, lce_nanoseconds(), step->kind->name,
          step->inputs[LCE_RESIDUAL] ? " + ADD" : "",
          step->outputs[LCE_SIGNS]     ? " + LceQuantize"
          : step->inputs[LCE_ROUNDING] ? " + LceEncode"
                                       : "");
  for (; name && *name; name++) putc((unsigned char)*name < ' ' ? '?' : *name, file);
  putc('\n', file);
  lce_unlock();
}
