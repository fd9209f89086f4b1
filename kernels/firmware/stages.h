// Runs the steps of a model.
//
// A step computes a few lines of its result at a time. The steps of a stage take turns, each when a
// later one needs its lines, and a result that stays within the stage keeps only its latest bytes.
#ifndef LCE_STAGES_H
#define LCE_STAGES_H

#include "base.h"

#ifndef LCE_MOST_STEPS
#define LCE_MOST_STEPS 1  // of a stage; each model defines it
#endif
#define LCE_DONE (-1)

typedef struct lce_row_source lce_row_source;

typedef struct {
  char *arena, *state;
  const void *const *inputs;
  void *const *outputs;
  lce_row_source *rows;           // NULL unless an input arrives row by row
  uint32_t done[LCE_MOST_STEPS];  // the lines of each step of this stage
} lce_call;

typedef enum { LCE_STREAMED, LCE_STORED, LCE_ENDS_STAGE, LCE_JUMPS } lce_role;

typedef struct {
  // Returns LCE_DONE, or the step that it waits for. A jump returns how many steps to move on.
  int (*run)(const lce_call *call, lce_range lines);
  uint32_t lines, at_once;
  lce_role role;
} lce_step;

// What has left a buffer that keeps only so much of all that was written, and drops so much at
// once.
LCE_INLINED size_t lce_forgotten(size_t written, size_t kept, size_t drop) {
  return written > kept ? lce_round_up(written - kept, drop) : 0;
}

// Returns the place for `more` bytes.
LCE_KERNEL void *lce_make_room(void *buffer, size_t kept, size_t drop, size_t written,
                               size_t more) {
  char *const start = (char *)buffer;
  const size_t gone = lce_forgotten(written + more, kept, drop);
  const size_t leaving = gone - lce_forgotten(written, kept, drop);
  if (leaving && gone < written) lce_move(start, start + leaving, written - gone);
  return start + (written - gone);
}

static inline void lce_finish_step(const lce_step *steps, lce_call *call, size_t last) {
  uint8_t waiting[LCE_MOST_STEPS];
  size_t depth = 0, now = last;
  while (call->done[last] < steps[last].lines) {
    const size_t done = call->done[now];
    const lce_range lines = {done, lce_min(steps[now].at_once, steps[now].lines - done)};
    // Steps use the arena for different types, so no compiler may interleave them.
    int (*volatile run)(const lce_call *, lce_range) = steps[now].run;
    const int awaited = run(call, lines);
    if (awaited == LCE_DONE) {
      call->done[now] += (uint32_t)lines.count;
      if (depth) now = waiting[--depth];
    } else {
      waiting[depth++] = (uint8_t)now;
      now = (size_t)awaited;
    }
  }
}

// Returns the number of its steps.
static inline size_t lce_run_stage(const lce_step *steps, lce_call *call) {
  size_t count = 0;
  while (call->done[count] = 0, steps[count++].role != LCE_ENDS_STAGE) continue;
  for (size_t i = count; i--;) {
    if (steps[i].role != LCE_STREAMED) lce_finish_step(steps, call, i);
  }
  return count;
}

static inline void lce_run(const lce_step *steps, size_t count, lce_call *call) {
  const lce_range none = {0, 0};
  for (const lce_step *const end = steps + count; steps != end;) {
    int (*volatile jump)(const lce_call *, lce_range) = steps->run;
    steps += steps->role == LCE_JUMPS ? jump(call, none) : (int)lce_run_stage(steps, call);
  }
}

#endif
