// The reference, for any processor.
#include "kernels.h"

static void add_sums(const lce_block *block, const float *tables, float *sums) {
  for (size_t group = 0; group < block->groups; group++, sums += LCE_GROUP) {
    float halves[2][LCE_GROUP] = {{0}};
    for (size_t byte = 0; byte < block->bytes; byte++) {
      const float *low = tables + byte * 2 * LCE_TABLE, *high = low + LCE_TABLE;
      for (size_t unit = 0; unit < LCE_GROUP; unit++) {
        const uint8_t code =
            block->codes[group * block->groups_apart + byte * block->bytes_apart + unit];
        halves[byte % 2][unit] = halves[byte % 2][unit] + low[code & 15] + high[code >> 4];
      }
    }
    for (size_t unit = 0; unit < LCE_GROUP; unit++) sums[unit] += halves[0][unit] + halves[1][unit];
  }
}

const lce_lookup_kernels lce_lookup_portable = {
    .cost_to_stream = 5, .cost_to_multiply = 15, .tabulate = lce_tabulate, .add_sums = add_sums};
