// A job never waits for a worker to arrive. The caller starts on it at once, and takes over the
// share of any worker that is asleep or has no core.
#include "threadpool.h"

#ifndef LCE_NO_THREADS
#include <fenv.h>
#include <stdatomic.h>

#include "memory.h"
#include "system.h"

#define SPINS_PER_YIELD 256

// Each thread starts on the same part of every layer, which is therefore in its cache.
typedef struct {
  _Alignas(LCE_ALIGNMENT) atomic_size_t next;
  size_t end;
  lce_threadpool *pool;
  lce_thread thread;
} share;

struct lce_threadpool {
  size_t threads;
  long process;  // a forked child has none of the threads
  lce_mutex mutex;
  lce_condition wake;
  atomic_bool is_acquired, is_stopping;
  atomic_size_t open_job;  // its number, or 0
  atomic_size_t busy;
  size_t jobs;
  lce_task *task;
  const void *job;
  fenv_t rounding;  // LiteRT may flush subnormal numbers on the calling thread
  share shares[];
};

static void pause_briefly(size_t *spins) {
  if (++*spins % SPINS_PER_YIELD == 0) lce_yield();
}

static void do_tasks(lce_threadpool *pool, size_t thread) {
  for (size_t i = 0; i < pool->threads; i++) {
    share *part = &pool->shares[(thread + i) % pool->threads];
    for (size_t task; (task = atomic_fetch_add(&part->next, 1)) < part->end;) {
      pool->task(pool->job, task, thread);
    }
  }
}

static void sleep_until_acquired(lce_threadpool *pool) {
  lce_lock_mutex(&pool->mutex);
  while (!pool->is_acquired && !pool->is_stopping) {
    lce_wait(&pool->wake, &pool->mutex);
  }
  lce_unlock_mutex(&pool->mutex);
}

static LCE_THREAD_FUNCTION work(void *argument) {
  share *own = argument;
  lce_threadpool *pool = own->pool;
  size_t finished = 0, spins = 0;
  while (!pool->is_stopping) {
    const size_t job = pool->open_job;
    if (job && job != finished) {
      pool->busy++;
      if (pool->open_job == job) {  // else the caller may not have seen us, and has moved on
        fesetenv(&pool->rounding);
        do_tasks(pool, (size_t)(own - pool->shares));
      }
      pool->busy--;
      finished = job;
    } else if (pool->is_acquired) {
      pause_briefly(&spins);
    } else {
      sleep_until_acquired(pool);
    }
  }
  return (lce_thread_result)0;
}

static void wake_all(lce_threadpool *pool) {
  lce_lock_mutex(&pool->mutex);
  lce_unlock_mutex(&pool->mutex);  // a worker that missed the news is waiting by now
  lce_broadcast(&pool->wake);
}

lce_threadpool *lce_create_threadpool(size_t threads) {
  lce_threadpool *pool = lce_allocate(1, sizeof(lce_threadpool) + threads * sizeof(share));
  if (!pool) return NULL;
  *pool = (lce_threadpool){
      .threads = 1, .process = lce_process(), .mutex = LCE_NEW_MUTEX, .wake = LCE_NEW_CONDITION};
  for (; pool->threads < threads; pool->threads++) {
    share *own = &pool->shares[pool->threads];
    own->pool = pool;
    if (!lce_start_thread(&own->thread, work, own)) {
      lce_destroy_threadpool(pool);
      return NULL;
    }
  }
  return pool;
}

void lce_destroy_threadpool(lce_threadpool *pool) {
  if (pool && pool->process == lce_process()) {
    pool->is_stopping = true;
    wake_all(pool);
    for (size_t i = 1; i < pool->threads; i++) lce_join_thread(pool->shares[i].thread);
  }
  lce_deallocate(pool);
}

lce_threadpool *lce_acquire(lce_threadpool *pool) {
  if (!pool || pool->process != lce_process() || atomic_exchange(&pool->is_acquired, true)) {
    return NULL;
  }
  fegetenv(&pool->rounding);
  wake_all(pool);
  return pool;
}

void lce_release(lce_threadpool *acquired) {
  if (acquired) acquired->is_acquired = false;
}

void lce_parallel_for(lce_threadpool *acquired, lce_task *task, const void *job, size_t tasks) {
  if (!acquired || tasks == 1) {
    for (size_t i = 0; i < tasks; i++) task(job, i, 0);
    return;
  }
  acquired->task = task;
  acquired->job = job;
  for (size_t i = 0; i < acquired->threads; i++) {
    acquired->shares[i].next = tasks * i / acquired->threads;
    acquired->shares[i].end = tasks * (i + 1) / acquired->threads;
  }
  acquired->open_job = ++acquired->jobs;
  do_tasks(acquired, 0);
  acquired->open_job = 0;
  for (size_t spins = 0; acquired->busy;) pause_briefly(&spins);
}

static lce_mutex shared = LCE_NEW_MUTEX;

void lce_lock(void) { lce_lock_mutex(&shared); }
void lce_unlock(void) { lce_unlock_mutex(&shared); }
#endif
