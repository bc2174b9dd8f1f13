// .npy files.

#include "client/cli/npy/npy.h"

#include <sys/mman.h>

#include <memory>

#include "tests/fuzz/fuzz.h"

void outboard::fuzz::Try(std::string_view input) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(fdopen(memfd_create("npy", 0), "w+"),
                                                             std::fclose);
  std::fwrite(input.data(), 1, input.size(), file.get());
  std::fseek(file.get(), 0, SEEK_SET);
  const absl::StatusOr<npy::Header> header = npy::ReadHeader(file.get());
  if (!header.ok()) return;
  const absl::StatusOr<std::string> data = npy::ReadData(file.get(), *header);
  Require(data.ok() && data->size() == header->data_size, "a file that passes has all its data");
  Require(input.starts_with(header->bytes + npy::ToFileOrder(*header, *data)),
          "a file is written back as it was read");
}
