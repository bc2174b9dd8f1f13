#include "tests/conformance/c_client.h"

#include <cuda.h> /* Only to show that it compiles beside the C API. */
#include <stdio.h>
#include <string.h>

static const int64_t kTimeout = INT64_C(30000000000);

static const char* Failure(int line, const char* check) {
  static char text[2048];
  snprintf(text, sizeof text, "%s:%d: %s (last error: %s)", __FILE__, line, check,
           outboard_last_error());
  return text;
}

#define CHECK(condition) \
  if (!(condition)) return Failure(__LINE__, #condition)
#define SUCCEEDS(call) CHECK((call) == OUTBOARD_OK)
#define REFUSED(call) CHECK((call) == OUTBOARD_INVALID_ARGUMENT && *outboard_last_error() != '\0')

const char* RunVectorAddInC(const char* socket, outboard_transport transport,
                            const char* module_path) {
  outboard_server* server;
  outboard_session* session;
  outboard_module* module;
  outboard_kernel* add;
  outboard_stream* stream;
  outboard_buffer* buffer;
  const outboard_session_options options = {.struct_size = sizeof options, .transport = transport};
  SUCCEEDS(outboard_server_connect(socket, kTimeout, &server));
  SUCCEEDS(outboard_session_open(server, &options, kTimeout, &session));
  CHECK(outboard_session_transport(session) == transport);
  SUCCEEDS(outboard_module_load_file(session, module_path, NULL, kTimeout, &module));
  SUCCEEDS(outboard_module_get_kernel(module, "add", kTimeout, &add));
  SUCCEEDS(outboard_stream_create(session, &stream));
  uint32_t values[6] = {1, 2, 3, 10, 20, 30};
  SUCCEEDS(outboard_buffer_allocate(session, sizeof values, NULL, kTimeout, &buffer));
  /* Parents first: any order is allowed. */
  outboard_server_release(server);
  outboard_session_release(session);
  outboard_module_release(module);

  const uint32_t count = 3;
  const outboard_address x = outboard_buffer_address(buffer), y = x + count * sizeof *values;
  const outboard_argument arguments[] = {
      {&x, sizeof x, true}, {&y, sizeof y, true}, {&count, sizeof count, false}};
  const outboard_launch_options launch = {
      .struct_size = sizeof launch, .grid = {1, 1, 1}, .block = {32, 1, 1}};
  SUCCEEDS(outboard_stream_write(stream, x, values, sizeof values, kTimeout));
  SUCCEEDS(outboard_stream_launch(stream, add, &launch, arguments, 3, kTimeout));
  SUCCEEDS(outboard_stream_read(stream, values, y, count * sizeof *values, kTimeout));
  CHECK(values[0] == 11 && values[1] == 22 && values[2] == 33);
  outboard_stream_release(stream);
  outboard_kernel_release(add);
  outboard_buffer_release(buffer);
  return NULL;
}

const char* RecoverInC(outboard_server* server, outboard_transport transport,
                       const char* module_path) {
  outboard_session* session;
  outboard_module* module;
  outboard_stream* stream;
  outboard_buffer* buffer;
  outboard_address factor;
  uint64_t size;
  const outboard_session_options options = {
      .struct_size = sizeof options, .transport = transport, .kernel_time_limit_ns = kTimeout};
  const outboard_module_options named = {.struct_size = sizeof named, .name = "symbols"};
  SUCCEEDS(outboard_session_open(server, &options, kTimeout, &session));
  SUCCEEDS(outboard_module_load_file(session, module_path, &named, kTimeout, &module));
  SUCCEEDS(outboard_module_get_global(module, "factor", kTimeout, &factor, &size));
  SUCCEEDS(outboard_stream_create(session, &stream));
  uint32_t values[2] = {41, 42};
  SUCCEEDS(outboard_buffer_allocate(session, sizeof *values, NULL, kTimeout, &buffer));
  const outboard_address address = outboard_buffer_address(buffer);
  SUCCEEDS(outboard_stream_write(stream, address, &values[0], sizeof *values, kTimeout));
  SUCCEEDS(outboard_stream_write(stream, factor, &values[1], size, kTimeout));
  SUCCEEDS(outboard_stream_synchronize(stream, kTimeout));
  const outboard_position position = outboard_stream_position(stream);

  SUCCEEDS(outboard_session_cancel(session, kTimeout));
  CHECK(outboard_stream_read(stream, values, address, size, kTimeout) == OUTBOARD_ABORTED);
  outboard_loss loss = {.struct_size = sizeof loss};
  outboard_session_loss(session, &loss);
  CHECK(loss.cause == OUTBOARD_LOSS_CANCELLED && loss.epoch == 1 && !loss.recovered);
  CHECK(position.epoch == 1 && outboard_stream_done_before_loss(stream, position));
  const outboard_output* output;
  SUCCEEDS(outboard_session_read_output(session, kTimeout, &output));
  CHECK(output->size == 0 && output->missed == 0 && *output->text == '\0');
  outboard_info_release(output);

  const outboard_recovery* recovery;
  SUCCEEDS(outboard_session_recover(session, kTimeout, NULL));
  SUCCEEDS(outboard_session_recover(session, kTimeout, &recovery));
  CHECK(recovery->epoch == 2 && recovery->dropped_modules[0] == NULL);
  CHECK(recovery->reset_modules[0] != NULL && recovery->reset_modules[1] == NULL);
  CHECK(strcmp(recovery->reset_modules[0]->name, "symbols") == 0);
  CHECK(recovery->reset_modules[0]->id == outboard_module_id(module));
  outboard_info_release(recovery);
  const outboard_session_info* info;
  SUCCEEDS(outboard_session_describe(session, kTimeout, &info));
  CHECK(info->epoch == 2 && info->kernel_time_limit_ns == kTimeout);
  outboard_info_release(info);

  outboard_address resolved;
  SUCCEEDS(outboard_session_resolve(session, address, &resolved));
  CHECK(resolved == address);
  REFUSED(outboard_session_resolve(session, address, NULL));
  REFUSED(outboard_session_resolve(session, 256, &resolved));
  SUCCEEDS(outboard_stream_read(stream, &values[0], factor, size, kTimeout));
  SUCCEEDS(outboard_stream_read(stream, &values[1], address, sizeof *values, kTimeout));
  CHECK(values[0] == 42 && values[1] == 41);
  outboard_buffer_release(buffer);
  outboard_stream_release(stream);
  outboard_module_release(module);
  outboard_session_release(session);
  return NULL;
}

const char* PassNullHandlesInC(void) {
  /* A call that fails leaves its outputs alone. */
  struct {
    const outboard_server_info* server_info;
    const outboard_device_info* const* devices;
    const outboard_session_info* const* sessions;
    const outboard_session_info* session_info;
    const outboard_output* output;
    const outboard_recovery* recovery;
    const char* const* symbols;
    outboard_session* session;
    outboard_stream* stream;
    outboard_buffer* buffer;
    outboard_module* module;
    outboard_kernel* kernel;
    outboard_event* event;
    uint64_t address, size;
    int64_t elapsed;
    int descriptor;
    bool done;
  } out;
  unsigned char before[sizeof out];
  memset(&out, 1, sizeof out);
  memcpy(before, &out, sizeof out);
  const outboard_pitched_copy copy = {.struct_size = sizeof copy};
  const outboard_launch_options launch = {.struct_size = sizeof launch};

  REFUSED(outboard_server_describe(NULL, kTimeout, &out.server_info));
  REFUSED(outboard_server_list_devices(NULL, kTimeout, &out.devices));
  REFUSED(outboard_server_list_sessions(NULL, kTimeout, &out.sessions));
  REFUSED(outboard_session_open(NULL, NULL, kTimeout, &out.session));
  REFUSED(outboard_session_describe(NULL, kTimeout, &out.session_info));
  REFUSED(outboard_session_synchronize(NULL, kTimeout));
  REFUSED(outboard_session_descriptor(NULL, kTimeout, &out.descriptor));
  REFUSED(outboard_session_acknowledge(NULL));
  REFUSED(outboard_session_cancel(NULL, kTimeout));
  REFUSED(outboard_session_recover(NULL, kTimeout, &out.recovery));
  REFUSED(outboard_session_read_output(NULL, kTimeout, &out.output));
  REFUSED(outboard_session_resolve(NULL, 256, &out.address));
  REFUSED(outboard_stream_create(NULL, &out.stream));
  REFUSED(outboard_stream_synchronize(NULL, kTimeout));
  REFUSED(outboard_stream_query(NULL, kTimeout, &out.done));
  REFUSED(outboard_stream_clear_error(NULL, kTimeout));
  REFUSED(outboard_buffer_allocate(NULL, 4, NULL, kTimeout, &out.buffer));
  REFUSED(outboard_stream_write(NULL, 256, "a", 1, kTimeout));
  REFUSED(outboard_stream_read(NULL, &out.size, 256, 8, kTimeout));
  REFUSED(outboard_stream_copy(NULL, 256, 512, 1, kTimeout));
  REFUSED(outboard_stream_copy_pitched(NULL, &copy, kTimeout));
  REFUSED(outboard_stream_fill(NULL, 256, 1, "a", 1, kTimeout));
  REFUSED(outboard_module_load(NULL, "a", 1, NULL, kTimeout, &out.module));
  REFUSED(outboard_module_load_file(NULL, "a", NULL, kTimeout, &out.module));
  REFUSED(outboard_module_list_kernels(NULL, kTimeout, &out.symbols));
  REFUSED(outboard_module_get_global(NULL, "a", kTimeout, &out.address, &out.size));
  REFUSED(outboard_module_get_kernel(NULL, "a", kTimeout, &out.kernel));
  REFUSED(outboard_stream_launch(NULL, NULL, &launch, NULL, 0, kTimeout));
  REFUSED(outboard_event_create(NULL, NULL, &out.event));
  REFUSED(outboard_stream_record(NULL, NULL, kTimeout));
  REFUSED(outboard_stream_wait(NULL, NULL, kTimeout));
  REFUSED(outboard_event_synchronize(NULL, kTimeout));
  REFUSED(outboard_event_query(NULL, kTimeout, &out.done));
  REFUSED(outboard_event_elapsed(NULL, NULL, kTimeout, &out.elapsed));
  CHECK(memcmp(before, (const unsigned char*)&out, sizeof out) == 0);

  CHECK(!outboard_stream_done_before_loss(NULL, outboard_stream_position(NULL)));
  CHECK(outboard_module_id(NULL) == 0);
  CHECK(outboard_buffer_address(NULL) == 0);
  CHECK(outboard_buffer_host_pointer(NULL) == NULL);
  outboard_server_release(NULL);
  outboard_info_release(NULL);
  outboard_session_release(NULL);
  outboard_stream_release(NULL);
  outboard_buffer_release(NULL);
  outboard_module_release(NULL);
  outboard_kernel_release(NULL);
  outboard_event_release(NULL);
  return NULL;
}

const char* PassNullPointersInC(outboard_server* server, outboard_session* session,
                                const char* module_path) {
  outboard_module* module;
  outboard_kernel* kernel;
  outboard_stream* stream;
  outboard_buffer* buffer;
  outboard_event* event;
  SUCCEEDS(outboard_module_load_file(session, module_path, NULL, kTimeout, &module));
  SUCCEEDS(outboard_module_get_kernel(module, "increment", kTimeout, &kernel));
  SUCCEEDS(outboard_stream_create(session, &stream));
  SUCCEEDS(outboard_buffer_allocate(session, 4, NULL, kTimeout, &buffer));
  SUCCEEDS(outboard_event_create(session, NULL, &event));
  outboard_address address = outboard_buffer_address(buffer);
  const outboard_argument no_value = {NULL, sizeof address, true};
  const outboard_launch_options launch = {
      .struct_size = sizeof launch, .grid = {1, 1, 1}, .block = {1, 1, 1}};

  REFUSED(outboard_server_connect(outboard_server_address(server), kTimeout, NULL));
  REFUSED(outboard_server_describe(server, kTimeout, NULL));
  REFUSED(outboard_server_list_devices(server, kTimeout, NULL));
  REFUSED(outboard_server_list_sessions(server, kTimeout, NULL));
  REFUSED(outboard_session_open(server, NULL, kTimeout, NULL));
  REFUSED(outboard_session_describe(session, kTimeout, NULL));
  REFUSED(outboard_session_descriptor(session, kTimeout, NULL));
  REFUSED(outboard_session_read_output(session, kTimeout, NULL));
  REFUSED(outboard_stream_create(session, NULL));
  REFUSED(outboard_stream_query(stream, kTimeout, NULL));
  REFUSED(outboard_buffer_allocate(session, 4, NULL, kTimeout, NULL));
  REFUSED(outboard_stream_write(stream, address, NULL, 4, kTimeout));
  REFUSED(outboard_stream_read(stream, NULL, address, 4, kTimeout));
  REFUSED(outboard_stream_copy_pitched(stream, NULL, kTimeout));
  REFUSED(outboard_stream_fill(stream, address, 4, NULL, 4, kTimeout));
  REFUSED(outboard_module_load(session, NULL, 100, NULL, kTimeout, &module));
  REFUSED(outboard_module_load_file(session, NULL, NULL, kTimeout, &module));
  REFUSED(outboard_module_load_file(session, module_path, NULL, kTimeout, NULL));
  REFUSED(outboard_module_list_kernels(module, kTimeout, NULL));
  REFUSED(outboard_module_get_global(module, NULL, kTimeout, &address, &address));
  REFUSED(outboard_module_get_kernel(module, NULL, kTimeout, &kernel));
  REFUSED(outboard_module_get_kernel(module, "add", kTimeout, NULL));
  REFUSED(outboard_stream_launch(stream, NULL, &launch, NULL, 0, kTimeout));
  REFUSED(outboard_stream_launch(stream, kernel, &launch, NULL, 1, kTimeout));
  REFUSED(outboard_stream_launch(stream, kernel, &launch, &no_value, 1, kTimeout));
  REFUSED(outboard_event_create(session, NULL, NULL));
  REFUSED(outboard_stream_record(stream, NULL, kTimeout));
  REFUSED(outboard_stream_wait(stream, NULL, kTimeout));
  REFUSED(outboard_event_query(event, kTimeout, NULL));
  REFUSED(outboard_event_elapsed(event, event, kTimeout, NULL));
  outboard_session_loss(session, NULL);

  const outboard_session_options transport = {.struct_size = sizeof transport, .transport = 3};
  REFUSED(outboard_session_open(server, &transport, kTimeout, &session));
  const outboard_buffer_options memory = {.struct_size = sizeof memory, .memory = 2};
  REFUSED(outboard_buffer_allocate(session, 4, &memory, kTimeout, &buffer));

  SUCCEEDS(outboard_stream_synchronize(stream, kTimeout));
  outboard_event_release(event);
  outboard_buffer_release(buffer);
  outboard_stream_release(stream);
  outboard_kernel_release(kernel);
  outboard_module_release(module);
  return NULL;
}

const char* PassStructsOfOtherSizesInC(outboard_session* session, outboard_stream* stream,
                                       const outboard_kernel* increment) {
  /* From a later version: fields that this one lacks may be there, but not set. */
  struct {
    outboard_buffer_options known;
    uint64_t future;
  } newer = {.known = {.struct_size = sizeof newer, .memory = OUTBOARD_MEMORY_HOST}, .future = 1};
  outboard_buffer* buffer;
  REFUSED(outboard_buffer_allocate(session, 4, &newer.known, kTimeout, &buffer));
  newer.future = 0;
  SUCCEEDS(outboard_buffer_allocate(session, 4, &newer.known, kTimeout, &buffer));
  const uint32_t* counter = outboard_buffer_host_pointer(buffer);
  CHECK(counter != NULL);

  /* From an earlier version: what lies behind its end is not read. */
  outboard_launch_options older = {.struct_size = offsetof(outboard_launch_options, cluster),
                                   .grid = {2, 1, 1},
                                   .block = {3, 1, 1},
                                   .cluster = {7, 7, 7},
                                   .shared_bytes = UINT32_MAX};
  const outboard_address address = outboard_buffer_address(buffer);
  const outboard_argument argument = {&address, sizeof address, true};
  SUCCEEDS(outboard_stream_launch(stream, increment, &older, &argument, 1, kTimeout));
  SUCCEEDS(outboard_stream_synchronize(stream, kTimeout));
  CHECK(*counter == 6);

  /* Nor is it written. */
  outboard_loss loss = {.struct_size = offsetof(outboard_loss, signal),
                        .cause = OUTBOARD_LOSS_HANG,
                        .cuda_error = -1,
                        .signal = -1,
                        .epoch = 7};
  outboard_session_loss(session, &loss);
  CHECK(loss.cause == OUTBOARD_LOSS_NONE && loss.cuda_error == 0 && loss.signal == -1);
  CHECK(loss.epoch == 7);

  older.struct_size = 0;
  REFUSED(outboard_stream_launch(stream, increment, &older, &argument, 1, kTimeout));
  CHECK(strstr(outboard_last_error(), "struct_size") != NULL);
  outboard_buffer_release(buffer);
  return NULL;
}
