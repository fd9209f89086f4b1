// A tuned `bgemm`: whole tiles of pixels, then single ones, as a Dense layer has.
//
// The file that includes this first defines TARGET, TILE_PIXELS and accum_rows.

TARGET static void bgemm(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                         size_t channels, int32_t *accums, size_t accum_stride) {
  size_t pixel = 0;
  for (; pixel + TILE_PIXELS <= shape.rows; pixel += TILE_PIXELS) {
    bgemm_rows(TILE_PIXELS, patches + pixel * shape.stride, shape, strips, channels,
               accums + pixel * accum_stride, accum_stride);
  }
  for (; pixel < shape.rows; pixel++) {
    bgemm_rows(1, patches + pixel * shape.stride, shape, strips, channels,
               accums + pixel * accum_stride, accum_stride);
  }
}
