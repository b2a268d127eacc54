// The words that the writer and the reader of saved plans share.
#pragma once

namespace spmd {

// By GraphNode::Kind, WrittenCollective::Kind and Action::Kind.
inline constexpr const char* kNodeKinds[] = {"call",   "gradient", "collective", "loop",  "while",
                                             "repeat", "if",       "else",       "end_if"};
inline constexpr const char* kWrittenKinds[] = {"all_reduce", "reduce_scatter", "all_gather",
                                                "own_slice"};
inline constexpr const char* kActionKinds[] = {"run", "reshard", "bucket"};
// By Action::on_communication_stream.
inline constexpr const char* kStreams[] = {"compute", "communication"};

}  // namespace spmd
