// Counting two words with one population count.
//
// For input bits x1, x2 and weights w1, w2, let X = x1 ^ x2 and W = w1 ^ w2. Then
//
//     (x1 ^ w1) + (x2 ^ w2) = 2 * ((x1 ^ w2) ? ~X : W) + X - W.
//
// The sum of X belongs to the patch and the sum of W to the filter, so each is counted once. What
// is left for a pair is XOR, select, count and add: four instructions in place of six.
#ifndef LCE_PAIRS_H
#define LCE_PAIRS_H

#include "kernels.h"

#define PAIR_LANES 16

static size_t paired_words(size_t words) { return 1 + lce_round_up(words, 2); }

// A strip is a row with twice the sum of W, and then a row of w2 and a row of W for each pair.
static void arrange_pairs(const uint32_t *filters, size_t channels, size_t words,
                          uint32_t *strips) {
  for (size_t channel = 0; channel < channels; channel++, filters += words) {
    const size_t lane = channel % PAIR_LANES;
    uint32_t *column = strips + (channel - lane) * paired_words(words) + lane;
    for (size_t word = 0; word < words; word += 2) {
      const uint32_t second = word + 1 < words ? filters[word + 1] : 0;
      column[0] += 2 * (uint32_t)lce_popcount(filters[word] ^ second);
      column[(word + 1) * PAIR_LANES] = second;
      column[(word + 2) * PAIR_LANES] = filters[word] ^ second;
    }
  }
}

#endif
