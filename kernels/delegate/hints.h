// The entry of a file's metadata that says what its decoding ops stand for.
// lce_convert/flatbuffer/hints.py describes the format.
#ifndef LCE_HINTS_H
#define LCE_HINTS_H

#include "../lookup/palette.h"
#include "tflite.h"

enum { LCE_CODES, LCE_VALUES, LCE_SCALE, LCE_ZERO, LCE_GAPS, LCE_PARTS };

typedef struct {
  int32_t subgraph, tensor, bits, axis, palettes, strip_groups;
  int32_t holder, holder_ops, parts[LCE_PARTS];
  uint32_t variable, check;
} lce_hint;

// False after the last one.
bool lce_read_hint(const tflite_context *context, size_t index, lce_hint *hint);

bool lce_is_about(const lce_hint *hint, const char *variable);

// Whether a subgraph that reads the hint's variable also gives it another value.
bool lce_is_overwritten(tflite_context *context, const tflite_ints *plan, const lce_hint *hint);

// How many ops of its holder the hint stands for. Zero if another tool has edited any of them.
int lce_count_hinted_ops(tflite_context *context, const lce_hint *hint);

// False unless it holds, and fits the tensor that is read from the variable.
bool lce_follow_hint(tflite_context *context, const lce_hint *hint, const tflite_tensor *tensor,
                     lce_palette *palette);

#endif
