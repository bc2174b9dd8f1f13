// The driver's threads are never joined, as a kernel need not end. So nothing that they use may be
// destroyed when the process exits.

#ifndef OUTBOARD_SERVER_CPU_DRIVER_PROCESS_H_
#define OUTBOARD_SERVER_CPU_DRIVER_PROCESS_H_

#include <system_error>
#include <thread>
#include <utility>

namespace outboard::cpu {

template <typename T>
T& Singleton() {
  static T* const instance = new T();
  return *instance;
}

// False if the system has no thread to give.
template <typename Function>
bool StartThread(Function function) {
  try {
    std::thread(std::move(function)).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

}  // namespace outboard::cpu

#endif  // OUTBOARD_SERVER_CPU_DRIVER_PROCESS_H_
