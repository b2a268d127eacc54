// Pieces of the text that people read.
#pragma once

#include <string>
#include <vector>

#include "spmd/units.h"

namespace spmd {

// Appends `rows` as indented lines whose columns line up. Rows may differ in length, and a row's
// last cell does not widen its column.
void AppendTable(const std::vector<std::vector<std::string>>& rows, std::string& out);

}  // namespace spmd
