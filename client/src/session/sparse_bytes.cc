#include "client/src/session/sparse_bytes.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "proto/base/host.h"
#include "proto/rules/limits.h"
#include "proto/rules/ranges.h"

namespace outboard::client {
namespace {

constexpr uint64_t kPageSize = SparseBytes::kPageSize;

SparseBytes::Mask MaskOf(uint64_t start, uint64_t size) {
  return ~SparseBytes::Mask() >> (kPageSize - size) << start;
}

void SetRange(SparseBytes::Mask& mask, uint64_t start, uint64_t size) {
  if (size > 32) {  // Below that, shifting a whole mask is slower.
    mask |= MaskOf(start, size);
  } else {
    for (uint64_t i = start; i < start + size; ++i) mask[i] = true;
  }
}

// Fills `to` from `contents`, starting at `next` and going round. Returns where it stopped.
uint64_t Repeat(std::span<char> to, std::string_view contents, uint64_t next) {
  while (!to.empty()) {
    const uint64_t copied = contents.copy(to.data(), to.size(), next);
    to = to.subspan(copied);
    next = next + copied < contents.size() ? next + copied : 0;
  }
  return next;
}

void CopyWritten(const SparseBytes::Page& page, char* to) {
  if (page.written.all()) {
    std::ranges::copy(page.bytes, to);
    return;
  }
  for (uint64_t i = 0; i < kPageSize; ++i) {
    if (page.written[i]) to[i] = page.bytes[i];
  }
}

// Where commands go, and the memory that they are for.
struct ReplayTarget {
  Transport& transport;
  uint32_t stream;
  const v1::Place& start;
  Time deadline;
};

// A fill takes only short patterns at aligned addresses. So this writes one page, and doubles it.
absl::Status ReplayRun(const ReplayTarget& to, uint64_t offset, uint64_t size,
                       std::string_view pattern) {
  std::array<char, kPageSize> page;
  Repeat(page, pattern, 0);
  RETURN_IF_ERROR(
      to.transport.Write(to.stream, rules::PlaceAfter(to.start, offset), page, to.deadline));
  v1::Command command;
  v1::Copy& copy = *command.mutable_copy();
  *copy.mutable_from() = rules::PlaceAfter(to.start, offset);
  for (uint64_t done = kPageSize; done < size; done *= 2) {
    *copy.mutable_to() = rules::PlaceAfter(to.start, offset + done);
    copy.set_size(std::min(done, size - done));
    RETURN_IF_ERROR(to.transport.Submit(to.stream, command, to.deadline).status());
  }
  return absl::OkStatus();
}

// Writes all the pages at once, however scattered their bytes are. It first reads the gaps between
// those bytes, so that the write leaves them as they are.
template <typename Iterator>
absl::Status ReplayPages(const ReplayTarget& to, Iterator begin, Iterator end) {
  const auto& [first, first_page] = *begin;
  const auto& [last, last_page] = *std::prev(end);
  uint64_t head = 0, tail = 0, written = 0;
  while (!first_page.written[head]) ++head;
  while (!last_page.written[kPageSize - 1 - tail]) ++tail;
  for (Iterator page = begin; page != end; ++page) written += page->second.written.count();

  std::string whole((last + 1 - first) * kPageSize, '\0');
  const std::span part = std::span(whole).subspan(head, whole.size() - head - tail);
  const v1::Place place = rules::PlaceAfter(to.start, first * kPageSize + head);
  if (written < part.size()) {
    RETURN_IF_ERROR(to.transport.Read(to.stream, part, place, to.deadline));
  }
  for (Iterator page = begin; page != end; ++page) {
    CopyWritten(page->second, &whole[(page->first - first) * kPageSize]);
  }
  return to.transport.Write(to.stream, place, part, to.deadline);
}

}  // namespace

void SparseBytes::Put(const Rows& rows, std::string_view contents) {
  const bool is_run = rows.size >= 2 * kPageSize && kPageSize % contents.size() == 0 &&
                      rows.size % contents.size() == 0;
  if (!is_run) return PutPages(rows, contents, 0);
  for (uint64_t row = 0; row < rows.count; ++row) {
    PutRun({rows.offset + row * rows.pitch, rows.size}, contents);
  }
}

void SparseBytes::PutRun(const Rows& row, std::string_view pattern) {
  const uint64_t start = RoundUp(row.offset, kPageSize), end = row.end() / kPageSize * kPageSize;
  const uint64_t next = (start - row.offset) % pattern.size();
  PutPages({row.offset, start - row.offset}, pattern, 0);
  PutPages({end, row.end() - end}, pattern, next);

  Run run{start / kPageSize, std::string(pattern)};
  Repeat(run.pattern, pattern, next);
  Erase(run.first, end / kPageSize);
  runs_.emplace(end / kPageSize, std::move(run));
}

void SparseBytes::PutPages(const Rows& rows, std::string_view contents, uint64_t next) {
  auto page = pages_.end();
  for (uint64_t row = 0; row < rows.count; ++row) {
    uint64_t offset = rows.offset + row * rows.pitch;
    for (const uint64_t end = offset + rows.size; offset < end;) {
      const uint64_t index = offset / kPageSize, start = offset % kPageSize;
      const uint64_t size = std::min(end - offset, kPageSize - start);
      if (page == pages_.end() || page->first != index) page = pages_.try_emplace(index).first;
      next = Repeat(std::span(page->second.bytes).subspan(start, size), contents, next);
      SetRange(page->second.written, start, size);
      offset += size;
    }
  }
}

void SparseBytes::Erase(uint64_t first, uint64_t end) {
  SplitRunAt(first);
  SplitRunAt(end);
  runs_.erase(runs_.upper_bound(first), runs_.upper_bound(end));
  pages_.erase(pages_.lower_bound(first), pages_.lower_bound(end));
}

void SparseBytes::SplitRunAt(uint64_t index) {
  const auto run = runs_.upper_bound(index);
  if (run == runs_.end() || run->second.first >= index) return;
  runs_.emplace(index, run->second);
  run->second.first = index;
}

absl::Status SparseBytes::Replay(Transport& transport, uint32_t stream, const v1::Place& start,
                                 Time deadline) const {
  const ReplayTarget to{transport, stream, start, deadline};
  for (const auto& [end, run] : runs_) {
    RETURN_IF_ERROR(
        ReplayRun(to, run.first * kPageSize, (end - run.first) * kPageSize, run.pattern));
  }
  for (auto first = pages_.begin(); first != pages_.end();) {
    const auto end = pages_.lower_bound(first->first + rules::kMaxChunk / kPageSize);
    RETURN_IF_ERROR(ReplayPages(to, first, end));
    first = end;
  }
  return absl::OkStatus();
}

}  // namespace outboard::client
