// The plain reference, for any processor. It reads the filters where they lie.
#include "signs.h"

#define TARGET

static uint32_t negative_word(const float *x) { return lce_negative_bits(x, LCE_WORD); }

static uint32_t greater_word(const int32_t *x, const int32_t *limits) {
  return lce_greater_bits(x, limits, LCE_WORD);
}

static uint32_t below_word(const int8_t *x, int8_t flip, int8_t zero) {
  return lce_below_bits(x, flip, zero, LCE_WORD);
}

#include "outputs.h"

static void bgemm(uint32_t *patches, lce_matrix shape, const uint32_t *filters, size_t channels,
                  int32_t *accums, size_t accum_stride) {
  for (size_t channel = 0; channel < channels; channel++, filters += shape.columns) {
    for (size_t pixel = 0; pixel < shape.rows; pixel++) {
      const uint32_t *patch = patches + pixel * shape.stride;
      int32_t differing = 0;
      for (size_t i = 0; i < shape.columns; i++) differing += lce_popcount(patch[i] ^ filters[i]);
      accums[pixel * accum_stride + channel] = 2 * differing;
    }
  }
}

const lce_binary_kernels lce_binary_portable = {.lanes = 1, .bgemm = bgemm, OUTPUT_LOOPS};
