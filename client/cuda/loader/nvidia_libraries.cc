#include "client/cuda/loader/nvidia_libraries.h"

#include <algorithm>

namespace outboard::cuda::loader {
namespace {

struct Product {
  const char* name;
  // The names of its files up to the first dot or hyphen, with a space after each. A star stands
  // for any ending. Stars are rare, so that a user's libcufft_helpers.so stays the user's.
  std::string_view stems;
};

constexpr Product kProducts[] = {
    {"the CUDA runtime", "libcudart "},
    {"cuBLAS", "libcublas libcublasLt libcublasmp libnvblas "},
    {"cuDNN",
     "libcudnn libcudnn_adv* libcudnn_cnn* libcudnn_engines* libcudnn_graph libcudnn_heuristic "
     "libcudnn_ops* "},
    {"cuDSS", "libcudss "},
    {"cuFFT", "libcufft libcufftw libcufftMp "},
    {"cuFile", "libcufile libcufile_rdma "},
    {"CUPTI", "libcupti libnvperf_host libnvperf_target libpcsamplingutil "},
    {"cuQuantum", "libcudensitymat libcustatevec libcutensornet "},
    {"cuRAND", "libcurand "},
    {"cuSOLVER", "libcusolver libcusolverMg libcusolverMp "},
    {"cuSPARSE", "libcusparse "},
    {"cuSPARSELt", "libcusparseLt "},
    {"cuTENSOR", "libcutensor libcutensorMg "},
    {"NCCL", "libnccl "},
    {"NPP", "libnppc libnppi* libnpps "},
    {"nvCOMP", "libnvcomp "},
    {"nvJPEG", "libnvjpeg libnvjpeg2k "},
    {"NVSHMEM", "libnvshmem libnvshmem_host nvshmem_bootstrap_* nvshmem_transport_* "},
    {"TensorRT", "libnvinfer* libnvonnxparser "},
    {"the display driver", "libnvcuvid libnvidia libnvoptix "},
};

std::string_view Before(std::string_view text, std::string_view ends) {
  // Unlike substr, this needs nothing of the C++ runtime.
  text.remove_suffix(text.size() - std::min(text.find_first_of(ends), text.size()));
  return text;
}

const char* ProductOfName(std::string_view name) {
  const std::string_view stem = Before(name, ".-");
  for (auto [product, stems] : kProducts) {
    while (!stems.empty()) {
      const std::string_view each = Before(stems, " ");
      if (each.ends_with('*') ? stem.starts_with(Before(each, "*")) : stem == each) return product;
      stems.remove_prefix(each.size() + 1);
    }
  }
  return nullptr;
}

}  // namespace

const char* NvidiaProductOf(const ElfFile& file, std::string_view path) {
  // A program is never one of them, whatever it is called. Only programs have this entry.
  if (file.FindDynamic(DT_DEBUG) != nullptr) return nullptr;
  if (const char* const product = ProductOfName(file.Soname())) return product;
  path.remove_prefix(path.rfind('/') + 1);
  return ProductOfName(path);
}

}  // namespace outboard::cuda::loader
