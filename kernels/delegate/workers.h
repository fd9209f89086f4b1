// Threads that share out the tasks of a job.
#ifndef LCE_WORKERS_H
#define LCE_WORKERS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct lce_workers lce_workers;
typedef void lce_task(const void *job, size_t task, size_t thread);

// `threads` includes the caller's. Returns NULL if they cannot be started.
lce_workers *lce_start_workers(size_t threads);
void lce_stop_workers(lce_workers *workers);

// Returns the workers, or NULL if there are none or another interpreter has them. They stay alert
// until they are released, and then leave the cores to XNNPACK's threads.
lce_workers *lce_hire(lce_workers *workers);
void lce_release(lce_workers *hired);

// Returns when every task is done. With NULL for `hired`, the caller does them all.
void lce_share_out(lce_workers *hired, lce_task *task, const void *job, size_t tasks);

#endif
