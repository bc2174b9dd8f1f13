/* Adds two vectors through the C API.
 *
 *   outboard compile kernels/demo.cu -o demo.module
 *   outboard-example-c demo.module
 */

#include <stdio.h>

#include "outboard/outboard.h"

enum { kCount = 1000, kBlock = 256 };

/* Everything to release, whichever step fails. */
typedef struct {
  outboard_server* server;
  outboard_session* session;
  outboard_module* module;
  outboard_kernel* kernel;
  outboard_stream* stream;
  outboard_buffer* buffers[3];
} Handles;

#define TRY(call)                         \
  do {                                    \
    const outboard_code code = (call);    \
    if (code != OUTBOARD_OK) return code; \
  } while (0)

static outboard_code Add(Handles* h, const char* module, const float* a, const float* b, float* c,
                         uint32_t count) {
  const int64_t timeout = OUTBOARD_FOREVER;
  const uint64_t size = count * sizeof(float);

  TRY(outboard_server_connect(NULL, timeout, &h->server));
  TRY(outboard_session_open(h->server, NULL, timeout, &h->session));
  TRY(outboard_module_load_file(h->session, module, NULL, timeout, &h->module));
  TRY(outboard_module_get_kernel(h->module, "vector_add", timeout, &h->kernel));
  TRY(outboard_stream_create(h->session, &h->stream));

  outboard_address addresses[3];
  for (int i = 0; i < 3; ++i) {
    TRY(outboard_buffer_allocate(h->session, size, NULL, timeout, &h->buffers[i]));
    addresses[i] = outboard_buffer_address(h->buffers[i]);
  }

  const outboard_launch_options launch = {.struct_size = sizeof launch,
                                          .grid = {(count + kBlock - 1) / kBlock, 1, 1},
                                          .block = {kBlock, 1, 1}};
  const outboard_argument arguments[] = {
      {.value = &addresses[0], .size = sizeof addresses[0], .is_address = true},
      {.value = &addresses[1], .size = sizeof addresses[1], .is_address = true},
      {.value = &addresses[2], .size = sizeof addresses[2], .is_address = true},
      {.value = &count, .size = sizeof count}};

  /* These three only queue work. The read waits for it. */
  TRY(outboard_stream_write(h->stream, addresses[0], a, size, timeout));
  TRY(outboard_stream_write(h->stream, addresses[1], b, size, timeout));
  TRY(outboard_stream_launch(h->stream, h->kernel, &launch, arguments, 4, timeout));
  return outboard_stream_read(h->stream, c, addresses[2], size, timeout);
}

static void Release(Handles* h) {
  for (int i = 0; i < 3; ++i) outboard_buffer_release(h->buffers[i]);
  outboard_stream_release(h->stream);
  outboard_kernel_release(h->kernel);
  outboard_module_release(h->module);
  outboard_session_release(h->session);
  outboard_server_release(h->server);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: outboard-example-c MODULE\n");
    return 2;
  }
  float a[kCount];
  float b[kCount];
  float c[kCount] = {0};
  for (int i = 0; i < kCount; ++i) {
    a[i] = (float)i;
    b[i] = (float)(2 * i);
  }

  Handles handles = {0};
  const outboard_code code = Add(&handles, argv[1], a, b, c, kCount);
  if (code != OUTBOARD_OK) fprintf(stderr, "%s\n", outboard_last_error());
  Release(&handles);
  if (code != OUTBOARD_OK) return 1;

  double sum = 0;
  for (int i = 0; i < kCount; ++i) sum += c[i];
  printf("c[%d] = %g, and the sum of c is %.0f\n", kCount - 1, c[kCount - 1], sum);
  return 0;
}
