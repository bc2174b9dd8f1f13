#include "proto/rules/ranges.h"

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"

namespace outboard::rules {
namespace {

absl::StatusOr<uint64_t> PitchedExtent(const v1::Copy& copy, uint64_t pitch, uint64_t slice_rows) {
  const uint64_t rows = copy.pitched().rows();
  const uint64_t slices = copy.pitched().slices();
  if (pitch < copy.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a pitch of %d bytes is less than a row of %d", pitch, copy.size()));
  }
  if (slices > 1 && slice_rows < rows) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "slices that are %d rows apart cannot hold %d rows each", slice_rows, rows));
  }
  const absl::uint128 last_row = absl::uint128(slices - 1) * slice_rows + (rows - 1);
  const absl::uint128 extent = last_row * pitch + copy.size();
  if (last_row > UINT64_MAX || extent > UINT64_MAX) {
    return absl::InvalidArgumentError("the pitched copy reaches past the end of the address space");
  }
  return static_cast<uint64_t>(extent);
}

// These two stay out of line, because each launch looks up its arguments.
[[gnu::cold, gnu::noinline]] absl::Status InNoRegion(uint64_t address) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "address %#x is in none of this session's buffers; it may be freed, or another session's",
      address));
}

[[gnu::cold, gnu::noinline]] absl::Status PastTheEnd(const Region& region, uint64_t offset,
                                                     uint64_t size) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "%d bytes at offset %d reach past the end of the %s at %#x, which has %d bytes", size, offset,
      region.global != 0 ? "global" : "buffer", region.address, region.size));
}

}  // namespace

absl::StatusOr<Extents> ExtentsOf(const v1::Copy& copy) {
  if (!copy.has_pitched()) return Extents{copy.size(), copy.size()};
  const v1::Copy::Pitched& shape = copy.pitched();
  Extents extents;
  if (copy.size() == 0 || shape.rows() == 0 || shape.slices() == 0) return extents;
  ASSIGN_OR_RETURN(extents.to, PitchedExtent(copy, shape.to_pitch(), shape.to_slice_rows()));
  ASSIGN_OR_RETURN(extents.from, PitchedExtent(copy, shape.from_pitch(), shape.from_slice_rows()));
  return extents;
}

absl::StatusOr<uint64_t> ExtentOf(const v1::CopyArray& copy, const v1::CopyArray::Side& side) {
  if (copy.row_bytes() == 0 || copy.rows() == 0 || copy.slices() == 0)
    return absl::InvalidArgumentError("the box of an array's copy is empty");
  v1::Copy box;
  box.set_size(copy.row_bytes());
  box.mutable_pitched()->set_rows(copy.rows());
  box.mutable_pitched()->set_slices(copy.slices());
  return PitchedExtent(box, side.pitch(), side.slice_rows());
}

absl::Status CheckFill(uint64_t address, uint64_t size, size_t pattern_size) {
  if (pattern_size != 1 && pattern_size != 2 && pattern_size != 4) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a fill's pattern has 1, 2 or 4 bytes, not %d", pattern_size));
  }
  if (size % pattern_size == 0 && address % pattern_size == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "a fill's address (%#x) and size (%d) must be multiples of its pattern's %d bytes", address,
      size, pattern_size));
}

absl::Status CheckNoOverlap(const v1::Copy& copy, uint64_t to, uint64_t from) {
  const uint64_t distance = to > from ? to - from : from - to;
  if (copy.has_pitched() || distance >= copy.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the two ranges of a copy of %d bytes from %#x to %#x overlap", copy.size(), from, to));
}

v1::Place PlaceAfter(v1::Place start, uint64_t offset) {
  start.set_address(start.address() + offset);
  return start;
}

absl::Status CheckWithin(const Region& region, uint64_t offset, uint64_t size) {
  if (offset <= region.size && size <= region.size - offset) return absl::OkStatus();
  return PastTheEnd(region, offset, size);
}

absl::StatusOr<Region> Regions::Find(uint64_t address, uint64_t size) const {
  auto found = regions_.upper_bound(address);
  const bool any_below = found != regions_.begin();
  if (any_below) --found;
  if (!any_below || address - found->first > found->second.size) return InNoRegion(address);
  Region region = found->second;
  const uint64_t offset = address - region.address;
  while (region.joins && size > region.size - offset && ++found != regions_.end()) {
    if (!found->second.joins || found->first != region.address + region.size) break;
    region.size += found->second.size;
    region.read_only |= found->second.read_only;
  }
  RETURN_IF_ERROR(CheckWithin(region, offset, size));
  return region;
}

}  // namespace outboard::rules
