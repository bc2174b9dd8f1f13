#include "tests/bench/holdings.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/bench/sequence.h"

namespace outboard::bench {
namespace {

// Module i has a kernel of this name that adds StampOf(i) to a counter.
constexpr char kStampKernel[] = "add_stamp";
uint32_t StampOf(size_t module) { return static_cast<uint32_t>(module) + 1000; }

constexpr char kStampPtx[] = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry add_stamp(.param .u64 counter) {
  .reg .u64 %%address;
  .reg .u32 %%value;
  ld.param.u64 %%address, [counter];
  ld.u32 %%value, [%%address];
  add.u32 %%value, %%value, %d;
  st.u32 [%%address], %%value;
  ret;
}
)";

std::string BytesOf(uint32_t word) { return {reinterpret_cast<const char*>(&word), sizeof word}; }

absl::StatusOr<std::string> StampedImage(const Side& side, uint32_t stamp) {
  if (side.plan.gpu) return absl::StrFormat(kStampPtx, stamp);
  constexpr uint32_t kBuiltStamp = 0x5eedc0de;  // As in bench_stamp.cu.
  ASSIGN_OR_RETURN(const std::string image, side.ReadImage("bench_stamp"));
  return absl::StrReplaceAll(image, {{BytesOf(kBuiltStamp), BytesOf(stamp)}});
}

}  // namespace

absl::StatusOr<Holdings> Holdings::Create(const Side& side, Backend& backend,
                                          const Holding& holding) {
  ASSIGN_OR_RETURN(Counter counter, Counter::Create(backend, "right words and stamps"));
  Holdings holdings(backend, std::move(counter));
  for (size_t i = 0; i < holding.modules; ++i) {
    ASSIGN_OR_RETURN(const std::string image, StampedImage(side, StampOf(i)));
    ASSIGN_OR_RETURN(const KernelId kernel, backend.LoadKernels(image, {kStampKernel}));
    holdings.kernels_.push_back(kernel);
  }
  for (size_t i = 0; i < holding.buffers; ++i) RETURN_IF_ERROR(holdings.Push(holding.buffer_bytes));
  return holdings;
}

absl::Status Holdings::Fill() {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    RETURN_IF_ERROR(WriteSequence(*backend_, *buffers_[i], i * kStep));
  }
  return backend_->Wait();
}

absl::Status Holdings::Upload(std::span<const uint64_t> copy) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Memory& buffer = *buffers_[i];
    RETURN_IF_ERROR(backend_->Write(buffer, std::as_bytes(copy.subspan(i)).first(buffer.size())));
  }
  return backend_->Wait();
}

absl::Status Holdings::Push(size_t size) {
  ASSIGN_OR_RETURN(std::unique_ptr<Memory> buffer, backend_->Allocate(size));
  buffers_.push_back(std::move(buffer));
  bytes_ += size;
  return absl::OkStatus();
}

void Holdings::Pop() {
  bytes_ -= buffers_.back()->size();
  buffers_.pop_back();
}

absl::Status Holdings::Fault() {
  constexpr uint64_t kIllegalAddress = 64;  // Passed as a number, so that nobody checks it.
  absl::Status status = backend_->Launch(kIncrement, {}, {kIllegalAddress});
  status.Update(backend_->Wait());
  if (status.ok()) return absl::DataLossError("wrong result: an illegal address went unreported");
  return backend_->IsFault(status) ? absl::OkStatus() : status;
}

absl::Status Holdings::FirstResult() {
  constexpr size_t kTail = 4096;
  const Memory& buffer = *buffers_.front();
  const size_t offset = buffer.size() - kTail;
  return CheckSequence(*backend_, Memory(buffer.address() + offset, kTail),
                       offset / sizeof(uint64_t) * kStep, counter_);
}

absl::Status Holdings::CheckAll() {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const absl::Status status = CheckSequence(*backend_, *buffers_[i], i * kStep, counter_);
    if (!status.ok()) return WithContext(status, absl::StrCat("buffer ", i));
  }
  for (size_t i = 0; i < kernels_.size(); ++i) {
    absl::Status status = backend_->Launch(kernels_[i], {}, {counter_.Expect(StampOf(i))});
    status.Update(counter_.Check());
    if (!status.ok()) return WithContext(status, absl::StrCat("module ", i));
  }
  return absl::OkStatus();
}

}  // namespace outboard::bench
