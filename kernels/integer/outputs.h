// The loops around the sums, which the compiler vectorises for the file that includes them.
//
// That file first defines TARGET, the attribute of its functions.

#define OUTPUT_LOOPS .rescale = rescale, .encode = encode
#define ROUNDER 12582912.0f  // a sum with it has no bits left for a fraction

TARGET static void rescale(const int32_t *sums, float inputs, const lce_rescaling *rescaling,
                           lce_range units, float *restrict out) {
  const lce_rescaling r = *rescaling;
  const size_t first = units.first;
  for (size_t i = 0; i < units.count; i++) {
    float y = (float)(int32_t)((uint32_t)sums[i] + (uint32_t)r.start[first + i]);
    if (r.zero) y -= r.zero[first + i] * inputs;
    y = (y + r.before[first + i]) * r.scale[first + i];
    y += r.after[first + i];
    y = r.low > y ? r.low : y;
    out[i] = r.high < y ? r.high : y;
  }
}

// NaN gets the lowest code.
TARGET static void encode(const float *x, size_t count, lce_rounding r, uint8_t *restrict codes) {
  for (size_t i = 0; i < count; i++) {
    float place = (x[i] + r.shift) * r.multiplier;
    if (r.divisor != 1) place /= r.divisor;
    place += r.offset;
    place = place > r.low ? place : r.low;
    place = place < r.high ? place : r.high;
    const float moved = place + ROUNDER, nearest = moved - ROUNDER;
    codes[i] = (uint8_t)(int32_t)(nearest - (nearest > place ? r.rounds_down : 0) - r.low);
  }
}
