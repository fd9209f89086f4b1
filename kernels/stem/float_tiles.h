// A line of floats in tiles, and the difference of two rows.
//
// The instruction set's file first defines the vector `floats` of so many LANES, VECTOR(intrinsic)
// for its width, MOST_VECTORS of a tile, and a lane_set with first_lanes, load_some, store_some and
// negative_lanes.

#define MOST_PIXELS 8
#define BUSY_SUMS 8  // that keep two multipliers from waiting
#define BLOCK (MOST_VECTORS * LANES)
#define EACH_VECTOR UNROLLED for (size_t v = 0; v < vectors; v++)
#define EACH_SUM UNROLLED for (size_t p = 0; p < pixels; p++) EACH_VECTOR

typedef floats tile_sums[MOST_PIXELS][MOST_VECTORS];

// The sizes of the tile are constants in each call, so the sums stay in registers. This adds one
// product to every pixel, or to one of each pair.
INLINED void add_product(const size_t pixels, const size_t vectors, const size_t group,
                         const size_t member, const float *input, size_t step, uint32_t offset,
                         const float *w, tile_sums sums) {
  floats weights[MOST_VECTORS];
  EACH_VECTOR {
    weights[v] = VECTOR(load_ps)(w + v * LANES);
    KEEP(weights[v]);
  }
  UNROLLED for (size_t p = 0; p < pixels; p += group) {
    const floats x = VECTOR(set1_ps)((input + p * step)[offset]);
    EACH_VECTOR sums[p + member][v] = VECTOR(fmadd_ps)(x, weights[v], sums[p + member][v]);
  }
}

// It returns the next weights.
INLINED const float *multiply(const size_t pixels, const size_t vectors, const size_t group,
                              const size_t member, const float *input, size_t step,
                              lce_places places, const float *w, tile_sums sums) {
  for (const uint32_t *offset = places.offsets, *end = offset + places.count; offset != end;
       offset++, w += BLOCK) {
    add_product(pixels, vectors, group, member, input, step, *offset, w, sums);
  }
  return w;
}

INLINED void sum_up(const size_t pixels, const size_t vectors, const lce_float_line *line,
                    size_t first, size_t unit, tile_sums sums) {
  const lce_places *products = line->products;
  const size_t rows =
      1 + products[LCE_BOTH].count + products[LCE_LEFT].count + products[LCE_RIGHT].count;
  const size_t lane = unit % BLOCK, step = line->step;
  const float *w = line->weights + (unit - lane) * rows + lane, *x = line->input + first * step;
  EACH_SUM sums[p][v] = VECTOR(load_ps)(w + v * LANES);
  w += BLOCK;
  if (pixels == 1 || !line->in_pairs) {
    multiply(pixels, vectors, 1, 0, x, step, products[LCE_BOTH], w, sums);
    return;
  }
  w = multiply(pixels, vectors, 2, 0, x, step, products[LCE_BOTH], w, sums);
  EACH_SUM sums[p][v] = sums[p - p % 2][v];
  if (pixels / 2 * vectors >= BUSY_SUMS) {
    w = multiply(pixels, vectors, 2, 0, x, step, products[LCE_LEFT], w, sums);
    multiply(pixels, vectors, 2, 1, x, step, products[LCE_RIGHT], w, sums);
    return;
  }
  // The two sides have equally many products, and take turns.
  const size_t count = products[LCE_LEFT].count;
  for (size_t i = 0; i < count; i++, w += BLOCK) {
    add_product(pixels, vectors, 2, 0, x, step, products[LCE_LEFT].offsets[i], w, sums);
    add_product(pixels, vectors, 2, 1, x, step, products[LCE_RIGHT].offsets[i], w + count * BLOCK,
                sums);
  }
}

INLINED void tile(const size_t pixels, const size_t vectors, const lce_float_line *line,
                  size_t first, size_t unit) {
  tile_sums sums;
  sum_up(pixels, vectors, line, first, unit, sums);
  const size_t units = line->units, stride = line->stride, words = lce_words(units);
  const size_t wanted = pixels == 2 ? line->pixels - first : pixels;
  lane_set lanes[MOST_VECTORS];
  EACH_VECTOR lanes[v] = first_lanes(v + 1 < vectors ? LANES : units - unit - v * LANES);
  for (size_t i = 0; i < line->part_count; i++) {
    const float *part = line->parts[i] + first * units + unit;
    EACH_SUM if (p < wanted) sums[p][v] += load_some(lanes[v], part + p * units + v * LANES);
  }
  if (line->clamps) {
    EACH_SUM sums[p][v] = VECTOR(min_ps)(VECTOR(set1_ps)(line->high),
                                         VECTOR(max_ps)(VECTOR(set1_ps)(line->low), sums[p][v]));
  }
  if (line->values) {
    float *out = line->values + first * stride + unit;
    EACH_SUM if (p < wanted) store_some(out + p * stride + v * LANES, lanes[v], sums[p][v]);
  }
  if (!line->signs) return;
  if (line->sign_shift)
    EACH_SUM sums[p][v] += load_some(lanes[v], line->sign_shift + unit + v * LANES);
  char *signs = (char *)(line->signs + first * words) + unit / 8;
  EACH_SUM if (p < wanted) {
    const uint32_t bits = negative_lanes(lanes[v], sums[p][v]);
    memcpy(signs + p * words * sizeof bits + v * LANES / 8, &bits, LANES / 8);
  }
}

// Inlined, the compiler would prepare every address of every case for each line.
#define TILE(pixels, vectors)                                                \
  TARGET __attribute__((noinline)) static void tile_##pixels##_by_##vectors( \
      const lce_float_line *line, size_t first, size_t unit) {               \
    tile(pixels, vectors, line, first, unit);                                \
  }

#define TILES(width, vectors)                                                                \
  TILE(width, vectors)                                                                       \
  TILE(2, vectors)                                                                           \
  TILE(1, vectors) static void tiles_of_##vectors(const lce_float_line *line, size_t unit) { \
    size_t first = 0;                                                                        \
    for (; first + width <= line->pixels; first += width)                                    \
      tile_##width##_by_##vectors(line, first, unit);                                        \
    for (; first + !line->in_pairs < line->pixels; first += 2)                               \
      tile_2_by_##vectors(line, first, unit);                                                \
    if (first < line->pixels) tile_1_by_##vectors(line, first, unit);                        \
  }

TARGET static void subtract(const float *a, const float *b, size_t count, float *out) {
  for (size_t i = 0; i < count; i += LANES) {
    const lane_set lanes = first_lanes(count - i);
    store_some(out + i, lanes, load_some(lanes, a + i) - load_some(lanes, b + i));
  }
}
