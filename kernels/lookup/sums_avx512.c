// AVX-512: a table is one vector, and VPERMPS looks up a whole group in it.
#include "kernels.h"

#ifdef LCE_X86
#include "../common/avx512.h"

#define TILE_GROUPS 4

INLINED void tabulate_fields(const size_t fields, const lce_nibbles *nibbles, const float *x,
                             size_t bytes, float *restrict tables) {
  for (size_t nibble = 0; nibble < 2 * bytes; nibble++) {
    __m512 table = _mm512_mul_ps(_mm512_set1_ps(*x++), _mm512_loadu_ps(nibbles->values[0]));
    UNROLLED for (size_t field = 1; field < fields; field++) {
      const __m512 values = _mm512_loadu_ps(nibbles->values[field]);
      table = _mm512_add_ps(table, _mm512_mul_ps(_mm512_set1_ps(*x++), values));
    }
    _mm512_storeu_ps(tables + nibble * LCE_TABLE, table);
  }
}

TARGET static void tabulate(const lce_nibbles *nibbles, const float *x, size_t bytes,
                            float *tables) {
  const lce_nibbles own = *nibbles;  // which can stay in registers
  if (own.fields == 1) tabulate_fields(1, &own, x, bytes, tables);
  if (own.fields == 2) tabulate_fields(2, &own, x, bytes, tables);
  if (own.fields == 4) tabulate_fields(4, &own, x, bytes, tables);
}

// A look-up reads only the lowest nibble of each word. So in a tall strip, a load that starts
// `part` bytes late has the codes of every fourth row as it is. The last one must not leave the
// strip.
INLINED __m512i codes_of(size_t part, const uint8_t *codes, lce_block block, bool is_last) {
  if (block.bytes_apart == LCE_GROUP) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(codes + part * block.groups_apart)));
  }
  return is_last ? _mm512_maskz_loadu_epi8(UINT64_MAX >> part, codes + part)
                 : _mm512_loadu_si512(codes + part);
}

// Products stand for the shift and for some of the sums, since their ports have time to spare.
INLINED void add_byte(const size_t parts, const uint8_t *codes, lce_block block, bool is_last,
                      const float *tables, __m512 *sums) {
  __m512i to_high = _mm512_set1_epi16(1 << 12);
  __m512 one = _mm512_set1_ps(1);
  KEEP(to_high);
  KEEP(one);
  __builtin_prefetch((const void *)((uintptr_t)codes + block.to_next), 0, 2);
  const __m512 low = _mm512_loadu_ps(tables), high = _mm512_loadu_ps(tables + LCE_TABLE);
  UNROLLED for (size_t part = 0; part < parts; part++) {
    __m512i bytes = codes_of(part, codes, block, is_last);
    KEEP(bytes);
    const __m512 first = _mm512_add_ps(sums[part], _mm512_permutexvar_ps(bytes, low));
    const __m512 second = _mm512_permutexvar_ps(_mm512_mulhi_epu16(bytes, to_high), high);
    sums[part] = part % 2 ? _mm512_fmadd_ps(one, second, first) : _mm512_add_ps(first, second);
  }
}

INLINED void sum_parts(const size_t parts, const uint8_t *codes, lce_block block,
                       const float *tables, __m512 *totals) {
  __m512 even[TILE_GROUPS] = {0}, odd[TILE_GROUPS] = {0};
  for (size_t left = block.bytes;; codes += 2 * block.bytes_apart, tables += 4 * LCE_TABLE) {
    add_byte(parts, codes, block, false, tables, even);
    if (!(left -= 2)) break;
    add_byte(parts, codes + block.bytes_apart, block, false, tables + 2 * LCE_TABLE, odd);
  }
  add_byte(parts, codes + block.bytes_apart, block, true, tables + 2 * LCE_TABLE, odd);
  UNROLLED for (size_t part = 0; part < parts; part++) totals[part] =
      _mm512_add_ps(even[part], odd[part]);
}

INLINED void tile(const size_t groups, const uint8_t *codes, lce_block block, const float *tables,
                  float *sums) {
  __m512 totals[TILE_GROUPS];
  float found[LCE_TALL_STRIP];
  const bool is_tall = groups == TILE_GROUPS && block.bytes_apart == LCE_TALL_STRIP;
  if (is_tall) {
    sum_parts(groups, codes, block, tables, totals);
  } else {
    block.bytes_apart = LCE_GROUP;
    sum_parts(groups, codes, block, tables, totals);
  }
  UNROLLED for (size_t g = 0; g < groups; g++) _mm512_storeu_ps(found + g * LCE_GROUP, totals[g]);
  for (size_t i = 0; !is_tall && i < groups * LCE_GROUP; i++) sums[i] += found[i];
  for (size_t i = 0; is_tall && i < LCE_GROUP; i++) {
    UNROLLED for (size_t part = 0; part < TILE_GROUPS; part++) sums[TILE_GROUPS * i + part] +=
        found[part * LCE_GROUP + i];
  }
}

#include "tiling.h"

const lce_lookup_kernels lce_lookup_avx512 = {
    .cost_to_stream = 0.5f, .cost_to_multiply = 3, .tabulate = tabulate, .add_sums = add_sums};
#endif
