#include "spmd/pieces.h"

#include <algorithm>
#include <functional>

namespace spmd {
namespace {

// `copies` blocks of `length` elements each.
struct Run {
  int64_t length;
  int64_t copies;
};
using Runs = absl::InlinedVector<Run, 8>;

void Add(Runs& runs, int64_t length, int64_t copies) {
  if (length == 0) return;
  for (Run& run : runs) {
    if (run.length == length) {
      run.copies += copies;
      return;
    }
  }
  runs.push_back({length, copies});
}

// The blocks that the leading segments of `cuts` make; removes those from `cuts`.
Runs TakeSegments(int64_t size, Cuts& cuts) {
  Runs runs;
  if (cuts.empty() || cuts[0].kind != Cut::kSegment) Add(runs, size, 1);
  for (; !cuts.empty() && cuts[0].kind == Cut::kSegment; cuts.remove_prefix(1)) {
    Add(runs, cuts[0].size, 1);
  }
  return runs;
}

Runs KeepAll(const Runs& runs, int64_t count) {
  Runs pieces;
  for (const Run& run : runs) {
    const int64_t step = CeilDiv(run.length, count);
    Add(pieces, step, run.copies * (run.length / step));
    Add(pieces, run.length % step, run.copies);
  }
  return pieces;
}

Runs KeepOne(const Runs& runs, int64_t count, int64_t index) {
  Runs pieces;
  for (const Run& run : runs) Add(pieces, PieceLength(run.length, count, index), run.copies);
  return pieces;
}

int64_t Total(const Runs& runs) {
  int64_t total = 0;
  for (const Run& run : runs) total += run.length * run.copies;
  return total;
}

// The first piece is the longest, but blocks cut from a shorter one can round up to more. So each
// coordinate at which some block's piece changes length is tried.
int64_t Largest(const Runs& runs, Cuts cuts) {
  if (cuts.empty()) return Total(runs);
  const Cut cut = cuts[0];
  cuts.remove_prefix(1);
  if (!cut.is_axis()) return Largest(KeepAll(runs, cut.size), cuts);
  int64_t most = Largest(KeepOne(runs, cut.size, 0), cuts);
  if (std::ranges::all_of(cuts, std::mem_fn(&Cut::is_axis))) return most;
  for (const Run& run : runs) {
    const int64_t step = CeilDiv(run.length, cut.size);
    if (run.length % step == 0) continue;
    most = std::max(most, Largest(KeepOne(runs, cut.size, run.length / step), cuts));
  }
  return most;
}

bool LengthComposes(int64_t length, int64_t major, int64_t minor) {
  const int64_t outer = CeilDiv(length, major);
  const int64_t inner = CeilDiv(length, SizeProduct(major, minor));
  if (outer != length && outer != inner * minor) return false;
  const int64_t last = length % outer;
  return last <= 1 || CeilDiv(last, minor) == inner;
}

// Rewrites the leading segments as equal blocks where those give the same pieces.
void SimplifySegments(int64_t size, CutList& cuts) {
  const auto empty = [](const Cut& cut) { return cut == Cut::Segment(0); };
  if (std::ranges::any_of(cuts, empty)) {
    cuts.erase(std::remove_if(cuts.begin(), cuts.end(), empty), cuts.end());
  }
  const Cuts all = cuts;
  int64_t count = 0;
  while (count < all.size() && all[count].kind == Cut::kSegment) ++count;
  if (count == 0 || size == kUnknown) return;
  const int64_t step = CeilDiv(size, count);
  for (int64_t i = 0; i + 1 < count; ++i) {
    if (all[i].size != step) return;
  }
  cuts.erase(cuts.begin() + 1, cuts.begin() + count);
  cuts[0] = Cut::Blocks(count);
}

bool Adjacent(const Cut& major, const Cut& minor) {
  if (major.kind != minor.kind || major.kind == Cut::kSegment) return false;
  return !major.is_axis() || (major.axis == minor.axis && major.pre * major.size == minor.pre);
}

}  // namespace

int64_t HeldLength(int64_t size, Cuts cuts, const Mesh& mesh, int64_t position) {
  Runs runs = TakeSegments(size, cuts);
  for (const Cut& cut : cuts) {
    runs = cut.is_axis() ? KeepOne(runs, cut.size, mesh.Coordinate(position, cut.part()))
                         : KeepAll(runs, cut.size);
  }
  return Total(runs);
}

int64_t LargestLength(int64_t size, Cuts cuts) {
  if (std::ranges::all_of(cuts, std::mem_fn(&Cut::is_axis))) {
    for (const Cut& cut : cuts) size = CeilDiv(size, cut.size);
    return size;
  }
  const Runs runs = TakeSegments(size, cuts);
  return Largest(runs, cuts);
}

bool IsEven(int64_t size, Cuts cuts) {
  int64_t pieces = 1;
  for (const Cut& cut : cuts) {
    if (cut.kind != Cut::kSegment) pieces = SizeProduct(pieces, cut.size);
  }
  for (const Cut& cut : cuts) {
    if (cut.kind == Cut::kSegment && cut.size % pieces != 0) return false;
  }
  return size % pieces == 0;
}

bool CutsCompose(int64_t size, Cuts before, int64_t major, int64_t minor) {
  if (size == kUnknown) return false;
  Runs runs = TakeSegments(size, before);
  for (const Cut& cut : before) runs = KeepAll(runs, cut.size);
  return std::ranges::all_of(runs,
                             [&](Run run) { return LengthComposes(run.length, major, minor); });
}

void SimplifyCuts(int64_t size, CutList& cuts) {
  if (!cuts.empty() && cuts[0].kind == Cut::kSegment) SimplifySegments(size, cuts);
  Cut* const all = cuts.data();
  size_t kept = 0;
  for (Cut cut : cuts) {
    if (cut.kind != Cut::kSegment && cut.size == 1) continue;
    while (kept > 0 && Adjacent(all[kept - 1], cut) &&
           CutsCompose(size, {all, kept - 1}, all[kept - 1].size, cut.size)) {
      const int64_t minor = cut.size;
      cut = all[--kept];
      cut.size = SizeProduct(cut.size, minor);
    }
    all[kept++] = cut;
  }
  while (kept > 0 && !all[kept - 1].is_axis()) --kept;
  if (kept < cuts.size()) cuts.resize(kept);
}

}  // namespace spmd
