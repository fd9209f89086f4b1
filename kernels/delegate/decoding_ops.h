// The ops that decode a palette, as lce_convert/flatbuffer/decoders.py writes them.
#ifndef LCE_DECODING_OPS_H
#define LCE_DECODING_OPS_H

#include "hints.h"

// The place in the plan of the VAR_HANDLE for the hint's variable, from `start` on, or -1.
int lce_find_handle(tflite_context *context, const tflite_ints *plan, const lce_hint *hint,
                    int start);

// How many ops, from that VAR_HANDLE to its ASSIGN_VARIABLE, give the variable this palette's
// weights in this shape. Zero if any op, option or constant among them is not as we write it.
int lce_count_decoding_ops(tflite_context *holder, const tflite_ints *plan, int handle,
                           const lce_hint *hint, const lce_palette *palette,
                           const tflite_ints *dims);

#endif
