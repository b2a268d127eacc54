#include "spmd/executor/communication.h"

#include <algorithm>
#include <numeric>

#include "absl/algorithm/container.h"

#include "spmd/error.h"
#include "spmd/executor/instructions.h"
#include "spmd/executor/packing.h"

namespace spmd::executor {
namespace {

absl::Status LayOutMessages(const Buffer& counts, Array& array,
                            std::vector<std::optional<Region>>& regions) {
  if (counts.size() != std::ssize(regions)) {
    return Invalid("", "there are ", counts.size(), " counts for ", regions.size(), " members");
  }
  int64_t end = 0;
  for (int64_t member = 0; member < counts.size(); ++member) {
    const int64_t count = counts.GetInteger(member);
    if (count < 0 || count > kMaxElements - end) {
      return Invalid("", "a message cannot have ", count, " elements");
    }
    regions[member] = count == 0 ? std::nullopt : std::optional(Region{{{end, end + count}}});
    end += count;
  }
  array.shape = {end};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Collective> WithCounts(Collective collective, int device, const Buffer& sent,
                                      const Buffer& received) {
  SPMD_RETURN_IF_ERROR(LayOutMessages(sent, collective.operand, collective.sends));
  SPMD_RETURN_IF_ERROR(LayOutMessages(received, collective.result, collective.receives));
  const int64_t self = std::ranges::find(collective.group, device) - collective.group.begin();
  if (sent.GetInteger(self) == received.GetInteger(self)) return collective;
  return Invalid("", "the two counts differ on what the device keeps for itself");
}

Communication::Communication(Kernels& kernels, const Collective& collective, int device)
    : kernels_(kernels), collective_(collective), order_(collective.group.size()) {
  std::ranges::iota(order_, 0);
  std::ranges::sort(order_,
                    [&](int a, int b) { return collective.group[a] < collective.group[b]; });
  transfer_.kind = collective.kind;
  transfer_.group = collective.group;
  std::ranges::sort(transfer_.group);
  self_ = std::ranges::find(transfer_.group, device) - transfer_.group.begin();
  CountMessages();
}

void Communication::CountMessages() {
  const CollectiveKind kind = collective_.kind;
  const int members = order_.size();
  if (IsPointToPoint(kind)) {
    transfer_.send_counts.resize(members);
    transfer_.receive_counts.resize(members);
    for (int i = 0; i < members; ++i) {
      if (i == self_) continue;
      transfer_.send_counts[i] = MessageLength(collective_.sends[order_[i]]);
      transfer_.receive_counts[i] = MessageLength(collective_.receives[order_[i]]);
    }
    return;
  }
  transfer_.count = kind == CollectiveKind::kAllReduce ? Elements(collective_.operand.shape)
                                                       : collective_.padded_count;
  transfer_.send_counts.assign(ListsSends(kind) ? members : 1, transfer_.count);
  transfer_.receive_counts.assign(ListsReceives(kind) ? members : 1, transfer_.count);
}

absl::Status Communication::PackOperand(const View& operand) {
  dtype_ = operand.dtype;
  transfer_.fold = FoldOf(collective_.reduce, dtype_);
  if (!Reduces(collective_.kind)) {
    SPMD_ASSIGN_OR_RETURN(result_,
                          Storage::Poisoned(kernels_, dtype_, Elements(collective_.result.shape)));
  } else if (dtype_ == DType::kInt16) {  // NCCL has no such type
    SPMD_ASSIGN_OR_RETURN(const Storage wide, Storage::Converted(kernels_, operand, DType::kInt32));
    return PackMessages(wide.view());
  }
  return PackMessages(operand);
}

absl::Status Communication::PackMessages(const View& operand) {
  const auto allocate = [&](const std::vector<int64_t>& counts) {
    return Storage::Poisoned(kernels_, operand.dtype, absl::c_accumulate(counts, int64_t{0}));
  };
  SPMD_ASSIGN_OR_RETURN(send_, allocate(transfer_.send_counts));
  SPMD_ASSIGN_OR_RETURN(receive_, allocate(transfer_.receive_counts));
  transfer_.send = send_.view();
  transfer_.receive = receive_.view();
  std::byte* message = transfer_.send.data;
  if (!ListsSends(collective_.kind)) return PackWhole(kernels_, operand, message);
  for (int i = 0; i < order_.size(); ++i) {
    const std::optional<Region>& region = collective_.sends[order_[i]];
    if (MessageLength(region) > 0) {
      const Selection from = {operand, collective_.operand.shape, *region};
      SPMD_RETURN_IF_ERROR(i == self_ && IsPointToPoint(collective_.kind)
                               ? CopySelection(kernels_, from,
                                               {result_.view(), collective_.result.shape,
                                                *collective_.receives[order_[i]]})
                               : Pack(kernels_, from, message));
    }
    message += transfer_.send_counts[i] * ItemBytes(operand.dtype);
  }
  return absl::OkStatus();
}

double Communication::PayloadBytes() const {
  const double item = ItemBytes(dtype_);
  const double held = item * Elements(collective_.result.shape);
  const double members = order_.size();
  if (collective_.kind == CollectiveKind::kAllReduce) return AllReduceBytes(held, members);
  if (collective_.kind == CollectiveKind::kReduceScatter) return (members - 1) * held;
  int64_t received = 0;
  for (int i = 0; i < order_.size(); ++i) {
    if (i != self_) received += MessageLength(collective_.receives[order_[i]]);
  }
  return item * received;
}

absl::StatusOr<Storage> Communication::UnpackResult() {
  if (Reduces(collective_.kind)) return UnpackReduction();
  std::byte* message = transfer_.receive.data;
  for (int i = 0; i < order_.size(); ++i) {
    const std::optional<Region>& region = collective_.receives[order_[i]];
    if (region && transfer_.receive_counts[i] > 0) {
      SPMD_RETURN_IF_ERROR(
          Unpack(kernels_, message, {result_.view(), collective_.result.shape, *region}));
    }
    message += transfer_.receive_counts[i] * ItemBytes(dtype_);
  }
  return std::move(result_);
}

absl::StatusOr<Storage> Communication::UnpackReduction() {
  const View total = Slice(transfer_.receive, 0, Elements(collective_.result.shape));
  // NCCL's own average scales each term by a rounded 1/n, which is not exact.
  if (collective_.reduce == Reduce::kAvg) {
    SPMD_RETURN_IF_ERROR(Divide(kernels_, total, order_.size()));
  }
  if (total.size == transfer_.count && total.dtype == dtype_) return std::move(receive_);
  return Storage::Converted(kernels_, total, dtype_);
}

}  // namespace spmd::executor
