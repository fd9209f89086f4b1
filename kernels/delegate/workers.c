// A job never waits for a worker to arrive. The caller starts on it at once, and takes over the
// share of any worker that is asleep or has no core.
#include "workers.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define CACHE_LINE 64
#define SPINS_PER_YIELD 256

// Each thread starts on the same part of every layer, which is therefore in its cache.
typedef struct {
  _Alignas(CACHE_LINE) atomic_size_t next;
  size_t end;
  lce_workers *workers;
  pthread_t thread;
} share;

struct lce_workers {
  size_t threads;
  pid_t process;  // a forked child has none of the threads
  pthread_mutex_t mutex;
  pthread_cond_t wake;
  atomic_bool is_hired, is_stopping;
  atomic_size_t open_job;  // its number, or 0
  atomic_size_t busy;
  size_t jobs;
  lce_task *task;
  const void *job;
  fenv_t rounding;  // LiteRT may flush subnormal numbers on the calling thread
  share shares[];
};

static void pause_briefly(size_t *spins) {
  if (++*spins % SPINS_PER_YIELD == 0) sched_yield();
}

static void do_tasks(lce_workers *workers, size_t thread) {
  for (size_t i = 0; i < workers->threads; i++) {
    share *part = &workers->shares[(thread + i) % workers->threads];
    for (size_t task; (task = atomic_fetch_add(&part->next, 1)) < part->end;) {
      workers->task(workers->job, task, thread);
    }
  }
}

static void sleep_until_hired(lce_workers *workers) {
  pthread_mutex_lock(&workers->mutex);
  while (!workers->is_hired && !workers->is_stopping) {
    pthread_cond_wait(&workers->wake, &workers->mutex);
  }
  pthread_mutex_unlock(&workers->mutex);
}

static void *work(void *argument) {
  share *own = argument;
  lce_workers *workers = own->workers;
  size_t finished = 0, spins = 0;
  while (!workers->is_stopping) {
    const size_t job = workers->open_job;
    if (job && job != finished) {
      workers->busy++;
      if (workers->open_job == job) {  // else the caller may not have seen us, and has moved on
        fesetenv(&workers->rounding);
        do_tasks(workers, (size_t)(own - workers->shares));
      }
      workers->busy--;
      finished = job;
    } else if (workers->is_hired) {
      pause_briefly(&spins);
    } else {
      sleep_until_hired(workers);
    }
  }
  return NULL;
}

static void wake_all(lce_workers *workers) {
  pthread_mutex_lock(&workers->mutex);
  pthread_mutex_unlock(&workers->mutex);  // a worker that missed the news is waiting by now
  pthread_cond_broadcast(&workers->wake);
}

lce_workers *lce_start_workers(size_t threads) {
  void *memory;
  if (posix_memalign(&memory, CACHE_LINE, sizeof(lce_workers) + threads * sizeof(share)))
    return NULL;
  lce_workers *workers = memory;
  *workers = (lce_workers){.threads = 1, .process = getpid()};
  pthread_mutex_init(&workers->mutex, NULL);
  pthread_cond_init(&workers->wake, NULL);
  for (; workers->threads < threads; workers->threads++) {
    share *own = &workers->shares[workers->threads];
    own->workers = workers;
    if (pthread_create(&own->thread, NULL, work, own)) {
      lce_stop_workers(workers);
      return NULL;
    }
  }
  return workers;
}

void lce_stop_workers(lce_workers *workers) {
  if (workers && workers->process == getpid()) {
    workers->is_stopping = true;
    wake_all(workers);
    for (size_t i = 1; i < workers->threads; i++) pthread_join(workers->shares[i].thread, NULL);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->mutex);
  }
  free(workers);
}

lce_workers *lce_hire(lce_workers *workers) {
  if (!workers || workers->process != getpid() || atomic_exchange(&workers->is_hired, true)) {
    return NULL;
  }
  fegetenv(&workers->rounding);
  wake_all(workers);
  return workers;
}

void lce_release(lce_workers *hired) {
  if (hired) hired->is_hired = false;
}

void lce_share_out(lce_workers *hired, lce_task *task, const void *job, size_t tasks) {
  if (!hired || tasks == 1) {
    for (size_t i = 0; i < tasks; i++) task(job, i, 0);
    return;
  }
  hired->task = task;
  hired->job = job;
  for (size_t i = 0; i < hired->threads; i++) {
    hired->shares[i].next = tasks * i / hired->threads;
    hired->shares[i].end = tasks * (i + 1) / hired->threads;
  }
  hired->open_job = ++hired->jobs;
  do_tasks(hired, 0);
  hired->open_job = 0;
  for (size_t spins = 0; hired->busy;) pause_briefly(&spins);
}
