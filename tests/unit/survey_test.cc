// What the worker reads from images for GPUs, which the CPU driver cannot load.

#include "server/worker/modules/survey.h"

#include <gmock/gmock.h>

#include "tests/support/environment.h"
#include "tests/support/status.h"

namespace outboard::worker {
namespace {

using testing::ElementsAre;
using testing::Key;

absl::StatusOr<Survey> SurveyOf(const std::string& bytes) {
  return SurveyImage(bytes, test::Must(image::Inspect(bytes)), "sm_90");
}

std::string Data(const char* name) { return test::ReadFile(test::DataPath(name)); }

TEST(Survey, FindsTheSameVariablesInEveryFormat) {
  for (const char* name : {"formats.ptx", "formats.sm_90.cubin", "formats.debug.cubin",
                           "formats.fatbin", "formats.compressed.fatbin", "formats.lz4.fatbin"}) {
    const Survey survey = test::Must(SurveyOf(Data(name)));
    EXPECT_THAT(survey.variables, ElementsAre(Key("_ZZ11count_callsE5local"), Key("calls")))
        << name;
    EXPECT_FALSE(survey.may_print || survey.uses_heap) << name;
  }
}

TEST(Survey, FindsPrintingAndTheHeapAndLeavesOutStrings) {
  const Survey talker = test::Must(SurveyOf(Data("talker.fatbin")));
  EXPECT_TRUE(talker.may_print);
  EXPECT_THAT(talker.variables, ElementsAre());
  EXPECT_TRUE(test::Must(SurveyOf(Data("limits.fatbin"))).uses_heap);
}

TEST(Survey, TellsConstantsAndTheProgramsVariablesFromTheToolkits) {
  const Survey survey = test::Must(SurveyOf(R"(.version 8.0
.target sm_75
.extern .func (.param .b64 result) malloc(.param .b64 size);
.const .b8 filter[16];
.global .b8 precalc_xorwow_matrix[8];
.global .b8 _ZN14_INTERNAL_a_cu4cuda3std3__47nulloptE[1];
.global .b8 _ZN14_INTERNAL_a_cu4mine4flagE[1];
)"));
  EXPECT_THAT(survey.variables, ElementsAre(Key("_ZN14_INTERNAL_a_cu4mine4flagE"), Key("filter")));
  EXPECT_FALSE(survey.variables.begin()->second.is_constant);
  EXPECT_TRUE(survey.variables.at("filter").is_constant);
  EXPECT_TRUE(survey.uses_heap);
}

TEST(Survey, FailsForCodeThatItCannotUnpack) {
  std::string fatbin = Data("formats.compressed.fatbin");
  for (const image::Part& part : image::PartsOf(fatbin))
    fatbin[part.bytes.data() - fatbin.data()] ^= 1;
  EXPECT_FALSE(SurveyOf(fatbin).ok());
}

}  // namespace
}  // namespace outboard::worker
