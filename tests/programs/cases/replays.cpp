// Replays of graphs beside other streams, host functions and limits.
#include <utility>
#include "tests/programs/builder.h"

namespace gpumux::conformance {
namespace {

void capture_into(Builder& graph, cudaStream_t stream, const std::function<void()>& body) {
  cudaGraph_t ended = nullptr;
  MUST(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  body();
  MUST(cudaStreamEndCapture(stream, &ended));
  MUST(cudaGraphInstantiate(&graph.exec, graph));
}

cudaGraphNode_t only_node(cudaGraph_t graph) {
  cudaGraphNode_t node = nullptr;
  size_t count = 1;
  MUST(cudaGraphGetNodes(graph, &node, &count));
  return node;
}

CASE(replays_with_many_host_nodes_pile_up) {
  warm_up();
  const Stream stream;
  const DeviceBuffer word(4);
  int calls = 0;
  Builder graph;
  capture_into(graph, stream, [&] {
    for (int i = 0; i < 30; ++i) {
      MUST(cudaLaunchHostFunc(
          stream, [](void* count) { ++*static_cast<int*>(count); }, &calls));
      queue_stir(stream, word, 1, 1);
    }
  });
  MUST(cudaGraphUpload(graph.exec, stream));
  for (int i = 0; i < 50; ++i) MUST(cudaGraphLaunch(graph.exec, stream));
  MUST(cudaGraphExecDestroy(std::exchange(graph.exec, nullptr)));
  MUST(cudaStreamSynchronize(stream));
  EQUAL(1500, calls);
}

CASE(replay_carries_host_memory_across_event_nodes) {
  warm_up();
  const Stream stream(cudaStreamNonBlocking);
  const Stream other(cudaStreamNonBlocking);
  const Event filled;
  const Event copied;
  const DeviceBuffer device(4);
  const HostBuffer in(Host::registered, 4);
  const HostBuffer out(Host::registered, 4);
  Builder graph;
  capture_into(graph, stream, [&] {
    MUST(cudaStreamWaitEvent(stream, filled, cudaEventWaitExternal));
    queue_copy(stream, device, in, 4);
    queue_copy(stream, out, device, 4);
    MUST(cudaEventRecordWithFlags(copied, stream, cudaEventRecordExternal));
    queue_delay(stream);
  });
  queue_host(other, [&] {
    sleep_ms(20);
    *in.words() = 42;
  });
  MUST(cudaEventRecord(filled, other));
  MUST(cudaGraphLaunch(graph.exec, stream));
  MUST(cudaStreamWaitEvent(other, copied));
  MUST(cudaStreamSynchronize(other));
  EQUAL(42, *out.words());
  MUST(cudaStreamSynchronize(stream));
}

CASE(replay_waits_for_a_value_from_the_cpu) {
  const Stream stream;
  const HostBuffer flag(Host::registered, 8, true);
  const auto address = reinterpret_cast<CUdeviceptr>(flag.on_device());
  std::array<CUstreamBatchMemOpParams, 2> batch{};
  batch[0].waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, address, {1}, CU_STREAM_WAIT_VALUE_EQ};
  batch[1].writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address + 4, {7}};
  Builder graph;
  capture_into(graph, stream, [&] { MUST(cuStreamBatchMemOp(stream, batch.size(), batch.data(), 0)); });
  MUST(cudaGraphLaunch(graph.exec, stream));
  *static_cast<volatile uint32_t*>(flag.words()) = 1;
  MUST(cudaStreamSynchronize(stream));
  EQUAL(7, flag.words()[1]);
}

CASE(captured_copy_can_be_changed) {
  const Stream stream;
  const DeviceBuffer device(Words{5, 6});
  const HostBuffer host(Host::allocated, 8);
  Builder graph;
  capture_into(graph, stream, [&] { MUST(cudaMemcpyAsync(host, device, 4, cudaMemcpyDeviceToHost, stream)); });
  MUST(cudaGraphExecMemcpyNodeSetParams1D(graph.exec, only_node(graph), host.words() + 1, device.words() + 1, 4,
                                          cudaMemcpyDeviceToHost));
  graph.run(stream);
  SAME("result", host.words(), (Words{0, 6}));
}

CASE(captured_and_built_nodes_stand_in_for_each_other) {
  warm_up();
  const Stream stream;
  const DeviceBuffer device(Words{0});
  Builder graph;
  capture_into(graph, stream, [&] { MUST(launch(stir, {}, stream, device, 1, 1)); });
  MUST(cudaGraphExecKernelNodeSetParams(graph.exec, only_node(graph), Stir(device, 1, 2).params()));
  graph.run(stream);
  Builder built;
  built.stir({}, device, 1, 3);
  cudaGraphExecUpdateResultInfo info{};
  MUST(cudaGraphExecUpdate(graph.exec, built, &info));
  graph.run(stream);
  MUST(cudaGraphKernelNodeSetParams(only_node(graph), Stir(device, 1, 4).params()));
  MUST(cudaGraphExecUpdate(graph.exec, graph, &info));
  graph.run(stream);
  EQUAL(stirred(stirred(stirred(0, 2), 3), 4), device.word());
}

CASE(calls_go_on_beside_a_waiting_host_node) {
  warm_up();
  const Stream stream(cudaStreamNonBlocking);
  void* pooled = nullptr;
  MUST(cudaMallocAsync(&pooled, 4, stream));
  MUST(cudaStreamSynchronize(stream));
  struct Gate {
    Signal opened;
    bool in_time = false;
  } gate;
  Builder graph;
  capture_into(graph, stream, [&] {
    const auto wait = [](void* data) { static_cast<Gate*>(data)->in_time = static_cast<Gate*>(data)->opened.wait(); };
    MUST(cudaLaunchHostFunc(stream, wait, &gate));
  });
  MUST(cudaGraphLaunch(graph.exec, stream));
  int blocks = 0;
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, entry(stir), 64, 0));
  MUST(cudaFree(pooled));
  gate.opened.post();
  MUST(cudaStreamSynchronize(stream));
  EQUAL(true, gate.in_time);
}

CASE(replay_can_free_what_the_last_left) {
  const Stream stream;
  void* memory = nullptr;
  Builder graph;
  capture_into(graph, stream, [&] {
    MUST(cudaMallocAsync(&memory, 4, stream));
    MUST(cudaMemsetAsync(memory, 3, 4, stream));
  });
  MUST(cudaGraphExecDestroy(graph.exec));
  MUST(cudaGraphInstantiateWithFlags(&graph.exec, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch));
  graph.run(stream);
  graph.run(stream);
  uint32_t word = 0;
  MUST(cudaMemcpy(&word, memory, 4, cudaMemcpyDefault));
  EQUAL(0x03030303, word);
  MUST(cudaFree(memory));
}

CASE(graphs_need_no_context) {
  CUgraph graph = nullptr;
  MUST(cuInit(0));
  PROBE(CUDA_SUCCESS, cuGraphCreate(&graph, 0));
  const Builder outlives_the_reset;
  MUST(cudaDeviceReset());
}

CASE(reset_restores_limits) {
  size_t first = 0;
  size_t later = 0;
  MUST(cudaDeviceGetLimit(&first, cudaLimitStackSize));
  MUST(cudaDeviceSetLimit(cudaLimitStackSize, 2 * first));
  MUST(cudaDeviceReset());
  MUST(cudaDeviceGetLimit(&later, cudaLimitStackSize));
  EQUAL(first, later);
}

}  // namespace
}  // namespace gpumux::conformance
