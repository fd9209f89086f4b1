// The ops on packed bits that are too cheap to tune: pooling and unpacking.
#ifndef LCE_BITS_H
#define LCE_BITS_H

#include "kernels.h"

void lce_pool(const uint32_t *input, size_t images, lce_axis rows, lce_axis columns, size_t words,
              uint32_t *out);

// Each writes values[bit].
void lce_unpack_floats(const uint32_t *input, size_t rows, size_t channels, const float values[2],
                       float *out);
void lce_unpack_bytes(const uint32_t *input, size_t rows, size_t channels, const int8_t values[2],
                      int8_t *out);

#endif
