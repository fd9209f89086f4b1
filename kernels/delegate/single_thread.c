// In place of threadpool.c, where a platform has no threads.
#include "threadpool.h"

#ifdef LCE_NO_THREADS
lce_threadpool *lce_create_threadpool(size_t threads) { return (void)threads, NULL; }
void lce_destroy_threadpool(lce_threadpool *pool) { (void)pool; }
lce_threadpool *lce_acquire(lce_threadpool *pool) { return pool; }
void lce_release(lce_threadpool *acquired) { (void)acquired; }
void lce_lock(void) {}
void lce_unlock(void) {}

void lce_parallel_for(lce_threadpool *acquired, lce_task *task, const void *job, size_t tasks) {
  (void)acquired;
  for (size_t i = 0; i < tasks; i++) task(job, i, 0);
}
#endif
