#include "client/cuda/driver/copy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "proto/base/host.h"
#include "proto/base/status.h"

namespace outboard::cuda {
namespace {

// What goes through a buffer at a time.
constexpr uint64_t kPiece = kLargestPooled;

// A session has this much staging memory even at its limit on pinned memory.
constexpr uint64_t kSmallPiece = 64 * kKiB;

// A side, with what is known of its memory.
struct Place : Side {
  bool on_host() const { return !range.has_value() || range->on_host(); }
  // Whether that session's commands can name it.
  bool IsIn(const Instance& instance) const {
    return range.has_value() && range->kind != Range::Kind::kRegistered &&
           range->instance == &instance;
  }

  uint64_t Offset(uint64_t row, uint64_t slice) const { return (slice * slice_rows + row) * pitch; }
  char* pointer() const { return reinterpret_cast<char*>(address); }
  Pitched pitched() const { return {{address}, pitch, slice_rows}; }
  bool IsPacked(const Extent& extent) const {
    return (extent.rows == 1 || pitch == extent.row_bytes) &&
           (extent.slices == 1 || Offset(0, 1) == extent.row_bytes * extent.rows);
  }

  std::optional<Range> range;
};

uint64_t BytesOf(const Extent& extent) { return extent.row_bytes * extent.rows * extent.slices; }

Place Packed(CUdeviceptr address, const Extent& extent) {
  return {{address, Side::Claim::kAny, extent.row_bytes, extent.rows}};
}
Place Packed(const std::vector<char>& bytes, const Extent& extent) {
  return Packed(reinterpret_cast<CUdeviceptr>(bytes.data()), extent);
}

// A kernel may have handed out a global's address, which we know only once it is looked up.
CUresult CheckOrdinary(CUdeviceptr address) {
  const uint64_t page = address / PageSize();
  uint64_t& last_mapped = ThisThread().last_mapped_page;
  if (page == last_mapped || IsMapped(address, 1)) return Answer(&last_mapped, page);
  SayOnce(
      "a copy names memory that is not known; if it is a __device__ variable, look that up by its "
      "name first");
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult Locate(Side side, const Extent& extent, Place* place) {
  if (extent.slices == 1) side.slice_rows = extent.rows;
  if (extent.slices == 1 && extent.rows == 1) side.pitch = extent.row_bytes;
  if (side.address == 0 || side.pitch < extent.row_bytes || side.slice_rows < extent.rows)
    return CUDA_ERROR_INVALID_VALUE;
  const absl::uint128 last_row =
      absl::uint128(extent.slices - 1) * side.slice_rows + (extent.rows - 1);
  const absl::uint128 span = last_row * side.pitch + extent.row_bytes;
  if (last_row > UINT64_MAX || span > UINT64_MAX - side.address) return CUDA_ERROR_INVALID_VALUE;

  Process& process = ThisProcess();
  *place = {side, process.memory.Find(side.address)};
  std::optional<Range>& range = place->range;
  const bool fits = range.has_value() && range->Holds(side.address, static_cast<uint64_t>(span));
  if (range.has_value()) {
    // A global's address is its worker's, so this process may have the same.
    const bool coincides = range->kind == Range::Kind::kGlobal && side.claim == Side::Claim::kHost;
    if (coincides || (range->kind == Range::Kind::kRegistered && !fits)) range.reset();
  }
  if (range.has_value()) return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  if (side.claim == Side::Claim::kDevice || process.IsInDeviceWindow(side.address))
    return CUDA_ERROR_INVALID_VALUE;
  return side.claim == Side::Claim::kHost ? CUDA_SUCCESS : CheckOrdinary(side.address);
}

// Stops at the first failure of `move`, which returns a Status or a CUresult.
template <typename Move>
auto InPieces(const Place& to, const Place& from, const Extent& whole, uint64_t most, Move move) {
  using Result = decltype(move(to, from, whole));
  const uint64_t bytes = std::min(whole.row_bytes, most);
  const uint64_t rows = std::min(whole.rows, most / bytes);
  const uint64_t slices = std::min(whole.slices, most / bytes / rows);
  for (uint64_t z = 0; z < whole.slices; z += slices) {
    for (uint64_t y = 0; y < whole.rows; y += rows) {
      for (uint64_t x = 0; x < whole.row_bytes; x += bytes) {
        Place target = to, source = from;
        target.address += to.Offset(y, z) + x;
        source.address += from.Offset(y, z) + x;
        const Extent piece{std::min(bytes, whole.row_bytes - x), std::min(rows, whole.rows - y),
                           std::min(slices, whole.slices - z)};
        if (Result result = move(target, source, piece); result != Result()) return result;
      }
    }
  }
  return Result();
}

void CopyOnHost(const Place& to, const Place& from, const Extent& extent) {
  for (uint64_t z = 0; z < extent.slices; ++z) {
    for (uint64_t y = 0; y < extent.rows; ++y) {
      std::memmove(to.pointer() + to.Offset(y, z), from.pointer() + from.Offset(y, z),
                   extent.row_bytes);
    }
  }
}

bool Overlap(const Place& to, const Place& from, const Extent& extent) {
  return to.IsPacked(extent) && from.IsPacked(extent) &&
         std::max(to.address, from.address) - std::min(to.address, from.address) < BytesOf(extent);
}

absl::Status CopyWithin(const Instance& instance, const Queue& queue, const Place& to,
                        const Place& from, const Extent& extent) {
  if (!to.IsPacked(extent) || !from.IsPacked(extent))
    return queue.Copy(to.pitched(), from.pitched(), extent);
  const Span target{to.address, BytesOf(extent)}, source{from.address, BytesOf(extent)};
  if (to.address == from.address) return absl::OkStatus();
  if (!Overlap(to, from, extent)) return queue.Copy(target, source);
  // The driver leaves the result of an overlap open, but does not refuse it.
  ASSIGN_OR_RETURN(const Buffer buffer, MakingRoom(instance.device(), [&] {
                     return instance.session().Allocate(source.size, queue);
                   }));
  RETURN_IF_ERROR(queue.Copy(buffer, source));
  return queue.Copy(target, buffer);
}

// A copy between the session's memory and this process's own, where Outboard moves only plain
// ranges. Rows with gaps are packed on the side that has them.
struct Staging {
  // It takes the device memory that Run needs, as a host task must not wait for any.
  absl::Status Prepare(const Instance& instance, const Queue& queue) {
    if ((to.on_host() ? from : to).IsPacked(extent)) return absl::OkStatus();
    absl::StatusOr<Buffer> scratch =
        instance.session().Allocate(std::min(BytesOf(extent), kPiece), queue);
    if (FoundNoRoom(scratch)) {
      piece_bytes = std::min(extent.row_bytes, kPiece);  // A single row has no gaps.
    } else {
      ASSIGN_OR_RETURN(packed, std::move(scratch));
    }
    return absl::OkStatus();
  }

  absl::Status Run(const Queue& queue) const {
    const auto move = to.on_host() ? &Staging::Download : &Staging::Upload;
    const absl::Status status = (this->*move)(queue, UINT64_MAX);
    return absl::IsResourceExhausted(status) ? (this->*move)(queue, kSmallPiece) : status;
  }

  bool IsOnePiece(uint64_t most) const {
    return to.IsPacked(extent) && from.IsPacked(extent) && BytesOf(extent) <= most;
  }

  absl::Status Upload(const Queue& queue, uint64_t most) const {
    if (IsOnePiece(most))
      return queue.Write({to.address, BytesOf(extent)}, std::span(from.pointer(), BytesOf(extent)));
    std::vector<char> bytes;
    return InPieces(to, from, extent, std::min(most, piece_bytes),
                    [&](const Place& target, const Place& source, const Extent& piece) {
                      bytes.resize(BytesOf(piece));
                      CopyOnHost(Packed(bytes, piece), source, piece);
                      if (packed.size() == 0)
                        return queue.Write({target.address, bytes.size()}, bytes);
                      RETURN_IF_ERROR(queue.Write({packed.address(), bytes.size()}, bytes));
                      return queue.Copy(target.pitched(), Packed(packed.address(), piece).pitched(),
                                        piece);
                    });
  }

  absl::Status Download(const Queue& queue, uint64_t most) const {
    if (IsOnePiece(most))
      return queue.Read({from.address, BytesOf(extent)}, std::span(to.pointer(), BytesOf(extent)));
    std::vector<char> bytes;
    return InPieces(
        to, from, extent, std::min(most, piece_bytes),
        [&](const Place& target, const Place& source, const Extent& piece) {
          bytes.resize(BytesOf(piece));
          const CUdeviceptr start = packed.size() != 0 ? packed.address() : source.address;
          if (packed.size() != 0)
            RETURN_IF_ERROR(queue.Copy(Packed(start, piece).pitched(), source.pitched(), piece));
          RETURN_IF_ERROR(queue.Read({start, bytes.size()}, bytes));
          CopyOnHost(target, Packed(bytes, piece), piece);
          return absl::OkStatus();
        });
  }

  Place to, from;
  Extent extent;
  Buffer packed;  // For a piece, if the session's side has gaps.
  uint64_t piece_bytes = kPiece;
};

absl::Status Stage(const Instance& instance, const Queue& queue, const Place& to, const Place& from,
                   const Extent& extent) {
  Staging staging{to, from, extent};
  RETURN_IF_ERROR(staging.Prepare(instance, queue));
  return staging.Run(queue);
}

// The same in the legacy stream of the device memory's context, with the wait for it.
CUresult StageAndWait(const Place& to, const Place& from, const Extent& extent) {
  Instance& instance = *(to.on_host() ? from : to).range->instance;
  RETURN_IF_FAILED(instance.error());
  RETURN_IF_FAILED(instance.legacy_stream().Submit(
      [&](const Queue& queue) { return Stage(instance, queue, to, from, extent); }));
  return instance.legacy_stream().Synchronize();
}

// Sessions share no memory, so it passes through this process.
CUresult CopyAcrossContexts(const Place& to, const Place& from, const Extent& extent) {
  if (to.on_host() || from.on_host()) return StageAndWait(to, from, extent);
  std::vector<char> bytes;
  return InPieces(to, from, extent, kPiece,
                  [&](const Place& target, const Place& source, const Extent& piece) {
                    bytes.resize(BytesOf(piece));
                    RETURN_IF_FAILED(StageAndWait(Packed(bytes, piece), source, piece));
                    return StageAndWait(target, Packed(bytes, piece), piece);
                  });
}

CUresult CopyIn(Stream* stream, Side target, Side source, Extent extent, Manner manner) {
  Place to, from;
  RETURN_IF_FAILED(Locate(target, extent, &to));
  RETURN_IF_FAILED(Locate(source, extent, &from));
  Instance& instance = stream->instance();
  if (Captures& captures = ThisProcess().captures; captures.any()) {
    if (manner == Manner::kBlocking) RETURN_IF_FAILED(captures.Refuse(*stream));
    const auto step = [=](Stream& later) {
      return CopyIn(&later, target, source, extent, Manner::kInGraph);
    };
    // A sequence holds only what is one command of the session's.
    if (!to.IsIn(instance) || !from.IsIn(instance) || (to.on_host() && from.on_host()) ||
        Overlap(to, from, extent)) {
      if (const Captures::Taken taken = captures.Defer(*stream, step)) return *taken;
    }
  }
  const auto drain = [&] {
    RETURN_IF_FAILED(stream->SubmitNothing());
    return stream->Synchronize();
  };

  const auto borrow = [&] {
    Borrowed& borrowed = ThisProcess().borrowed;
    return std::pair(borrowed.Borrow(to.range), borrowed.Borrow(from.range));
  };

  if (to.on_host() && from.on_host() && manner == Manner::kInGraph) {
    return stream->SubmitToHost([=, both = borrow()](CUresult before) {
      if (before == CUDA_SUCCESS) CopyOnHost(to, from, extent);
    });
  }
  if (to.on_host() && from.on_host()) {
    RETURN_IF_FAILED(drain());
    CopyOnHost(to, from, extent);
    return CUDA_SUCCESS;
  }
  if ((!to.on_host() && !to.IsIn(instance)) || (!from.on_host() && !from.IsIn(instance))) {
    RETURN_IF_FAILED(drain());
    return CopyAcrossContexts(to, from, extent);
  }
  if (to.IsIn(instance) && from.IsIn(instance)) {
    const auto copy = [&](const Queue& queue) {
      return CopyWithin(instance, queue, to, from, extent);
    };
    RETURN_IF_FAILED(Overlap(to, from, extent) ? stream->SubmitAsOne(copy) : stream->Submit(copy));
    return manner == Manner::kBlocking && (to.on_host() || from.on_host()) ? stream->Synchronize()
                                                                           : CUDA_SUCCESS;
  }

  // The program takes registered memory, and another context's pinned memory, to be used in stream
  // order.
  if (manner == Manner::kInGraph ||
      (manner == Manner::kAsync && (to.on_host() ? to : from).range.has_value())) {
    const auto staging = std::make_shared<Staging>(Staging{to, from, extent});
    RETURN_IF_FAILED(instance.Check(staging->Prepare(instance, stream->queue())));
    const Queue* side = nullptr;
    RETURN_IF_FAILED(stream->FindSide(&side));
    return stream->SubmitToHost([=, &instance, both = borrow()](CUresult before) {
      if (before != CUDA_SUCCESS) return;
      absl::Status status = staging->Run(*side);
      status.Update(side->Synchronize());
      instance.CheckWait(status);
    });
  }
  // Ordinary memory is read at once, but the stream may be waiting for a task that writes it.
  if (from.on_host() && stream->MayFollowHostTask()) RETURN_IF_FAILED(drain());
  const CUresult result =
      stream->Submit([&](const Queue& queue) { return Stage(instance, queue, to, from, extent); });
  if (manner == Manner::kAsync && from.on_host()) return result;
  RETURN_IF_FAILED(stream->Synchronize());
  return result;
}

// For memory that the stream's session cannot name.
CUresult FillByCopies(Stream* stream, const Place& to, uint32_t value, size_t unit,
                      const Extent& extent) {
  std::vector<char> pattern(std::min(BytesOf(extent), kPiece));
  for (size_t i = 0; i < pattern.size(); i += unit) std::memcpy(&pattern[i], &value, unit);
  return InPieces(to, to, extent, kPiece,
                  [&](const Place& target, const Place&, const Extent& piece) {
                    return CopyIn(stream, target, Packed(pattern, piece), piece, Manner::kBlocking);
                  });
}

}  // namespace

CUresult Copy(Side target, Side source, Extent extent, CUstream handle, Manner manner) {
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(handle, &stream));
  if (extent.row_bytes == 0 || extent.rows == 0 || extent.slices == 0) return CUDA_SUCCESS;
  return CopyIn(stream, target, source, extent, manner);
}

CUresult Fill(Side target, uint32_t value, size_t unit, uint64_t width, uint64_t rows,
              CUstream handle, Manner manner) {
  Stream* stream = nullptr;
  RETURN_IF_FAILED(FindStream(handle, &stream));
  if (width == 0 || rows == 0) return CUDA_SUCCESS;
  if (width > UINT64_MAX / unit) return CUDA_ERROR_INVALID_VALUE;
  const Extent extent{width * unit, rows};
  Place to;
  RETURN_IF_FAILED(Locate(target, extent, &to));
  if ((to.address | to.pitch) % unit != 0) return CUDA_ERROR_INVALID_VALUE;
  if (!to.IsIn(stream->instance())) return FillByCopies(stream, to, value, unit, extent);

  if (manner == Manner::kBlocking && to.on_host())
    RETURN_IF_FAILED(ThisProcess().captures.Refuse(*stream));

  const bool packed = to.IsPacked(extent);
  const auto fill = [&](const Queue& queue) {
    const Span first{to.address, packed ? BytesOf(extent) : extent.row_bytes};
    RETURN_IF_ERROR(unit == 1   ? queue.Fill(first, static_cast<uint8_t>(value))
                    : unit == 2 ? queue.Fill(first, static_cast<uint16_t>(value))
                                : queue.Fill(first, value));
    // The rows that are done fill as many more.
    for (uint64_t done = 1; !packed && done < rows; done *= 2) {
      RETURN_IF_ERROR(queue.Copy({{to.address + to.Offset(done, 0)}, to.pitch},
                                 {{to.address}, to.pitch},
                                 {extent.row_bytes, std::min(done, rows - done)}));
    }
    return absl::OkStatus();
  };
  RETURN_IF_FAILED(packed ? stream->Submit(fill) : stream->SubmitAsOne(fill));
  return manner == Manner::kBlocking && to.on_host() ? stream->Synchronize() : CUDA_SUCCESS;
}

}  // namespace outboard::cuda
