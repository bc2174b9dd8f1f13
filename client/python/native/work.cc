// Buffers, streams, events and sequences.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "client/python/native/bindings.h"
#include "outboard/globals.h"

namespace outboard::python {
namespace {

constexpr uint64_t kLargestSliced = 4 << 20;

using Position = std::pair<uint32_t, uint64_t>;

// A transfer that is cut short starts again, so a long one goes in pieces.
constexpr size_t kPiece = size_t{256} << 20;

std::unique_ptr<Buffer> Allocate(const Session& session, uint64_t size, bool host, bool publishable,
                                 const Stream* stream) {
  const auto first_user = stream != nullptr ? stream->Hold() : nullptr;
  const outboard_buffer_options options{sizeof options,
                                        host ? OUTBOARD_MEMORY_HOST : OUTBOARD_MEMORY_DEVICE,
                                        first_user.get(), publishable};
  const auto held = session.Hold();
  outboard_buffer* buffer = nullptr;
  const Call allocate = [&](int64_t timeout) {
    return outboard_buffer_allocate(held.get(), size, &options, timeout, &buffer);
  };
  // On a full device, it waits for the work that still uses released memory. A large one must not
  // be cut short, as what the server has begun would stand in the way of the next try.
  host || size > kLargestSliced ? Block(&session, allocate)
                                : Transfer(session, OUTBOARD_FOREVER, allocate, NothingEarlier);
  return std::make_unique<Buffer>(buffer, session.family());
}

nb::tuple Attach(const Session& session, const nb::bytes& name, uint32_t owner, bool writable) {
  const outboard_attach_options options{sizeof options, owner != OUTBOARD_THIS_USER, owner,
                                        writable};
  outboard_buffer* buffer = nullptr;
  const outboard_published_info* info = nullptr;
  Block(&session, [&, held = session.Hold(), text = name.c_str()](int64_t timeout) {
    return outboard_buffer_attach(held.get(), text, &options, timeout, &buffer, &info);
  });
  return nb::make_tuple(std::make_unique<Buffer>(buffer, session.family()), Consume(info));
}

void Publish(const Buffer& buffer, const nb::bytes& name, const nb::bytes& metadata,
             const std::vector<std::pair<uint32_t, bool>>& rights, bool replace) {
  std::vector<outboard_grant> grants;
  grants.reserve(rights.size());
  for (const auto& [user, write] : rights) grants.push_back({user, write});
  const outboard_publish_options options{sizeof options, metadata.data(), metadata.size(),
                                         grants.data(),  grants.size(),   replace};
  Tell(buffer, outboard_buffer_publish, name.c_str(), &options);
}

std::unique_ptr<Stream> CreateStream(const Session& session, bool recorder) {
  outboard_stream* stream = nullptr;
  Check(
      (recorder ? outboard_stream_create_recorder : outboard_stream_create)(session.get(), &stream),
      session);
  return std::make_unique<Stream>(stream, session.family());
}

std::unique_ptr<Event> CreateEvent(const Session& session, bool timing) {
  const outboard_event_options options{sizeof options, timing};
  outboard_event* event = nullptr;
  Check(outboard_event_create(session.get(), &options, &event), session);
  return std::make_unique<Event>(event, session.family());
}

template <bool kRead>
void Move(const Stream& stream, outboard_address address, nb::handle host, int64_t timeout_ns) {
  const View view(host, kRead ? PyBUF_WRITABLE : PyBUF_SIMPLE);
  const auto held = stream.Hold();
  const Countdown countdown(timeout_ns);
  size_t done = 0;
  do {
    const size_t size = std::min(view.size() - done, kPiece);
    char* const bytes = view.data() + done;
    Transfer(
        stream, countdown.left(),
        [&](int64_t slice) {
          return kRead ? outboard_stream_read(held.get(), bytes, address + done, size, slice)
                       : outboard_stream_write(held.get(), address + done, bytes, size, slice);
        },
        [&](int64_t slice) { return outboard_stream_synchronize(held.get(), slice); });
    done += size;
  } while (done < view.size());
}

template <typename Function, typename... Arguments>
void Submit(const Stream& stream, Function function, Arguments... arguments) {
  Queue(stream, [&, held = stream.Hold()](int64_t timeout) {
    return function(held.get(), arguments..., timeout);
  });
}

// A method that queues `kFunction(stream, other)`.
template <typename Other, auto kFunction>
void SubmitWith(const Stream& stream, const Other& other) {
  Submit(stream, kFunction, other.Hold().get());
}

// Each side is an address, a pitch and the rows of a slice.
void CopyPitched(const Stream& stream, std::array<uint64_t, 3> to, std::array<uint64_t, 3> from,
                 std::array<uint64_t, 3> extent) {
  const outboard_pitched_copy copy{sizeof copy, to[0], from[0], extent[0], extent[1],
                                   extent[2],   to[1], from[1], to[2],     from[2]};
  Submit(stream, outboard_stream_copy_pitched, &copy);
}

void KeepInGlobal(const Stream& stream, outboard_address to, uint64_t row_bytes, uint64_t rows,
                  uint64_t pitch, nb::handle contents) {
  const View view(contents);
  Block(&stream, [&, held = stream.Hold()](int64_t timeout_ns) {
    return outboard_stream_keep(held.get(), to, row_bytes, rows, pitch, view.data(), view.size(),
                                timeout_ns);
  });
}

Position ToPair(outboard_position position) { return {position.epoch, position.number}; }

void BindStream(nb::module_& module) {
  nb::class_<Stream, AnyHandle>(module, "Stream")
      .def(nb::new_(&CreateStream))
      .def("set_priority",
           [](const Stream& on, int32_t priority) {
             Check(outboard_stream_set_priority(on.get(), priority), on);
           })
      .def("write", Move<false>)
      .def("read", Move<true>)
      .def("copy", [](const Stream& on, outboard_address to, outboard_address from,
                      uint64_t size) { Submit(on, outboard_stream_copy, to, from, size); })
      .def("copy_pitched", CopyPitched)
      .def("fill",
           [](const Stream& on, outboard_address to, uint64_t size, const nb::bytes& pattern) {
             Submit(on, outboard_stream_fill, to, size, pattern.data(), pattern.size());
           })
      .def("keep_rows", KeepInGlobal)
      .def("record", SubmitWith<Event, outboard_stream_record>)
      .def("wait", SubmitWith<Event, outboard_stream_wait>)
      .def("replay", SubmitWith<Sequence, outboard_stream_replay>)
      .def("synchronize", WaitWith<Stream, outboard_stream_synchronize>)
      .def("query", [](const Stream& on) { return Ask<bool>(on, outboard_stream_query); })
      .def("clear_error", [](const Stream& on) { Tell(on, outboard_stream_clear_error); })
      .def("position", [](const Stream& on) { return ToPair(outboard_stream_position(on.get())); })
      .def("done_before_loss",
           [](const Stream& on, Position at) {
             return outboard_stream_done_before_loss(on.get(), {at.first, at.second});
           })
      .def("pause",
           [](const Stream& on) {
             return ToPair(Ask<outboard_position>(on, outboard_stream_pause));
           })
      .def("resume",
           [](const Stream& on, Position at) {
             Tell(on, outboard_stream_resume, outboard_position{at.first, at.second});
           })
      .def("sequence", [](const Stream& on) {
        return std::make_unique<Sequence>(Ask<outboard_sequence*>(on, outboard_sequence_create),
                                          on.family());
      });
}

}  // namespace

void BindWork(nb::module_& module) {
  BindStream(module);
  module.attr("LARGEST_SLICED") = kLargestSliced;
  module.def("allocate", Allocate, nb::arg("session"), nb::arg("size"), nb::arg("host"),
             nb::arg("publishable"), nb::arg("stream").none());
  module.def("attach", Attach);
  nb::class_<Buffer, AnyHandle>(module, "Buffer")
      .def("address", [](const Buffer& on) { return outboard_buffer_address(on.get()); })
      .def("publish", Publish);
  const nb::class_<Sequence, AnyHandle> sequence(module, "Sequence");
  nb::class_<Event, AnyHandle>(module, "Event")
      .def(nb::new_(&CreateEvent))
      .def("synchronize", WaitWith<Event, outboard_event_synchronize>)
      .def("query", [](const Event& on) { return Ask<bool>(on, outboard_event_query); })
      .def("elapsed_ns", [](const Event& start, const Event& end) {
        return Ask<int64_t>(start, outboard_event_elapsed, end.Hold().get());
      });
}

}  // namespace outboard::python
