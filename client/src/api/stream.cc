// Streams and events.

#include <cmath>

#include "client/src/api/handles.h"

using namespace outboard;          // NOLINT(google-build-using-namespace)
using namespace outboard::client;  // NOLINT(google-build-using-namespace)

namespace {

Mark EndOf(const outboard_stream& stream) {
  return {stream.id, stream.session->transport().Last(stream.id)};
}

absl::Status Query(Session& session, Mark mark, int64_t timeout_ns, bool* done) {
  RETURN_IF_ERROR(CheckGiven(done, "output"));
  ASSIGN_OR_RETURN(*done, session.transport().Query(mark, DeadlineOf(timeout_ns)));
  return absl::OkStatus();
}

absl::Status AwaitTime(Session& session, const outboard_event& event, Time deadline) {
  if (!event.timing) return absl::FailedPreconditionError("the event was not made with timing");
  const Mark record = event.record();
  if (record.number == 0) return absl::FailedPreconditionError("the event has not been recorded");
  return session.transport().Wait(record, deadline);
}

}  // namespace

outboard_stream::~outboard_stream() {
  TryTo([&] { session->streams().Return(id); });
}

outboard_code outboard_stream_create(outboard_session* session, outboard_stream** stream) {
  return RunIn(session, "session", /*timeout_ns=*/0, [&](Session& live) {
    RETURN_IF_ERROR(CheckGiven(stream, "output"));
    ASSIGN_OR_RETURN(const uint32_t id, live.streams().Take());
    *stream = new outboard_stream(session->session, id);
    return absl::OkStatus();
  });
}

void outboard_stream_release(outboard_stream* stream) { Release(stream); }

outboard_code outboard_stream_synchronize(outboard_stream* stream, int64_t timeout_ns) {
  return RunIn(stream, "stream", timeout_ns, [&](Session& session) {
    return session.transport().Wait(EndOf(*stream), DeadlineOf(timeout_ns));
  });
}

outboard_code outboard_stream_query(outboard_stream* stream, int64_t timeout_ns, bool* done) {
  return RunIn(stream, "stream", timeout_ns,
               [&](Session& session) { return Query(session, EndOf(*stream), timeout_ns, done); });
}

outboard_code outboard_stream_clear_error(outboard_stream* stream, int64_t timeout_ns) {
  return RunIn(stream, "stream", timeout_ns, [&](Session& session) {
    v1::Command command;
    command.mutable_clear_error();
    return session.transport().Submit(stream->id, command, DeadlineOf(timeout_ns)).status();
  });
}

outboard_event::~outboard_event() {
  TryTo([&] { session->events().Return(id); });
}

Mark outboard_event::record() const {
  const std::lock_guard lock(mutex);
  return latest;
}

outboard_code outboard_event_create(outboard_session* session,
                                    const outboard_event_options* options, outboard_event** event) {
  return RunIn(session, "session", /*timeout_ns=*/0, [&](Session& live) {
    RETURN_IF_ERROR(CheckGiven(event, "output"));
    ASSIGN_OR_RETURN(const outboard_event_options known, ReadStruct(options));
    ASSIGN_OR_RETURN(const uint32_t id, live.events().Take());
    *event = new outboard_event(session->session, id, known.timing);
    return absl::OkStatus();
  });
}

void outboard_event_release(outboard_event* event) { Release(event); }

outboard_code outboard_stream_record(outboard_stream* stream, outboard_event* event,
                                     int64_t timeout_ns) {
  return RunIn(stream, "stream", timeout_ns, [&](Session& session) {
    RETURN_IF_ERROR(CheckHandleIn(session, event, "event"));
    v1::Command command;
    command.mutable_record_event()->set_event(event->id);
    command.mutable_record_event()->set_timing(event->timing);
    ASSIGN_OR_RETURN(const uint64_t number,
                     session.transport().Submit(stream->id, command, DeadlineOf(timeout_ns)));
    const std::lock_guard lock(event->mutex);
    event->latest = {stream->id, number};
    return absl::OkStatus();
  });
}

outboard_code outboard_stream_wait(outboard_stream* stream, outboard_event* event,
                                   int64_t timeout_ns) {
  return RunIn(stream, "stream", timeout_ns, [&](Session& session) {
    RETURN_IF_ERROR(CheckHandleIn(session, event, "event"));
    // The worker may have a record by the id's last user.
    if (event->record().number == 0) return absl::OkStatus();
    v1::Command command;
    command.mutable_wait_event()->set_event(event->id);
    return session.transport().Submit(stream->id, command, DeadlineOf(timeout_ns)).status();
  });
}

outboard_code outboard_event_synchronize(outboard_event* event, int64_t timeout_ns) {
  return RunIn(event, "event", timeout_ns, [&](Session& session) {
    return session.transport().Wait(event->record(), DeadlineOf(timeout_ns));
  });
}

outboard_code outboard_event_query(outboard_event* event, int64_t timeout_ns, bool* done) {
  return RunIn(event, "event", timeout_ns,
               [&](Session& session) { return Query(session, event->record(), timeout_ns, done); });
}

outboard_code outboard_event_elapsed(outboard_event* start, outboard_event* end, int64_t timeout_ns,
                                     int64_t* elapsed_ns) {
  return RunIn(start, "event", timeout_ns, [&](Session& session) {
    RETURN_IF_ERROR(CheckHandleIn(session, end, "event"));
    RETURN_IF_ERROR(CheckGiven(elapsed_ns, "output"));
    const Time deadline = DeadlineOf(timeout_ns);
    RETURN_IF_ERROR(AwaitTime(session, *start, deadline));
    RETURN_IF_ERROR(AwaitTime(session, *end, deadline));
    v1::GetElapsedTimeRequest request;
    request.set_start_event(start->id);
    request.set_end_event(end->id);
    ASSIGN_OR_RETURN(const auto response, session.remote().Call<v1::GetElapsedTimeResponse>(
                                              "GetElapsedTime", request, deadline));
    *elapsed_ns = std::llround(response.milliseconds() * 1e6);
    return absl::OkStatus();
  });
}
