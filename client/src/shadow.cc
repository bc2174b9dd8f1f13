#include "client/src/shadow.h"

#include <algorithm>
#include <iterator>

namespace outboard::client {

void Shadow::Write(uint64_t offset, std::span<const char> data) {
  // Programs write the same few fields again and again.
  if (const auto next = pieces_.upper_bound(offset); next != pieces_.begin()) {
    auto& [start, piece] = *std::prev(next);
    if (!piece.is_fill() && offset + data.size() <= start + piece.size) {
      std::ranges::copy(data, &piece.bytes[offset - start]);
      return;
    }
  }
  Put(offset, {data.size(), {data.begin(), data.end()}});
}

void Shadow::Fill(uint64_t offset, uint64_t size, const std::string& pattern) {
  Put(offset, {size, pattern});
}

void Shadow::Put(uint64_t offset, Piece piece) {
  const uint64_t end = offset + piece.size;
  SplitAt(offset);
  SplitAt(end);
  pieces_.erase(pieces_.lower_bound(offset), pieces_.lower_bound(end));
  pieces_.emplace(offset, std::move(piece));
}

// Sees to it that no piece goes across `offset`.
void Shadow::SplitAt(uint64_t offset) {
  const auto next = pieces_.lower_bound(offset);
  if (next == pieces_.begin()) return;
  auto& [start, piece] = *std::prev(next);
  const uint64_t head = offset - start;
  if (head >= piece.size) return;

  if (!piece.is_fill()) {
    pieces_.emplace(offset, Piece{piece.size - head, piece.bytes.substr(head)});
    piece = {head, piece.bytes.substr(0, head)};
  } else if (const uint64_t unit = piece.bytes.size(); head % unit == 0) {
    pieces_.emplace(offset, Piece{piece.size - head, piece.bytes});
    piece.size = head;
  } else {
    // A fill can only be cut between patterns. One pattern by itself is plain bytes.
    const uint64_t pattern = offset - head % unit;
    for (const uint64_t cut : {pattern, pattern + unit, offset}) SplitAt(cut);
  }
}

absl::Status Shadow::Replay(Transport& transport, uint32_t stream, uint32_t global,
                            Time deadline) const {
  v1::Command command;
  v1::Fill& fill = *command.mutable_fill();
  fill.mutable_to()->set_global(global);
  for (const auto& [offset, piece] : pieces_) {
    fill.mutable_to()->set_address(offset);
    if (piece.is_fill()) {
      fill.set_size(piece.size);
      fill.set_pattern(piece.bytes);
      RETURN_IF_ERROR(transport.Submit(stream, command, deadline).status());
    } else {
      RETURN_IF_ERROR(transport.Write(stream, fill.to(), piece.bytes, deadline));
    }
  }
  return absl::OkStatus();
}

}  // namespace outboard::client
