// Memory for a partition's private values. One whose last reader has run makes room for another.
#ifndef LCE_ARENA_H
#define LCE_ARENA_H

#include "step.h"

typedef struct lce_buffer lce_buffer;

// Gives data to each private value that the steps write. Returns false if memory ran out.
bool lce_place_values(lce_buffer **arena, const lce_step *steps, size_t count);
void lce_free_arena(lce_buffer **arena);

#endif
