#include "spmd/executor/workers/protocol.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/common.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>

#include <sstream>

#include "absl/strings/str_cat.h"

// A structured binding names the fields, so a field that is added to `Type` but not here does not
// compile.
#define SPMD_FIELDS(Type, ...)                  \
  template <typename Archive>                   \
  void serialize(Archive& archive, Type& all) { \
    auto& [__VA_ARGS__] = all;                  \
    archive(__VA_ARGS__);                       \
  }

namespace cereal {

SPMD_FIELDS(spmd::Interval, begin, end)
SPMD_FIELDS(spmd::Extent, size, held_in)
SPMD_FIELDS(spmd::Access, value, loops)
SPMD_FIELDS(spmd::Compute, primitive, loops, operands, result, along, function, reduce)
SPMD_FIELDS(spmd::Constant, result, elements)
SPMD_FIELDS(spmd::Array, value, shape)
SPMD_FIELDS(spmd::Copy, operand, result, from, to, fill)
SPMD_FIELDS(spmd::Collective, kind, reduce, group, operand, result, sends, receives, padded_count,
            send_counts, receive_counts)
SPMD_FIELDS(spmd::Concatenation, operands, result)
SPMD_FIELDS(spmd::Control, kind, operands, results)
SPMD_FIELDS(spmd::Instruction, action, label, stream, waits_for)
SPMD_FIELDS(spmd::DeviceProgram, dtypes, inputs, outputs, body)
SPMD_FIELDS(spmd::CollectiveRecord, label, kind, bytes, seconds)
SPMD_FIELDS(spmd::DeviceResult, outputs, collectives)
SPMD_FIELDS(spmd::executor::Join, group, ticket, timed)
SPMD_FIELDS(spmd::executor::Job, program, inputs, devices)
SPMD_FIELDS(spmd::executor::Progress, step)
SPMD_FIELDS(spmd::executor::Reply, status, shares_gpu, ticket, result, collectives_passed)

template <typename Archive>
void serialize(Archive&, spmd::executor::Invite&) {}
template <typename Archive>
void serialize(Archive&, spmd::executor::LeaveGroups&) {}
template <typename Archive>
void serialize(Archive&, spmd::executor::Stop&) {}

template <typename Archive>
void serialize(Archive& archive, spmd::Shape& shape) {
  size_t rank = shape.size();
  archive(rank);
  shape.resize(rank);
  for (int64_t& size : shape) archive(size);
}

template <typename Archive>
void serialize(Archive& archive, spmd::Buffer& buffer) {
  spmd::DType dtype = buffer.dtype();
  int64_t size = buffer.size();
  archive(dtype, size);
  if (Archive::is_loading::value) buffer = spmd::Buffer(dtype, size);
  archive(binary_data(buffer.data(), buffer.bytes()));
}

template <typename Archive>
void serialize(Archive& archive, absl::Status& status) {
  absl::StatusCode code = status.code();
  std::string message(status.message());
  archive(code, message);
  if (Archive::is_loading::value) status = absl::Status(code, message);
}

}  // namespace cereal

namespace spmd::executor {
namespace {

template <typename Message>
std::string EncodeAny(const Message& message) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive archive(stream);
  archive(message);
  return std::move(stream).str();
}

template <typename Message>
absl::Status DecodeAny(const std::string& bytes, Message& message) {
  try {
    std::istringstream stream(bytes);
    cereal::BinaryInputArchive archive(stream);
    archive(message);
    return absl::OkStatus();
  } catch (const std::bad_alloc&) {
    return absl::UnavailableError("out of memory while reading a message");
  } catch (const std::exception&) {
    return absl::UnavailableError("a message is unreadable; build spmd and its workers together");
  }
}

}  // namespace

std::string Format(const Seat& seat) {
  return absl::StrCat(seat.host, " ", seat.port, " ", seat.token, " ", seat.spans_hosts, " ",
                      seat.rank, " ", seat.local_rank, " ", seat.local_ranks);
}

absl::StatusOr<Seat> ParseSeat(const char* text) {
  Seat seat;
  std::istringstream words(text == nullptr ? "" : text);
  if (words >> seat.host >> seat.port >> seat.token >> seat.spans_hosts >> seat.rank >>
      seat.local_rank >> seat.local_ranks) {
    return seat;
  }
  return absl::UnavailableError(
      "spmd starts this program itself; run spmd validate --backend NAME");
}

std::string Format(const Greeting& greeting, const std::string& token) {
  return absl::StrCat(token, " ", greeting.rank, " ", greeting.pid);
}

std::optional<Greeting> ParseGreeting(const std::string& text, const std::string& token) {
  Greeting greeting;
  std::string given;
  std::istringstream words(text);
  if (words >> given >> greeting.rank >> greeting.pid && given == token) return greeting;
  return std::nullopt;
}

std::string Encode(const Order& order) { return EncodeAny(order); }
std::string Encode(const Report& report) { return EncodeAny(report); }
absl::Status Decode(const std::string& bytes, Order& order) { return DecodeAny(bytes, order); }
absl::Status Decode(const std::string& bytes, Report& report) { return DecodeAny(bytes, report); }

}  // namespace spmd::executor
