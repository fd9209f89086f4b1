// A file decodes its palettes into variables, which XNNPACK takes for no weights. The delegate
// takes those ops out, and makes constants of their results: decoded ones, or for a layer that
// reads its codes in place, empty ones that point at their palette.
#ifndef LCE_PALETTES_H
#define LCE_PALETTES_H

#include "step.h"

tflite_status lce_claim_palettes(tflite_context *context, lce_delegate *delegate);

// Of an empty constant that the delegate has made, or else NULL.
const lce_palette *lce_palette_in(const tflite_tensor *tensor);

// For a FULLY_CONNECTED whose kernel this is.
bool lce_pays_in_place(const tflite_context *context, const tflite_node *node,
                       const lce_palette *palette, const lce_delegate *delegate);

#endif
