// A tuned `add_sums`: whole tiles of strips, then single ones.
//
// The file that includes this first defines TARGET, TILE_STRIPS and tile.

TARGET static void add_sums(const uint8_t *codes, lce_matrix shape, const float *tables,
                            float *sums) {
  size_t s = 0;
  for (; s + TILE_STRIPS <= shape.rows; s += TILE_STRIPS) {
    tile(TILE_STRIPS, codes + s * shape.stride, shape, (const void *)tables, sums + s * LCE_STRIP);
  }
  for (; s < shape.rows; s++) {
    tile(1, codes + s * shape.stride, shape, (const void *)tables, sums + s * LCE_STRIP);
  }
}
