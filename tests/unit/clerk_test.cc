// The hand-over of driver calls among a group's executors.

#include "server/worker/clerk.h"

#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace outboard::worker {
namespace {

std::thread::id WhoRuns(Clerk& clerk) {
  std::thread::id runner;
  EXPECT_TRUE(clerk
                  .Run([&] {
                    runner = std::this_thread::get_id();
                    return absl::OkStatus();
                  })
                  .ok());
  return runner;
}

TEST(Clerk, LeavesACallToItsOwnThreadIfTheOneOnDutyHasGone) {
  Clerk clerk;
  std::thread([&] { EXPECT_EQ(WhoRuns(clerk), std::this_thread::get_id()); }).join();
  EXPECT_EQ(WhoRuns(clerk), std::this_thread::get_id());
}

// Some calls last so long that their threads fall asleep.
TEST(Clerk, MakesEachCallOnceAndGivesItsResultToItsCaller) {
  constexpr int kThreads = 4, kCalls = 2000;
  Clerk clerk;
  const auto work = [&] {
    int made = 0;
    for (int i = 1; i <= kCalls; ++i) {
      const absl::Status result = clerk.Run([&] {
        if (i % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        return absl::UnknownError(std::to_string(++made));
      });
      ASSERT_EQ(result.message(), std::to_string(i));
      for (int look = 0; look < 100; ++look) clerk.Serve();
      if (i % 300 == 0) clerk.StepDown();
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

}  // namespace
}  // namespace outboard::worker
