// A plan as one HTML page that needs no other file.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

#include "spmd/frontend/plan/job.h"

namespace spmd {

// `title` names the model. `validation` is a line about the check that was made, or empty.
std::string ReportPage(const PlanResult& result, absl::string_view title,
                       absl::string_view validation = "");

}  // namespace spmd
