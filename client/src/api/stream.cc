// Streams and events.

#include <algorithm>
#include <cmath>

#include "client/src/api/handles.h"

using namespace outboard;          // NOLINT(google-build-using-namespace)
using namespace outboard::client;  // NOLINT(google-build-using-namespace)

namespace {

Mark EndOf(const outboard_stream& stream, const Transport& transport) {
  return {stream.id, transport.Last(stream.id)};
}

absl::Status Query(Transport& transport, Mark mark, Time deadline, bool* done) {
  RETURN_IF_ERROR(CheckGiven(done, "output"));
  ASSIGN_OR_RETURN(*done, transport.Query(mark, deadline));
  return absl::OkStatus();
}

absl::Status AwaitTime(Transport& transport, const outboard_event& event, Time deadline) {
  if (!event.timing) return absl::FailedPreconditionError("the event was not made with timing");
  ASSIGN_OR_RETURN(const Mark record, event.record(transport));
  if (record.number == 0) return absl::FailedPreconditionError("the event has not been recorded");
  return transport.Wait(record, deadline);
}

absl::Status Resume(const outboard_stream& stream, Transport& transport, uint64_t through,
                    Time deadline) {
  ASSIGN_OR_RETURN(const uint32_t control, stream.session->streams().Control(transport));
  v1::Command command;
  command.mutable_resume()->set_stream(stream.id);
  command.mutable_resume()->set_through(through);
  if (LaunchChecker* const checker = stream.session->checker())
    checker->NoteResume(transport, {stream.id, through});
  return transport.Submit(control, command, deadline).status();
}

}  // namespace

outboard_stream::~outboard_stream() {
  if (recorder != nullptr) return;
  BestEffort([&] {
    const std::shared_ptr<Transport> transport = session->transport();
    if (ends_well) return session->streams().ReturnWithoutError(*transport, id);
    if (paused_epoch == transport->epoch()) {
      // A pause that timed out may have arrived, so resume through the number after the last. If it
      // has not arrived, Return() uses that number up, unless the stream has had no command. An id
      // is not reused if its next user could find it paused, or have a pause resumed in advance.
      const uint64_t last = transport->Last(id);
      const absl::Status resumed = Resume(*this, *transport, last + 1, In(kGraceTime));
      if (!absl::IsAborted(resumed) && (!resumed.ok() || last == 0)) return;
    }
    session->streams().Return(*transport, id);
  });
}

outboard_code outboard_stream_create(outboard_session* session, outboard_stream** stream) {
  return RunIn(session, "session", /*timeout_ns=*/0, [&](Session& live, Transport& transport) {
    RETURN_IF_ERROR(CheckGiven(stream, "output"));
    ASSIGN_OR_RETURN(const uint32_t id, live.streams().Take(transport));
    live.dropped_work().Forget(id);
    *stream = new outboard_stream(session->session, id);
    return absl::OkStatus();
  });
}

outboard_code outboard_stream_set_priority(outboard_stream* stream, int32_t priority) {
  return RunOn(stream, /*timeout_ns=*/0, [&](Session&, Transport&) {
    stream->urgency = -std::clamp<int32_t>(priority, OUTBOARD_MOST_URGENT, 0);
    return absl::OkStatus();
  });
}

void outboard_stream_release(outboard_stream* stream) { Release(stream); }

outboard_code outboard_stream_synchronize(outboard_stream* stream, int64_t timeout_ns) {
  return RunOn(stream, timeout_ns, [&](Session&, Transport& transport) {
    return transport.Wait(EndOf(*stream, transport), DeadlineOf(timeout_ns));
  });
}

outboard_code outboard_stream_query(outboard_stream* stream, int64_t timeout_ns, bool* done) {
  return RunOn(stream, timeout_ns, [&](Session&, Transport& transport) {
    return Query(transport, EndOf(*stream, transport), DeadlineOf(timeout_ns), done);
  });
}

outboard_code outboard_stream_clear_error(outboard_stream* stream, int64_t timeout_ns) {
  return RunOn(stream, timeout_ns, [&](Session&, Transport& transport) {
    v1::Command command;
    command.mutable_clear_error();
    return transport.Submit(stream->id, command, DeadlineOf(timeout_ns)).status();
  });
}

outboard_code outboard_stream_pause(outboard_stream* stream, int64_t timeout_ns,
                                    outboard_position* pause) {
  return RunOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckGiven(pause, "output"));
    RETURN_IF_ERROR(session.streams().Control(transport).status());
    const uint32_t epoch = transport.epoch();
    for (uint32_t known = 0;
         known < epoch && !stream->paused_epoch.compare_exchange_weak(known, epoch);) {
    }
    v1::Command command;
    command.mutable_pause();
    ASSIGN_OR_RETURN(const uint64_t number,
                     transport.Submit(stream->id, command, DeadlineOf(timeout_ns)));
    *pause = {epoch, number};
    if (LaunchChecker* const checker = session.checker())
      checker->NotePause(transport, {stream->id, number});
    return absl::OkStatus();
  });
}

// Unlike the stream's other calls, this succeeds for a thread that has not been told of a loss.
outboard_code outboard_stream_resume(outboard_stream* stream, outboard_position through,
                                     int64_t timeout_ns) {
  return RunIn(stream, "stream", timeout_ns, [&](Session&, Transport& transport) {
    RETURN_IF_ERROR(CheckRuns(*stream));
    if (through.epoch < transport.epoch()) return absl::OkStatus();
    if (through.epoch > transport.epoch() || through.number > transport.Last(stream->id)) {
      return absl::InvalidArgumentError("the stream has not come to that position");
    }
    return Resume(*stream, transport, through.number, DeadlineOf(timeout_ns));
  });
}

outboard_event::~outboard_event() {
  BestEffort([&] { session->events().Return(id); });
}

absl::StatusOr<Mark> outboard_event::record(const Transport& transport) const {
  const MutexLock lock(mutex);
  if (latest_epoch == 0 || latest_epoch == transport.epoch()) return latest;
  // Of two epochs, the earlier is known to be lost.
  return session->stub().CheckNotLost(std::min(latest_epoch, transport.epoch()));
}

outboard_code outboard_event_create(outboard_session* session,
                                    const outboard_event_options* options, outboard_event** event) {
  return RunIn(session, "session", /*timeout_ns=*/0, [&](Session& live, Transport&) {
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
  return RunOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckHandleIn(session, event, "event"));
    v1::Command command;
    command.mutable_record_event()->set_event(event->id);
    command.mutable_record_event()->set_timing(event->timing);
    ASSIGN_OR_RETURN(const uint64_t number,
                     transport.Submit(stream->id, command, DeadlineOf(timeout_ns)));
    const MutexLock lock(event->mutex);
    if (transport.epoch() >= event->latest_epoch) {
      event->latest = {stream->id, number};
      event->latest_epoch = transport.epoch();
    }
    return absl::OkStatus();
  });
}

outboard_code outboard_stream_wait(outboard_stream* stream, outboard_event* event,
                                   int64_t timeout_ns) {
  return RunOn(stream, timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckHandleIn(session, event, "event"));
    ASSIGN_OR_RETURN(const Mark record, event->record(transport));
    // The worker may have a record by the id's last user.
    if (record.number == 0) return absl::OkStatus();
    v1::Command command;
    command.mutable_wait_event()->set_event(event->id);
    return transport.Submit(stream->id, command, DeadlineOf(timeout_ns)).status();
  });
}

outboard_code outboard_event_synchronize(outboard_event* event, int64_t timeout_ns) {
  return RunIn(event, "event", timeout_ns, [&](Session&, Transport& transport) {
    ASSIGN_OR_RETURN(const Mark record, event->record(transport));
    return transport.Wait(record, DeadlineOf(timeout_ns));
  });
}

outboard_code outboard_event_query(outboard_event* event, int64_t timeout_ns, bool* done) {
  return RunIn(event, "event", timeout_ns, [&](Session&, Transport& transport) {
    ASSIGN_OR_RETURN(const Mark record, event->record(transport));
    return Query(transport, record, DeadlineOf(timeout_ns), done);
  });
}

outboard_code outboard_event_elapsed(outboard_event* start, outboard_event* end, int64_t timeout_ns,
                                     int64_t* elapsed_ns) {
  return RunIn(start, "event", timeout_ns, [&](Session& session, Transport& transport) {
    RETURN_IF_ERROR(CheckHandleIn(session, end, "event"));
    RETURN_IF_ERROR(CheckGiven(elapsed_ns, "output"));
    const Time deadline = DeadlineOf(timeout_ns);
    RETURN_IF_ERROR(AwaitTime(transport, *start, deadline));
    RETURN_IF_ERROR(AwaitTime(transport, *end, deadline));
    v1::GetElapsedTimeRequest request;
    request.set_epoch(transport.epoch());
    request.set_start_event(start->id);
    request.set_end_event(end->id);
    ASSIGN_OR_RETURN(const auto response, session.stub().Call(request, deadline));
    *elapsed_ns = std::llround(response.milliseconds() * 1e6);
    return absl::OkStatus();
  });
}
