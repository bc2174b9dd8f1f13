#include "server/supervisor/hand_over.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/base/host.h"
#include "proto/ipc/message_socket.h"
#include "proto/ipc/shared_memory.h"
#include "proto/rules/error.h"
#include "server/supervisor/log.h"
#include "server/supervisor/side_service.h"
#include "server/supervisor/systemd.h"

namespace outboard::supervisor {
namespace {

constexpr size_t kLargestRecord = 1 * kMiB;
constexpr Duration kPatience = std::chrono::seconds(10);

// They are short, as all reach the next run in one variable of at most 128 KiB.
std::string NameOf(const wire::HandOverRecord& record) {
  return absl::StrCat("r", record.serial());
}

std::string NameOfMemory(const wire::HandOverRecord& record) {
  return absl::StrCat("m", record.memory());
}

absl::StatusOr<wire::HandOverRecord> ReadRecord(int file, std::string& room) {
  const ssize_t size = pread(file, room.data(), room.size(), 0);
  wire::HandOverRecord record;
  if (size < 0 || !record.ParseFromArray(room.data(), static_cast<int>(size)))
    return absl::DataLossError("it is damaged");
  if (record.version() == kHandOverVersion) return record;
  return absl::FailedPreconditionError(absl::StrFormat(
      "it has version %d, and this server reads %d", record.version(), kHandOverVersion));
}

}  // namespace

absl::Status StoreBuffer(const wire::HandOverRecord& record, int memory) {
  if (!systemd::IsThere()) return absl::OkStatus();
  const std::string bytes = record.SerializeAsString();
  ASSIGN_OR_RETURN(const ipc::UniqueFd file,
                   ipc::CreateSharedMemory("outboard-record", bytes.size()));
  if (pwrite(file.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    return SystemError(errno, "cannot write the buffer's record");
  if (memory >= 0) systemd::Store(NameOfMemory(record), memory);
  systemd::Store(NameOf(record), file.get());
  return absl::OkStatus();
}

void DiscardBuffer(const wire::HandOverRecord& record, bool with_memory) {
  systemd::Discard(NameOf(record));
  if (with_memory) systemd::Discard(NameOfMemory(record));
}

Stored ReadStore(std::map<std::string, ipc::UniqueFd> descriptors) {
  Stored stored;
  std::vector<wire::HandOverRecord> records;
  bool understood_all = true;
  std::string room(descriptors.empty() ? 0 : kLargestRecord, '\0');
  for (const auto& [name, descriptor] : descriptors) {
    if (uint64_t serial = 0; absl::SimpleAtoi(name.substr(name.empty() ? 0 : 1), &serial))
      stored.last_serial = std::max(stored.last_serial, serial);
    if (!name.starts_with("r")) continue;
    if (auto record = ReadRecord(descriptor.get(), room); record.ok()) {
      records.push_back(*std::move(record));
    } else {
      understood_all = false;
      LogWarning(absl::StrCat("the record ", name,
                              " stays in systemd's store: ", record.status().message()));
    }
  }

  std::ranges::sort(records, std::greater(), &wire::HandOverRecord::serial);
  std::set<std::tuple<uint32_t, std::string, std::string>> names;
  for (const wire::HandOverRecord& record : records) {
    const bool is_latest = names.emplace(record.owner(), record.tenant(), record.name()).second;
    if (is_latest && descriptors.contains(NameOfMemory(record))) {
      stored.buffers.push_back(
          {record, std::move(descriptors.extract(NameOfMemory(record)).mapped())});
      continue;
    }
    if (is_latest) LogWarning("systemd has not kept the memory of buffer " + Quote(record.name()));
    DiscardBuffer(record, /*with_memory=*/false);
  }
  for (const auto& [name, descriptor] : descriptors) {
    if (understood_all && name.starts_with("m")) systemd::Discard(name);
  }
  return stored;
}

absl::StatusOr<std::vector<Heirloom>> AskForBuffers(int connection, int stop) {
  ASSIGN_OR_RETURN(const Peer running, PeerOf(connection, ""));
  if (!running.user.is_administrator())
    return absl::PermissionDeniedError("it runs as " + running.user.name() + "; so must this one");
  wire::SideRequest request;
  request.mutable_take_over()->set_version(kHandOverVersion);
  RETURN_IF_ERROR(ipc::SendMessage(connection, request, {}, In(kPatience)));

  std::vector<Heirloom> buffers;
  for (ipc::MessageReader reader(connection, kLargestRecord);;) {
    // The first comes when the other has drained, for as long as its operator allows.
    pollfd entries[] = {{connection, POLLIN, 0}, {stop, POLLIN, 0}};
    ipc::Poll(entries, kNever);
    if (entries[1].revents != 0) return absl::CancelledError("a signal has ended the wait");
    wire::SideReply reply;
    std::vector<ipc::UniqueFd> memory;
    RETURN_IF_ERROR(reader.Receive(reply, &memory, In(kPatience)));
    RETURN_IF_ERROR(rules::GetError(reply));
    if (!reply.has_record()) return buffers;
    if (memory.size() != 1) return SystemError(EMFILE, "cannot hold all buffers");
    buffers.push_back({reply.record(), std::move(memory[0])});
  }
}

absl::Status ConfirmTakeOver(int connection) {
  wire::SideRequest request;
  request.mutable_took_over();
  return ipc::SendMessage(connection, request, {}, In(kPatience));
}

absl::Status SendBuffer(int connection, const wire::HandOverRecord& record, int memory) {
  wire::SideReply reply;
  *reply.mutable_record() = record;
  return ipc::SendMessage(connection, reply, std::array{memory}, In(kPatience));
}

absl::Status AwaitConfirmation(int connection) {
  RETURN_IF_ERROR(ipc::SendMessage(connection, wire::SideReply(), {}, In(kPatience)));
  wire::SideRequest request;
  RETURN_IF_ERROR(ipc::MessageReader(connection, kKiB).Receive(request, nullptr, In(kPatience)));
  return request.has_took_over() ? absl::OkStatus() : absl::InternalError("it did not confirm");
}

}  // namespace outboard::supervisor
