// Filters as the kernels want them. A constant one is arranged once, however many ops read it.
#ifndef LCE_FILTERS_H
#define LCE_FILTERS_H

#include "kernels.h"

typedef struct lce_filters lce_filters;

// Points `conv` at them. Returns what to give back, or NULL if memory ran out.
lce_filters *lce_borrow_filters(lce_filters **store, lce_conv *conv, bool pads_with_zeros,
                                const uint32_t *source, bool is_constant);
void lce_return_filters(lce_filters **store, lce_filters *filters);

#endif
