// A tuned `add_sums`: whole tiles of groups, then single ones.
//
// The file that includes this first defines TARGET, TILE_GROUPS and tile.

TARGET static void add_sums(const lce_block *block, const float *tables, float *sums) {
  size_t g = 0;
  for (; g + TILE_GROUPS <= block->groups; g += TILE_GROUPS) {
    tile(TILE_GROUPS, block->codes + g * block->groups_apart, *block, (const void *)tables,
         sums + g * LCE_GROUP);
  }
  for (; g < block->groups; g++) {
    tile(1, block->codes + g * block->groups_apart, *block, (const void *)tables,
         sums + g * LCE_GROUP);
  }
}
