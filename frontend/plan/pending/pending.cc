// Refusals in the place of functions that are not yet written. A real definition wins.
#include "spmd/frontend/pt2/import.h"

#define PENDING \
  { return absl::Status(absl::StatusCode::kUnimplemented, __func__); }

namespace spmd {

[[gnu::weak]] absl::StatusOr<Graph> ImportArchive(const std::string&, const ImportOptions&, const Registry&) PENDING

}  // namespace spmd
