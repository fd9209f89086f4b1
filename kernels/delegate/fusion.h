// Which nodes the delegate takes, and how it merges them. Together these become one pass over
// memory:
//
//     LceBconv2d, ADD of a residual, ADD of a number for each channel, LceQuantize
#ifndef LCE_FUSION_H
#define LCE_FUSION_H

#include "step.h"

// The operator for a node, or NULL.
const lce_operator *lce_operator_for(const tflite_registration *registration);

// The nodes of LCE's ops, and the additions that are likely to fuse. NULL if memory ran out.
tflite_ints *lce_claim_nodes(tflite_context *context);

// Whether it is the constant +0.0. Files add that for LCE, which takes -0.0 for negative on ARM.
bool lce_is_zero(const tflite_tensor *tensor);

// Merges prepared steps in place. A step that has become part of another loses its kind.
void lce_fuse(lce_step *steps, size_t count);

#endif
