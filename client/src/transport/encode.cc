#include "client/src/transport/encode.h"

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>
#include <cstring>

namespace outboard::client {
namespace {

using Output = google::protobuf::io::CodedOutputStream;
using v1::Launch;

enum WireType { kVarint = 0, kLength = 2 };

// Room for the tag and the size that come before a launch, and for each number within it.
constexpr size_t kMaxField = 6;

uint8_t* PutField(uint8_t* end, int field, WireType type, uint32_t number) {
  *end = field << 3 | type;
  return Output::WriteVarint32ToArray(number, end + 1);
}

// Writes a repeated number unpacked, which every parser accepts.
inline uint8_t* PutField(uint8_t* end, int field,
                         const google::protobuf::RepeatedField<uint32_t>& numbers) {
  for (const uint32_t number : numbers) end = PutField(end, field, kVarint, number);
  return end;
}

}  // namespace

std::string_view Encode(const v1::Command& command, std::string& buffer) {
  if (!command.has_launch() || command.launch().has_access_policy()) {
    command.SerializeToString(&buffer);
    return buffer;
  }
  const Launch& launch = command.launch();
  const std::string& arguments = launch.arguments();
  const size_t fields = 6 + launch.grid_size() + launch.block_size() + launch.cluster_size();
  if (const size_t most = fields * kMaxField + arguments.size(); buffer.size() < most)
    buffer.resize(most);

  uint8_t* const body = reinterpret_cast<uint8_t*>(buffer.data()) + kMaxField;
  uint8_t* end = PutField(body, Launch::kKernelFieldNumber, kVarint, launch.kernel());
  end = PutField(end, Launch::kGridFieldNumber, launch.grid());
  end = PutField(end, Launch::kBlockFieldNumber, launch.block());
  end = PutField(end, Launch::kClusterFieldNumber, launch.cluster());
  if (launch.shared_bytes() != 0)
    end = PutField(end, Launch::kSharedBytesFieldNumber, kVarint, launch.shared_bytes());
  if (launch.cooperative()) end = PutField(end, Launch::kCooperativeFieldNumber, kVarint, 1);
  if (launch.urgency() != 0)
    end = PutField(end, Launch::kUrgencyFieldNumber, kVarint, launch.urgency());
  end = PutField(end, Launch::kArgumentsFieldNumber, kLength, arguments.size());
  end += arguments.copy(reinterpret_cast<char*>(end), arguments.size());

  const uint32_t size = end - body;
  uint8_t* const start = body - 1 - Output::VarintSize32(size);
  PutField(start, v1::Command::kLaunchFieldNumber, kLength, size);
  return {reinterpret_cast<char*>(start), reinterpret_cast<char*>(end)};
}

}  // namespace outboard::client
