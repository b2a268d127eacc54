#include "spmd/executor/cuda/network.h"

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <thread>

#include "spmd/executor/cuda/kernels.h"

namespace spmd::executor {
namespace {

absl::Status NcclStatus(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return absl::OkStatus();
  const absl::string_view detail = ncclGetLastError(nullptr);
  return absl::UnavailableError(absl::StrCat(call, " failed: ", ncclGetErrorString(result), " (",
                                             detail.substr(0, detail.find('\n')), ")"));
}

#define SPMD_NCCL(function, ...) SPMD_RETURN_IF_ERROR(NcclStatus(function(__VA_ARGS__), #function))

void Configure(const Seat& seat, bool shares_gpu) {
  const auto set = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
  };
  if (!seat.spans_hosts) {
    set("NCCL_SOCKET_IFNAME", "lo");
    set("NCCL_RAS_ENABLE", "0");
    unsetenv("NCCL_COMM_ID");  // it would give every group one address
  }
  if (!shares_gpu) return;
  // NCCL refuses two ranks on one GPU of one host, so each claims a host of its own.
  set("NCCL_HOSTID", absl::StrCat("spmd-rank-", seat.rank));
  set("NCCL_P2P_DISABLE", "1");
  set("NCCL_SHM_DISABLE", "1");
  set("NCCL_NVLS_ENABLE", "0");
  set("NCCL_MNNVL_ENABLE", "0");
  if (seat.spans_hosts) return;
  set("NCCL_NET", "Socket");
  set("NCCL_IB_DISABLE", "1");
}

// Bool is reduced as uint8. Int16 is widened before it comes here.
absl::StatusOr<ncclDataType_t> TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return ncclUint8;
    case DType::kInt8:
      return ncclInt8;
    case DType::kInt32:
      return ncclInt32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kFloat16:
      return ncclFloat16;
    case DType::kBfloat16:
      return ncclBfloat16;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    case DType::kInt16:
      break;
  }
  return absl::UnavailableError("NCCL cannot reduce int16");
}

ncclRedOp_t OperatorOf(Function fold) {
  if (fold == Function::kAdd) return ncclSum;
  if (fold == Function::kMultiply) return ncclProd;
  return fold == Function::kMaximum || fold == Function::kOr ? ncclMax : ncclMin;
}

// Communicators block. A call that hangs is ended by the driver, which kills the process.
class NcclNetwork final : public Network {
 public:
  NcclNetwork(int rank, cudaStream_t stream, cudaEvent_t start, cudaEvent_t end)
      : rank_(rank), stream_(stream), start_(start), end_(end) {}

  absl::StatusOr<std::string> MakeTicket() override {
    ncclUniqueId id;
    SPMD_NCCL(ncclGetUniqueId, &id);
    return std::string(id.internal, sizeof(id.internal));
  }

  absl::Status JoinGroup(const Join& join) override {
    ncclUniqueId id = {};
    join.ticket.copy(id.internal, sizeof(id.internal));
    const int position = std::ranges::find(join.group, rank_) - join.group.begin();
    timed_ = join.timed;
    SPMD_NCCL(ncclCommInitRank, &groups_[join.group], join.group.size(), id, position);
    return absl::OkStatus();
  }

  // The map's order is the same on every rank, as NCCL needs.
  absl::Status LeaveAllGroups() override {
    SPMD_CUDA(cudaStreamSynchronize, stream_);
    for (const auto& entry : groups_) {
      SPMD_NCCL(ncclCommFinalize, entry.second);
      SPMD_NCCL(ncclCommDestroy, entry.second);
    }
    groups_.clear();
    return absl::OkStatus();
  }

  // A timed transfer runs twice, to the same effect: the first opens connections and brings the
  // members into step, and the second is measured.
  absl::Status Start(const Transfer& transfer) override {
    current_ = groups_.at(transfer.group);
    SPMD_RETURN_IF_ERROR(Enqueue(transfer));
    if (!timed_) return absl::OkStatus();
    SPMD_CUDA(cudaEventRecord, start_, stream_);
    SPMD_RETURN_IF_ERROR(Enqueue(transfer));
    SPMD_CUDA(cudaEventRecord, end_, stream_);
    return absl::OkStatus();
  }

  // A network error leaves the stream running forever, so this polls for both.
  absl::StatusOr<std::optional<double>> Wait() override {
    cudaError_t state = cudaErrorNotReady;
    while (state == cudaErrorNotReady) {
      std::this_thread::yield();
      state = cudaStreamQuery(stream_);
      ncclResult_t error = ncclSuccess;
      SPMD_NCCL(ncclCommGetAsyncError, current_, &error);
      SPMD_RETURN_IF_ERROR(NcclStatus(error, "the transfer"));
    }
    SPMD_RETURN_IF_ERROR(CudaStatus(state, "the transfer, or a kernel before it,"));
    cudaGetLastError();  // so that CUB cannot take "not ready" for a failure of its own
    if (!timed_) return std::nullopt;
    float milliseconds = 0;
    SPMD_CUDA(cudaEventElapsedTime, &milliseconds, start_, end_);
    return milliseconds / 1e3;
  }

 private:
  absl::Status Enqueue(const Transfer& transfer) {
    const void* send = transfer.send.data;
    void* receive = transfer.receive.data;
    const ncclRedOp_t fold = OperatorOf(transfer.fold);
    switch (transfer.kind) {
      case CollectiveKind::kAllReduce: {
        SPMD_ASSIGN_OR_RETURN(const ncclDataType_t type, TypeOf(transfer.send.dtype));
        SPMD_NCCL(ncclAllReduce, send, receive, transfer.count, type, fold, current_, stream_);
        break;
      }
      case CollectiveKind::kReduceScatter: {
        SPMD_ASSIGN_OR_RETURN(const ncclDataType_t type, TypeOf(transfer.send.dtype));
        SPMD_NCCL(ncclReduceScatter, send, receive, transfer.count, type, fold, current_, stream_);
        break;
      }
      case CollectiveKind::kAllGather:
        SPMD_NCCL(ncclAllGather, send, receive, transfer.send.bytes(), ncclUint8, current_,
                  stream_);
        break;
      case CollectiveKind::kAllToAll:
      case CollectiveKind::kPermute:
      case CollectiveKind::kExchange: {
        SPMD_NCCL(ncclGroupStart);
        const absl::Status posted = PostMessages(transfer);
        const absl::Status closed = NcclStatus(ncclGroupEnd(), "ncclGroupEnd");
        return posted.ok() ? closed : posted;
      }
    }
    return absl::OkStatus();
  }

  absl::Status PostMessages(const Transfer& transfer) {
    const auto post = [this](auto function, const char* name) {
      return [this, function, name](int peer, const View& message) {
        return NcclStatus(
            function(message.data, message.bytes(), ncclUint8, peer, current_, stream_), name);
      };
    };
    SPMD_RETURN_IF_ERROR(
        ForEachMessage(transfer.send, transfer.send_counts, post(ncclSend, "ncclSend")));
    return ForEachMessage(transfer.receive, transfer.receive_counts, post(ncclRecv, "ncclRecv"));
  }

  const int rank_;
  cudaStream_t stream_;
  cudaEvent_t start_;
  cudaEvent_t end_;
  bool timed_ = false;  // the same on every rank
  std::map<Group, ncclComm_t> groups_;
  ncclComm_t current_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Network>> MakeNcclNetwork(const Seat& seat, bool shares_gpu,
                                                         cudaStream_t stream) {
  Configure(seat, shares_gpu);
  cudaEvent_t start = nullptr, end = nullptr;
  SPMD_CUDA(cudaEventCreate, &start);
  SPMD_CUDA(cudaEventCreate, &end);
  return std::make_unique<NcclNetwork>(seat.rank, stream, start, end);
}

}  // namespace spmd::executor
