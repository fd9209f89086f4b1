// The reference, for any processor.
#include "kernels.h"

static void add_sums(const uint8_t *codes, lce_matrix shape, const float *tables, float *sums) {
  for (size_t strip = 0; strip < shape.rows; strip++, sums += LCE_STRIP) {
    float halves[2][LCE_STRIP] = {{0}};
    for (size_t byte = 0; byte < shape.columns; byte++) {
      const float *low = tables + byte * 2 * LCE_TABLE, *high = low + LCE_TABLE;
      for (size_t unit = 0; unit < LCE_STRIP; unit++) {
        const uint8_t code = codes[strip * shape.stride + byte * LCE_STRIP + unit];
        halves[byte % 2][unit] = halves[byte % 2][unit] + low[code & 15] + high[code >> 4];
      }
    }
    for (size_t unit = 0; unit < LCE_STRIP; unit++) sums[unit] += halves[0][unit] + halves[1][unit];
  }
}

const lce_lookup_kernels lce_lookup_portable = {
    .cost_to_stream = 5, .cost_to_multiply = 15, .tabulate = lce_tabulate, .add_sums = add_sums};
