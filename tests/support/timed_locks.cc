// GCC's ThreadSanitizer does not know the locks that take a clock, and would miss that they were
// taken. These stand in for them, and use those that it knows.

#include <pthread.h>

#include <ctime>

namespace {

timespec ToRealTime(clockid_t clock, const timespec& deadline) {
  constexpr long kSecond = 1'000'000'000;
  timespec now, real;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &real);
  const long nanoseconds = real.tv_nsec + deadline.tv_nsec - now.tv_nsec + kSecond;
  return {real.tv_sec + deadline.tv_sec - now.tv_sec + nanoseconds / kSecond - 1,
          nanoseconds % kSecond};
}

}  // namespace

#define STAND_IN(name, Lock, known)                                                    \
  extern "C" [[gnu::visibility("default")]] int name(Lock lock, clockid_t clock,       \
                                                     const timespec* until) noexcept { \
    const timespec real = ToRealTime(clock, *until);                                   \
    return known(lock, &real);                                                         \
  }

STAND_IN(pthread_mutex_clocklock, pthread_mutex_t*, pthread_mutex_timedlock)
STAND_IN(pthread_rwlock_clockrdlock, pthread_rwlock_t*, pthread_rwlock_timedrdlock)
STAND_IN(pthread_rwlock_clockwrlock, pthread_rwlock_t*, pthread_rwlock_timedwrlock)
