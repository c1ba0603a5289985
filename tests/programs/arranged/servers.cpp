// Several devices, tenants, quotas, and what gpumux alone promises.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "tests/programs/builder.h"
#include "tests/programs/graph.h"
#include "tests/programs/partner.h"
#include "tests/programs/support.h"

namespace gpumux::conformance {
namespace {

constexpr uint32_t kCount = 1000;
constexpr size_t kBytes = kCount * sizeof(uint32_t);

CASE(two_devices) {
  int value = 0;
  MUST(cudaGetDeviceCount(&value));
  EQUAL(2, value);
  const Words words = noise_words(kCount, 1);
  const DeviceBuffer first(words);
  void* managed = nullptr;
  MUST(cudaMallocManaged(&managed, kBytes));
  MUST(cudaSetDevice(1));
  const DeviceBuffer second(kBytes);
  MUST(cudaMemcpyPeer(second, 1, first, 0, kBytes));
  queue_stir(nullptr, second, kCount, 1);
  SAME("copied", second.read().data(), after_stir(words, 1));
  MUST(cudaMemcpy2D(second, 8, first, 8, 8, kBytes / 8, cudaMemcpyDefault));
  SAME("rows", second.read().data(), words);
  MUST(cudaDeviceCanAccessPeer(&value, 1, 0));
  EQUAL(1, value);
  PROBE(cudaErrorPeerAccessNotEnabled, cudaDeviceDisablePeerAccess(0));
  MUST(cudaDeviceEnablePeerAccess(0, 0));
  PROBE(cudaErrorPeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(0, 0));
  queue_stir(nullptr, first, kCount, 2);
  MUST(launch(store_word, {1, 1}, nullptr, static_cast<uint32_t*>(managed), 4));
  SAME("in place", first.read().data(), after_stir(words, 2));
  EQUAL(4, *static_cast<uint32_t*>(managed));
  cudaPointerAttributes attributes{};
  MUST(cudaPointerGetAttributes(&attributes, first));
  EQUAL(0, attributes.device);
}

// The partner connects to OTHER_SERVER, which is another listener of the same daemon.
CASE(other_tenant_is_refused) {
  const auto owner = [](const Line& line) {
    const DeviceBuffer memory(kBytes);
    const Event event(cudaEventInterprocess | cudaEventDisableTiming);
    cudaIpcMemHandle_t memory_handle{};
    cudaIpcEventHandle_t event_handle{};
    MUST(cudaIpcGetMemHandle(&memory_handle, memory));
    MUST(cudaIpcGetEventHandle(&event_handle, event));
    line.send(memory_handle);
    line.send(event_handle);
    EQUAL(cudaErrorNotPermitted, line.receive<cudaError_t>());
    EQUAL(cudaErrorNotPermitted, line.receive<cudaError_t>());
    EQUAL(cudaErrorInvalidResourceHandle, line.receive<cudaError_t>());
  };
  with_partner(owner, [](const Line& line) {
    setenv("GPUMUX_SERVER", std::getenv("OTHER_SERVER"), 1);
    void* memory = nullptr;
    cudaEvent_t event = nullptr;
    auto handle = line.receive<cudaIpcMemHandle_t>();
    line.send(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess));
    line.send(cudaIpcOpenEventHandle(&event, line.receive<cudaIpcEventHandle_t>()));
    handle.reserved[10] ^= 1;
    line.send(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess));
    CHECK(round_trip() == 0);
  });
}

// Under a quota of 64 MiB. Each request would fit alone, so it is the server that refuses.
CASE(quota_covers_every_route) {
  constexpr size_t kSize = 40 * MiB;
  const DeviceBuffer held(kSize);
  void* memory = nullptr;
  PROBE(cudaErrorMemoryAllocation, cudaMallocManaged(&memory, kSize));
  PROBE(cudaErrorMemoryAllocation, cudaMallocAsync(&memory, kSize, nullptr));
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle piece = 0;
  PROBE(CUDA_ERROR_OUT_OF_MEMORY, cuMemCreate(&piece, kSize, &properties, 0));
  const cudaChannelFormatDesc format{32, 0, 0, 0, cudaChannelFormatKindFloat};
  cudaArray_t array = nullptr;
  cudaMipmappedArray_t mipmap = nullptr;
  PROBE(cudaErrorMemoryAllocation, cudaMallocArray(&array, &format, 4096, 2560));
  PROBE(cudaErrorMemoryAllocation, cudaMallocMipmappedArray(&mipmap, &format, {4096, 2560, 0}, 2));
  Builder graph;
  cudaMemAllocNodeParams node{
      .poolProps = {.allocType = cudaMemAllocationTypePinned, .location = {cudaMemLocationTypeDevice, 0}},
      .bytesize = kSize};
  graph.add(cudaGraphAddMemAllocNode, {}, &node);
  cudaGraphExec_t exec = nullptr;
  PROBE(cudaErrorMemoryAllocation, cudaGraphInstantiate(&exec, graph));
  // What is left can be had again and again, by any route.
  for (int round = 0; round < 3; ++round) {
    MUST(cudaMallocArray(&array, &format, 4096, 1280));
    MUST(cudaFreeArray(array));
    MUST(cudaMallocAsync(&memory, kSize / 2, nullptr));
    MUST(cudaFreeAsync(memory, nullptr));
    MUST(cuMemCreate(&piece, kSize / 2, &properties, 0));
    MUST(cuMemRelease(piece));
  }
}

// What an attribute offers works, and what it does not is refused.
CASE(attributes_tell_the_truth) {
  use_primary_context();
  const auto agrees = [](CUdevice_attribute which, int status) {
    int offered = 0;
    MUST(cuDeviceGetAttribute(&offered, which, 0));
    say(std::to_string(which) + " is " + std::to_string(offered) + ", and the call gives " + std::to_string(status));
    CHECK((offered != 0) == (status == 0));
  };
  CUdeviceptr address = 0;
  agrees(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, cuMemAllocManaged(&address, 16, CU_MEM_ATTACH_GLOBAL));
  agrees(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, cuMemAllocAsync(&address, 16, nullptr));
  const auto create = [](CUmemAllocationHandleType type, CUmemLocationType place) {
    const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, type, {place, 0}};
    CUmemGenericAllocationHandle piece = 0;
    return cuMemCreate(&piece, 2 * MiB, &properties, 0);
  };
  agrees(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
         create(CU_MEM_HANDLE_TYPE_NONE, CU_MEM_LOCATION_TYPE_DEVICE));
  agrees(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
         create(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CU_MEM_LOCATION_TYPE_DEVICE));
  agrees(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
         create(CU_MEM_HANDLE_TYPE_FABRIC, CU_MEM_LOCATION_TYPE_DEVICE));
  agrees(CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
         create(CU_MEM_HANDLE_TYPE_NONE, CU_MEM_LOCATION_TYPE_HOST_NUMA));
  const CUmemPoolProps on_host{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_HOST}};
  CUmemoryPool pool = nullptr;
  agrees(CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED, cuMemPoolCreate(&pool, &on_host));
  CUevent event = nullptr;
  agrees(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
         cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
  const CUDA_ARRAY3D_DESCRIPTOR sparse{512, 512, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SPARSE};
  CUarray array = nullptr;
  agrees(CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, cuArray3DCreate(&array, &sparse));
  const CUmulticastObjectProp pair{2, 2 * MiB};
  size_t granularity = 0;
  agrees(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
         cuMulticastGetGranularity(&granularity, &pair, CU_MULTICAST_GRANULARITY_MINIMUM));
  agrees(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, cuStreamWriteValue64(nullptr, address, 1, 0));
  agrees(CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK, cuMemBatchDecompressAsync(nullptr, 0, 0, nullptr, nullptr));
}

CASE(limits_are_refused_at_once) {
  Builder graph;
  const cudaGraphNode_t node = graph.add(cudaGraphAddEmptyNode, {});
  cudaGraphNode_t none = nullptr;
  PROBE(cudaErrorInvalidValue, cudaGraphAddEmptyNode(&none, graph, &node, SIZE_MAX));
  PROBE(cudaErrorInvalidValue, cudaGraphAddEmptyNode(&none, graph, &none, 1));
  MUST(cudaGraphDestroyNode(node));
  cudaGraphNodeType type{};
  PROBE(cudaErrorInvalidValue, cudaGraphNodeGetType(node, &type));
  cudaGraph_t nested = graph;
  for (int depth = 0; depth < 70; ++depth) {
    cudaGraph_t outer = nullptr;
    MUST(cudaGraphCreate(&outer, 0));
    MUST(cudaGraphAddChildGraphNode(&none, outer, nullptr, 0, std::exchange(nested, outer)));
  }
  cudaGraphExec_t exec = nullptr;
  PROBE(cudaErrorNotSupported, cudaGraphInstantiate(&exec, nested));
  const DeviceBuffer memory(kBytes);
  PROBE(cudaErrorInvalidValue, cudaMemcpy2D(memory, 1 << 30, memory, 1 << 30, 4, SIZE_MAX, cudaMemcpyDeviceToDevice));
  CUdeviceptr address = 0;
  PROBE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAddressReserve(&address, kImpossibleSize, 0, 0, 0));
  EQUAL(0, round_trip());
}

CASE(system_call_reads_large_managed_memory) {
  void* memory = nullptr;
  MUST(cudaMallocManaged(&memory, 4 * MiB));
  MUST(launch(store_word, {1, 1}, nullptr, static_cast<uint32_t*>(memory), 0x0a216968));
  MUST(cudaDeviceSynchronize());
  if (write(STDOUT_FILENO, memory, 4) < 0) say(errno == EFAULT ? "EFAULT" : "another error");
}

CASE(capture_launches) {
  const Stream stream;
  const DeviceBuffer turns(sizeof(Turns));
  const auto count = static_cast<uint32_t>(argument_or(1000));
  MUST(launch(take_turn, {1, 1}, stream, turns, 0));
  const Graph graph(stream, [&] {
    for (uint32_t turn = 1; turn <= count; ++turn) MUST(launch(take_turn, {1, 1}, stream, turns, turn));
  });
  graph.replay(stream);
  CHECK(turns.word(0) == count + 1 && turns.word(1) == 0);
}

// For a quota of 32 MiB, with spill. The stream goes on only after the allocation has returned.
CASE(spilling_waits_for_no_stream) {
  warm_up();
  const HostBuffer flag(Host::allocated, 4, true);
  const Stream stream(cudaStreamNonBlocking);
  void* pooled = nullptr;
  void* large = nullptr;
  MUST(cudaMallocAsync(&pooled, 4 * MiB, stream));
  MUST(cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(flag.on_device()), 1, CU_STREAM_WAIT_VALUE_EQ));
  MUST(cudaFreeAsync(pooled, stream));
  MUST(cudaMalloc(&large, 64 * MiB));
  EQUAL(cudaErrorNotReady, cudaStreamQuery(stream));
  *static_cast<volatile uint32_t*>(flag.words()) = 1;
  MUST(cudaStreamSynchronize(stream));
}

}  // namespace
}  // namespace gpumux::conformance
