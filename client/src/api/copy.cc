// Writes, reads, copies and fills.

#include <array>

#include "client/src/api/handles.h"
#include "client/src/base/chunks.h"
#include "client/src/base/deadline.h"
#include "outboard/globals.h"
#include "proto/rules/ranges.h"

using namespace outboard;          // NOLINT(google-build-using-namespace)
using namespace outboard::client;  // NOLINT(google-build-using-namespace)

namespace {

// Checks a transfer between the session's memory and `ordinary`, and has `move` do each chunk.
template <typename Move>
outboard_code Transfer(outboard_stream* stream, outboard_address address, Session::Use use,
                       const void* ordinary, uint64_t size, int64_t timeout_ns, Move move) {
  const Time deadline = DeadlineOf(timeout_ns);
  return RunOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    if (size == 0) return absl::OkStatus();
    RETURN_IF_ERROR(CheckGiven(ordinary, "pointer"));
    v1::Place start;
    RETURN_IF_ERROR(session.Locate(address, size, use, start));
    if (use == Session::Use::kRead) RETURN_IF_ERROR(session.modules().BeforeRead(start.global()));
    return ForEachChunk(size, [&](uint64_t offset, uint64_t length) {
      return move(transport, rules::PlaceAfter(start, offset), offset, length, deadline);
    });
  });
}

// Tells a recovery of a write to a global. A recorder keeps the write, and each replay tells of it.
absl::Status NoteWrite(const outboard_stream& stream, Transport& transport,
                       const GlobalWrite& write) {
  if (stream.recorder == nullptr)
    return stream.session->modules().NoteWrite(transport, stream.id, write);
  if (write.global != 0) stream.recorder->Add(write);
  return absl::OkStatus();
}

absl::Status SubmitCopy(const outboard_stream& stream, Transport& transport, v1::Command& command,
                        outboard_address to, outboard_address from, int64_t timeout_ns) {
  Session& session = *stream.session;
  v1::Copy& copy = *command.mutable_copy();
  ASSIGN_OR_RETURN(const rules::Extents extents, rules::ExtentsOf(copy));
  if (extents.to == 0) return absl::OkStatus();
  RETURN_IF_ERROR(session.Locate(to, extents.to, Session::Use::kWrite, *copy.mutable_to()));
  RETURN_IF_ERROR(session.Locate(from, extents.from, Session::Use::kRead, *copy.mutable_from()));
  RETURN_IF_ERROR(rules::CheckNoOverlap(copy, to, from));
  if (stream.recorder == nullptr)
    RETURN_IF_ERROR(session.modules().BeforeRead(copy.from().global()));
  RETURN_IF_ERROR(
      SubmitOrRecord(stream, transport, command, std::array{to, from}, DeadlineOf(timeout_ns)));
  return NoteWrite(stream, transport, {copy.to().global()});
}

}  // namespace

outboard_code outboard_stream_write(outboard_stream* stream, outboard_address to, const void* from,
                                    uint64_t size, int64_t timeout_ns) {
  return Transfer(
      stream, to, Session::Use::kWrite, from, size, timeout_ns,
      [&](Transport& transport, const v1::Place& place, uint64_t offset, uint64_t length,
          Time deadline) {
        const std::string_view chunk(static_cast<const char*>(from) + offset, length);
        RETURN_IF_ERROR(transport.Write(stream->id, place, chunk, deadline));
        return NoteWrite(*stream, transport, {place.global(), {place.address(), length}, chunk});
      });
}

outboard_code outboard_stream_read(outboard_stream* stream, void* to, outboard_address from,
                                   uint64_t size, int64_t timeout_ns) {
  return Transfer(stream, from, Session::Use::kRead, to, size, timeout_ns,
                  [&](Transport& transport, const v1::Place& place, uint64_t offset,
                      uint64_t length, Time deadline) {
                    const std::span chunk(static_cast<char*>(to) + offset, length);
                    return transport.Read(stream->id, chunk, place, deadline);
                  });
}

outboard_code outboard_stream_copy(outboard_stream* stream, outboard_address to,
                                   outboard_address from, uint64_t size, int64_t timeout_ns) {
  return RunOrRecordOn(stream, timeout_ns, [&](Session&, Transport& transport) {
    v1::Command command;
    command.mutable_copy()->set_size(size);
    return SubmitCopy(*stream, transport, command, to, from, timeout_ns);
  });
}

outboard_code outboard_stream_copy_pitched(outboard_stream* stream,
                                           const outboard_pitched_copy* copy, int64_t timeout_ns) {
  return RunOrRecordOn(stream, timeout_ns, [&](Session&, Transport& transport) {
    RETURN_IF_ERROR(CheckGiven(copy, "copy"));
    ASSIGN_OR_RETURN(const outboard_pitched_copy known, ReadStruct(copy));
    v1::Command command;
    command.mutable_copy()->set_size(known.row_bytes);
    v1::Copy::Pitched& shape = *command.mutable_copy()->mutable_pitched();
    shape.set_rows(known.rows);
    shape.set_slices(known.slices);
    shape.set_to_pitch(known.to_pitch);
    shape.set_from_pitch(known.from_pitch);
    shape.set_to_slice_rows(known.to_slice_rows);
    shape.set_from_slice_rows(known.from_slice_rows);
    return SubmitCopy(*stream, transport, command, known.to, known.from, timeout_ns);
  });
}

outboard_code outboard_stream_fill(outboard_stream* stream, outboard_address to, uint64_t size,
                                   const void* pattern, size_t pattern_size, int64_t timeout_ns) {
  return RunOrRecordOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckGiven(pattern, "pattern"));
    RETURN_IF_ERROR(rules::CheckFill(to, size, pattern_size));
    if (size == 0) return absl::OkStatus();
    v1::Command command;
    v1::Fill& fill = *command.mutable_fill();
    RETURN_IF_ERROR(session.Locate(to, size, Session::Use::kWrite, *fill.mutable_to()));
    fill.set_size(size);
    fill.set_pattern(pattern, pattern_size);
    RETURN_IF_ERROR(
        SubmitOrRecord(*stream, transport, command, std::array{to}, DeadlineOf(timeout_ns)));
    return NoteWrite(*stream, transport,
                     {fill.to().global(), {fill.to().address(), size}, fill.pattern()});
  });
}

outboard_code outboard_stream_keep(outboard_stream* stream, outboard_address to, uint64_t row_bytes,
                                   uint64_t rows, uint64_t pitch, const void* contents,
                                   uint64_t size, int64_t timeout_ns) {
  return RunOrRecordOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckGiven(contents, "contents"));
    if (size == 0) return absl::InvalidArgumentError("the contents must have at least one byte");
    v1::Copy shape;
    shape.set_size(row_bytes);
    v1::Copy::Pitched& pitched = *shape.mutable_pitched();
    pitched.set_rows(rows);
    pitched.set_slices(1);
    pitched.set_to_pitch(pitch);
    pitched.set_from_pitch(pitch);
    ASSIGN_OR_RETURN(const rules::Extents extents, rules::ExtentsOf(shape));
    if (extents.to == 0) return absl::OkStatus();
    v1::Place place;
    RETURN_IF_ERROR(session.Locate(to, extents.to, Session::Use::kWrite, place));
    const Rows part{place.address(), row_bytes, rows, pitch};
    return NoteWrite(*stream, transport,
                     {place.global(), part, {static_cast<const char*>(contents), size}});
  });
}
