// Those who bring the faults about. Each is the body of a Process with a single thread, so that it
// can fork clients and wait for one thing at a time while the others go on.

#ifndef OUTBOARD_TESTS_FAULTS_CHAOS_CONDUCTOR_H_
#define OUTBOARD_TESTS_FAULTS_CHAOS_CONDUCTOR_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/faults/chaos/stage.h"

namespace outboard::test::chaos {

struct Venue {
  std::string socket;
  pid_t server;
  Stage& stage;
};

// A conductor's seats. If there are several, their clients are a group.
using Cast = std::vector<int>;

// Runs the clients of a cast, and deals them `faults` faults, one after the other. It checks that
// all who have the struck worker hear of the loss with its cause and get over it, and that nobody
// has any other. The clients then work on until nobody deals any more.
void Conduct(const Venue& venue, const Cast& cast, uint64_t faults, uint64_t seed);

// Stops and kills spare workers, also as sessions take them, for as long as conductors deal.
void StrikeSpares(const Venue& venue, uint64_t seed);

}  // namespace outboard::test::chaos

#endif  // OUTBOARD_TESTS_FAULTS_CHAOS_CONDUCTOR_H_
