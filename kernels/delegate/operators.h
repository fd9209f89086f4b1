// Which nodes the delegate takes, and how it merges them. Each operator has its own hooks for that.
#ifndef LCE_OPERATORS_H
#define LCE_OPERATORS_H

#include "step.h"

// The operator for a node, or NULL.
const lce_operator *lce_operator_for(const tflite_registration *registration);

// NULL if memory ran out.
tflite_ints *lce_claim_nodes(tflite_context *context, const lce_delegate *delegate);

// Merges prepared steps in place. A step that has become part of another loses its kind.
void lce_fuse(lce_step *steps, size_t count);

#endif
