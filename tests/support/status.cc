#include "tests/support/status.h"

namespace outboard::test {

testing::AssertionResult HasStatus(const absl::Status& status, Code code,
                                   const std::vector<std::string>& facts) {
  if (status.code() != code) {
    return testing::AssertionFailure()
           << "wanted " << absl::StatusCodeToString(code) << ", got " << status;
  }
  for (const std::string& fact : facts) {
    if (status.message().find(fact) == std::string::npos) {
      return testing::AssertionFailure() << '"' << fact << "\" is missing from " << status;
    }
  }
  return testing::AssertionSuccess();
}

void Abandon(const std::string& why, std::source_location where) {
  const int line = static_cast<int>(where.line());
  ADD_FAILURE_AT(where.file_name(), line) << why;
  // GoogleTest takes this exception for a failure that has been reported already.
  throw testing::AssertionException(testing::TestPartResult(testing::TestPartResult::kFatalFailure,
                                                            where.file_name(), line, why.c_str()));
}

void Must(const absl::Status& status, std::source_location where) {
  if (!status.ok()) Abandon(status.ToString(), where);
}

}  // namespace outboard::test
