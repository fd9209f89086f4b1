// What Windows and POSIX each spell in their own way. Only the files that need it include this,
// since <windows.h> takes many names.
#ifndef LCE_SYSTEM_H
#define LCE_SYSTEM_H

#include <stdbool.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

typedef HANDLE lce_thread;
typedef SRWLOCK lce_mutex;
typedef CONDITION_VARIABLE lce_condition;
typedef DWORD lce_thread_result;

#define LCE_THREAD_FUNCTION lce_thread_result WINAPI
#define LCE_NEW_MUTEX SRWLOCK_INIT
#define LCE_NEW_CONDITION CONDITION_VARIABLE_INIT
#define lce_start_thread(thread, work, given) \
  (*(thread) = CreateThread(NULL, 0, work, given, 0, NULL))
#define lce_join_thread(thread) (WaitForSingleObject(thread, INFINITE), CloseHandle(thread))
#define lce_yield SwitchToThread
#define lce_process() ((long)GetCurrentProcessId())
#define lce_lock_mutex AcquireSRWLockExclusive
#define lce_unlock_mutex ReleaseSRWLockExclusive
#define lce_wait(condition, mutex) SleepConditionVariableSRW(condition, mutex, INFINITE, 0)
#define lce_broadcast WakeAllConditionVariable

static inline long long lce_monotonic_nanoseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * 1000000000 +
         ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

#else
#include <time.h>

#ifndef LCE_NO_THREADS
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t lce_thread;
typedef pthread_mutex_t lce_mutex;
typedef pthread_cond_t lce_condition;
typedef void *lce_thread_result;

#define LCE_THREAD_FUNCTION lce_thread_result
#define LCE_NEW_MUTEX PTHREAD_MUTEX_INITIALIZER
#define LCE_NEW_CONDITION PTHREAD_COND_INITIALIZER
#define lce_start_thread(thread, work, given) (!pthread_create(thread, NULL, work, given))
#define lce_join_thread(thread) pthread_join(thread, NULL)
#define lce_yield sched_yield
#define lce_process() ((long)getpid())
#define lce_lock_mutex pthread_mutex_lock
#define lce_unlock_mutex pthread_mutex_unlock
#define lce_wait pthread_cond_wait
#define lce_broadcast pthread_cond_broadcast
#endif

static inline long long lce_monotonic_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1000000000LL * now.tv_sec + now.tv_nsec;
}
#endif

#endif
