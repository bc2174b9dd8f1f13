// Thrust and CUB on 100 million items.

#include <thrust/device_vector.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <cub/device/device_histogram.cuh>

#include "check.cuh"

constexpr int kItems = 100'000'000, kKeys = 1000;

// Each key comes equally often, as 7,919 is prime.
struct Key {
  __device__ int operator()(long long i) const { return i * 7919 % kKeys; }
};

int main() {
  thrust::device_vector<int> keys(kItems), distinct(kKeys), counts(kKeys), bins(10);
  thrust::tabulate(keys.begin(), keys.end(), Key());

  size_t bytes = 0;
  const auto histogram = [&](void* scratch) {
    return cub::DeviceHistogram::HistogramEven(scratch, bytes, keys.data().get(), bins.data().get(),
                                               11, 0, kKeys, kItems);
  };
  CHECK(histogram(nullptr));
  CHECK(histogram(Zeros<char>(bytes)));
  std::printf("histogram %d %d\n", int{bins.front()}, int{bins.back()});

  thrust::sort(keys.begin(), keys.end());
  std::printf("sort %d %d\n", thrust::is_sorted(keys.begin(), keys.end()), int{keys[kItems / 2]});

  const auto ends =
      thrust::reduce_by_key(keys.begin(), keys.end(), thrust::make_constant_iterator(1),
                            distinct.begin(), counts.begin());
  std::printf("reduce by key %td %d\n", ends.first - distinct.begin(), int{counts[123]});

  thrust::device_vector<long long> sums(keys.begin(), keys.end());
  thrust::inclusive_scan(sums.begin(), sums.end(), sums.begin());
  std::printf("scan %lld\n", static_cast<long long>(sums.back()));
}
