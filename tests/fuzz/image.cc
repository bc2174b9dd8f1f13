// Module headers and PTX.

#include "proto/image/image.h"

#include "server/worker/modules/survey.h"
#include "tests/fuzz/fuzz.h"

void outboard::fuzz::Try(std::string_view input) {
  const absl::StatusOr<image::Info> info = image::Inspect(input);
  if (!info.ok()) return;
  Require(info->size <= input.size(), "an image lies within its bytes");
  Require(info->text.find('\0') == std::string::npos, "PTX reaches the driver whole");
  worker::SurveyImage(input, *info, "sm_90").IgnoreError();
}
