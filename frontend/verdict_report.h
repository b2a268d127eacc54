// A validation's result, in JSON and text.
#pragma once

#include <string>

#include "spmd/frontend/answer.h"
#include "spmd/frontend/json_writer.h"
#include "spmd/validate/graph.h"

namespace spmd {

// Appends one JSON object, or lines of text.
Outcome AppendVerdict(const Verdict& verdict, Format format, std::string& out);

// Writes the verdict on a graph's plan into an object that is open.
void WriteVerdictMembers(const GraphVerdict& verdict, JsonWriter& json);
void AppendVerdictText(const GraphVerdict& verdict, std::string& out);

}  // namespace spmd
