// A client process of the chaos test: one session, and threads that work in it through all losses.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_CLIENT_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_CLIENT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "outboard/session.h"
#include "tests/faults/chaos/stage.h"

namespace outboard::test::chaos {

struct Role {
  SessionOptions session;
  int actors = 1;        // The threads that share the session, and race to recover it.
  bool drop_in = false;  // It calls CUDA's driver API, under --recover, and cannot cancel.
};

// The body of a Process. It returns when the seat says to leave, and exits at the first failure.
void RunClient(const std::string& socket, const Role& role, uint64_t seed, Seat& seat,
               Tally& tally);

// RunClient's work for a drop-in client.
void PerformWithDropIn(const std::string& socket, const Role& role, uint64_t seed, Seat& seat,
                       Tally& tally);

// Runs the body in `count` threads, each with its index and a seed. A failure ends the process.
void InActorThreads(int count, uint64_t seed, const std::function<void(int, uint64_t)>& body);

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_CLIENT_H_
