// A tuned `igemm`: whole tiles, then single strips and single patches, as a Dense layer has.
//
// The file that includes this first defines TARGET, INLINED, TILE_PATCHES, TILE_STRIPS and tile.

INLINED void tiles(size_t count, lce_arithmetic how, const uint8_t *patches, lce_matrix shape,
                   const int8_t *strips, int32_t *sums, size_t sum_stride) {
  size_t p = 0;
  for (; p + TILE_PATCHES <= shape.rows; p += TILE_PATCHES) {
    tile(TILE_PATCHES, count, how, patches + 4 * p * shape.stride, shape, strips,
         sums + p * sum_stride, sum_stride);
  }
  for (; p < shape.rows; p++) {
    tile(1, count, how, patches + 4 * p * shape.stride, shape, strips, sums + p * sum_stride,
         sum_stride);
  }
}

TARGET static void igemm(lce_arithmetic how, const uint8_t *patches, lce_matrix shape,
                         const int8_t *strips, size_t units, int32_t *sums, size_t sum_stride) {
  size_t u = 0;
  for (; u + (TILE_STRIPS - 1) * LCE_UNITS < units; u += TILE_STRIPS * LCE_UNITS) {
    tiles(TILE_STRIPS, how, patches, shape, strips + 4 * u * shape.columns, sums + u, sum_stride);
  }
  for (; u < units; u += LCE_UNITS) {
    tiles(1, how, patches, shape, strips + 4 * u * shape.columns, sums + u, sum_stride);
  }
}
