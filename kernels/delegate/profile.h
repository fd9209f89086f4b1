// The lines of the `profile` option.
#ifndef LCE_PROFILE_H
#define LCE_PROFILE_H

#include "step.h"

void lce_record(const lce_step *step, const char *name, long long start);

#endif
