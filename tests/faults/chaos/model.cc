#include "tests/faults/chaos/model.h"

#include <algorithm>
#include <cstring>

namespace outboard::test::chaos {

Memory::Memory(Bytes contents, bool is_global)
    : contents_(std::move(contents)), is_global_(is_global) {
  if (is_global_) last_host_write_.resize(size());
}

Memory Memory::OfState() {
  constexpr uint32_t kWords = 1024;
  Bytes contents(kWords * sizeof(uint32_t));
  for (uint32_t i = 0; i < kWords; ++i) {
    const uint32_t word = (i + 1) * 2654435761U;
    std::memcpy(&contents[i * sizeof word], &word, sizeof word);
  }
  return {std::move(contents), true};
}

std::span<const uint8_t> Memory::At(Range range) const {
  return std::span(contents_).subspan(range.offset, range.size);
}

void Memory::Write(uint64_t offset, std::span<const uint8_t> data) {
  Copy(offset, data);
  ++host_writes_;
  if (is_global_) std::fill_n(&last_host_write_[offset], data.size(), host_writes_);
  std::erase_if(unknown_, [&](Range range) {
    return range.offset >= offset && range.end() <= offset + data.size();
  });
}

void Memory::Fill(Range range, uint32_t pattern, uint64_t grain) {
  Bytes data(range.size);
  std::memcpy(data.data(), &pattern, grain);
  for (uint64_t filled = grain; filled < range.size; filled *= 2) {
    std::memcpy(&data[filled], data.data(), std::min(filled, range.size - filled));
  }
  Write(range.offset, data);
}

void Memory::Copy(uint64_t offset, std::span<const uint8_t> from) {
  std::memcpy(&contents_[offset], from.data(), from.size());
}

void Memory::Stir(uint64_t offset, std::span<const uint8_t> from, uint32_t salt) {
  uint8_t* to = &contents_[offset];
  const uint8_t* const end = from.data() + from.size();
  for (const uint8_t* next = from.data(); next != end; next += sizeof salt, to += sizeof salt) {
    uint32_t word = 0, other = 0;
    std::memcpy(&word, to, sizeof word);
    std::memcpy(&other, next, sizeof other);
    word = word * 31 + (other ^ salt);
    std::memcpy(to, &word, sizeof word);
  }
}

void Memory::ForgetDropped(Range range, uint64_t host_writes) {
  if (!is_global_) return Forget(range);
  for (uint64_t byte = range.offset; byte < range.end(); ++byte) {
    if (last_host_write_[byte] <= host_writes) Forget({byte, 1});
  }
}

void Memory::Forget(Range range) {
  const auto first =
      std::ranges::find_if(unknown_, [&](Range other) { return other.end() >= range.offset; });
  auto last = first;
  for (; last != unknown_.end() && last->offset <= range.end(); ++last) {
    const uint64_t offset = std::min(range.offset, last->offset);
    range = {offset, std::max(range.end(), last->end()) - offset};
  }
  unknown_.insert(unknown_.erase(first, last), range);
}

testing::AssertionResult Memory::Matches(uint64_t offset, std::span<const uint8_t> actual) const {
  const uint64_t end = offset + actual.size();
  std::vector<Range> gaps = unknown_;
  gaps.push_back({size(), 0});
  uint64_t start = offset;
  for (const Range& gap : gaps) {
    if (const uint64_t stop = std::min(gap.offset, end); start < stop) {
      const Range known{start, stop - start};
      auto same = SameBytes(actual.subspan(start - offset, known.size), At(known));
      if (!same) return same << ", counting from byte " << start << " of " << size();
    }
    start = std::max(start, gap.end());
  }
  return testing::AssertionSuccess();
}

void CountKept(const Memory& memory, Tally& tally) {
  uint64_t unknown = 0;
  for (const Range& range : memory.unknown()) unknown += range.size;
  tally.bytes_unknown += unknown;
  tally.bytes_kept += memory.size() - unknown;
  if (memory.is_global()) tally.global_bytes_kept += memory.size() - unknown;
}

void Backlog::Add(uint64_t position, Work work) {
  queued_ = position;
  if (work.memory != nullptr) waiting_.emplace_back(position, std::move(work));
}

void Backlog::DoneUpTo(uint64_t position) {
  done_ = std::max(done_, position);
  while (!waiting_.empty() && waiting_.front().first <= done_) waiting_.pop_front();
}

void Backlog::Drop() {
  for (const auto& [position, work] : waiting_)
    work.memory->ForgetDropped(work.range, work.host_writes);
  *this = {};
}

}  // namespace outboard::test::chaos
