// NumPy's .npy files, formats 1 to 3. A file is untrusted: the time and memory that it costs are
// bounded by its real size, never by what it claims. Errors do not name the file.
//
// Kernels see an array in C order and little-endian, however the file stores it.

#ifndef OUTBOARD_CLIENT_CLI_NPY_NPY_H_
#define OUTBOARD_CLIENT_CLI_NPY_NPY_H_

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace outboard::npy {

// As much of a dtype as it takes to move its values and to change their byte order.
struct Type {
  struct Field;

  uint64_t size = 0;
  uint64_t big_endian_word = 0;  // If not 0, a value is made of big-endian words of this size.
  std::vector<Field> big_endian_fields;  // Of a record: the fields that have such words.
};

struct Type::Field {
  uint64_t offset = 0;
  uint64_t count = 0;
  Type type;
};

struct Header {
  std::string bytes;  // All of the file that comes before the data.
  Type type;
  std::vector<uint64_t> shape;
  bool fortran_order = false;
  uint64_t data_size = 0;
};

// The header of a new array in C order. `descr` is NumPy's name for a plain type, such as "<f4".
absl::StatusOr<Header> MakeHeader(absl::string_view descr, const std::vector<uint64_t>& shape);

// Reads up to the data. Unless `file` is a pipe, it also checks that all of the data is there.
absl::StatusOr<Header> ReadHeader(std::FILE* file);

// Reads the data that follows `header`, and arranges it for kernels.
absl::StatusOr<std::string> ReadData(std::FILE* file, const Header& header);

// Arranges header.data_size bytes from a kernel as they must follow header.bytes in a file.
std::string ToFileOrder(const Header& header, std::string data);

}  // namespace outboard::npy

#endif  // OUTBOARD_CLIENT_CLI_NPY_NPY_H_
