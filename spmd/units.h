// Amounts as people read them.
#pragma once

#include <string>

namespace spmd {

// "96 B", "1.5 MiB".
std::string BytesText(double bytes);

// "6.9 us", "1.25 ms".
std::string SecondsText(double seconds);

}  // namespace spmd
