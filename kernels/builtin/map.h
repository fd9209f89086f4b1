// A map is a step of these stages, each of them optional, in one pass over memory:
//
//     MUL, ADD and PRELU with a number for each channel, MAX_POOL_2D, ADD of a residual, a clamp
#ifndef LCE_MAP_H
#define LCE_MAP_H

#include "../delegate/step.h"

// In their order. Those that have an operand are its place among the step's inputs.
typedef enum { LCE_FACTOR = 1, LCE_TERM, LCE_SLOPE, LCE_MAXIMUM, LCE_SUM = LCE_RESIDUAL } lce_stage;

// Whether it pays to take an op that reads this tensor, as a stage.
bool lce_pays_to_map(const lce_delegate *delegate, const tflite_tensor *x, const lce_usage *use);

// Turns a step into a map of one stage, and merges that with the map before it.
void lce_become_map(lce_step *first, lce_step *step, lce_stage stage, lce_value *x,
                    lce_value *operand);

bool lce_is_map(const lce_step *step);

#endif
