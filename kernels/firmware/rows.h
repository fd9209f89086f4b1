// An input that arrives row by row, of which only the latest rows are kept.
#ifndef LCE_ROWS_H
#define LCE_ROWS_H

#include "stages.h"

// All sizes are in bytes. `take` writes one row.
struct lce_row_source {
  void (*take)(const lce_row_source *source, void *to);
  char *buffer;
  size_t row, all, kept;
  size_t written, forgotten;
};

// Has the rows up to `end` written, unless the caller has given the whole input.
LCE_KERNEL void lce_take_rows(lce_row_source *source, size_t end) {
  for (; source && source->written < lce_min(end, source->all); source->written += source->row) {
    const size_t row = source->row, kept = source->kept;
    source->take(source, lce_make_room(source->buffer, kept, row, source->written, row));
    source->forgotten = lce_forgotten(source->written + row, kept, row);
  }
}

LCE_INLINED size_t lce_rows_forgotten(const lce_row_source *source) {
  return source ? source->forgotten : 0;
}

#endif
