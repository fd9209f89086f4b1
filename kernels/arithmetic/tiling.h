// A tuned path's `tally`: whole tiles of pixels, then single ones, as a Dense layer has.
//
// The file that includes this first defines TARGET, TILE_PIXELS and tally_rows.

TARGET static void tally(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                         size_t channels, int32_t *tallies, size_t tally_stride) {
  size_t pixel = 0;
  for (; pixel + TILE_PIXELS <= shape.rows; pixel += TILE_PIXELS) {
    tally_rows(TILE_PIXELS, patches + pixel * shape.stride, shape, strips, channels,
               tallies + pixel * tally_stride, tally_stride);
  }
  for (; pixel < shape.rows; pixel++) {
    tally_rows(1, patches + pixel * shape.stride, shape, strips, channels,
               tallies + pixel * tally_stride, tally_stride);
  }
}
