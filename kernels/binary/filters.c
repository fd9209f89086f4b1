#include "filters.h"

#include <string.h>

#include "../delegate/memory.h"
#include "../delegate/threadpool.h"

typedef struct {
  const uint32_t *source;
  size_t taps, groups, group_channels, channels_out, pads_with_zeros;
} identity;

struct lce_filters {
  identity identity;
  size_t borrowers;
  uint32_t *arranged;
  int32_t *tap_sums;
  lce_filters *next;
};

static void destroy(lce_filters *filters) {
  lce_deallocate(filters->arranged);
  lce_deallocate(filters->tap_sums);
  free(filters);
}

static lce_filters *create(const lce_conv *conv, identity wanted) {
  lce_filters *filters = calloc(1, sizeof *filters);
  if (!filters) return NULL;
  filters->arranged = lce_allocate(lce_arranged_words(conv), sizeof(uint32_t));
  if (filters->arranged) lce_arrange_filters(conv, wanted.source, filters->arranged);
  if (wanted.pads_with_zeros) {
    filters->tap_sums = lce_allocate(wanted.taps * conv->channels_out, sizeof(int32_t));
    if (filters->tap_sums) lce_sum_taps(conv, wanted.source, filters->tap_sums);
  }
  if (!filters->arranged || (wanted.pads_with_zeros && !filters->tap_sums)) {
    destroy(filters);
    return NULL;
  }
  return filters;
}

lce_filters *lce_borrow_filters(lce_filters **store, lce_conv *conv, bool pads_with_zeros,
                                const uint32_t *source, bool is_constant) {
  const identity wanted = {
      source,         lce_conv_taps(conv), conv->groups, conv->group_channels, conv->channels_out,
      pads_with_zeros};
  lce_lock();
  lce_filters *filters = is_constant ? *store : NULL;
  while (filters && memcmp(&filters->identity, &wanted, sizeof wanted)) filters = filters->next;
  if (!filters && (filters = create(conv, wanted))) {
    if (is_constant) filters->identity = wanted;
    filters->next = *store;
    *store = filters;
  }
  if (filters) {
    filters->borrowers++;
    conv->filters = filters->arranged;
    conv->tap_sums = filters->tap_sums;
  }
  lce_unlock();
  return filters;
}

void lce_return_filters(lce_filters **store, lce_filters *filters) {
  if (!filters) return;
  lce_lock();
  if (--filters->borrowers == 0) {
    lce_filters **link = store;
    while (*link != filters) link = &(*link)->next;
    *link = filters->next;
    destroy(filters);
  }
  lce_unlock();
}
