// Threads that share out the tasks of a job. With LCE_NO_THREADS the caller does them all.
#ifndef LCE_THREADPOOL_H
#define LCE_THREADPOOL_H

#include <stdbool.h>
#include <stddef.h>

typedef struct lce_threadpool lce_threadpool;
typedef void lce_task(const void *job, size_t task, size_t thread);

// `threads` includes the caller's. Returns NULL if they cannot be started.
lce_threadpool *lce_create_threadpool(size_t threads);
void lce_destroy_threadpool(lce_threadpool *pool);

// Returns the pool, or NULL if there is none or another interpreter has it. Its threads stay alert
// until it is released, and then leave the cores to XNNPACK's.
lce_threadpool *lce_acquire(lce_threadpool *pool);
void lce_release(lce_threadpool *acquired);

// Returns when every task is done. With NULL for `acquired`, the caller does them all.
void lce_parallel_for(lce_threadpool *acquired, lce_task *task, const void *job, size_t tasks);

// Around work on what all interpreters of a delegate share.
void lce_lock(void);
void lce_unlock(void);

#endif
