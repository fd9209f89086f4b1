// The reference, for any processor.
#include "kernels.h"

#define TARGET
#include "outputs.h"

static lce_arithmetic choose(int largest_input, int largest_weight) {
  (void)largest_input, (void)largest_weight;
  return (lce_arithmetic){0};
}

static void igemm(lce_arithmetic how, const uint8_t *patches, lce_matrix shape,
                  const int8_t *strips, size_t units, int32_t *sums, size_t sum_stride) {
  (void)how;
  for (size_t first = 0; first < units; first += LCE_UNITS) {
    for (size_t p = 0; p < shape.rows; p++) {
      const uint8_t *x = patches + 4 * p * shape.stride;
      const int8_t *w = strips + 4 * first * shape.columns;
      int32_t strip[LCE_UNITS] = {0};
      for (size_t word = 0; word < shape.columns; word++, x += 4) {
        for (size_t u = 0; u < LCE_UNITS; u++, w += 4) {
          strip[u] += x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3];
        }
      }
      for (size_t u = 0; u < LCE_UNITS; u++) sums[p * sum_stride + first + u] = strip[u];
    }
  }
}

const lce_integer_kernels lce_integer_portable = {.choose = choose, .igemm = igemm, OUTPUT_LOOPS};
