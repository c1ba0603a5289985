// Commands that leave work in flight while a test turns to other clients, and that start many clients.
#include <sys/wait.h>
#include <unistd.h>

#include <map>

#include "tests/programs/holder.h"

namespace gpumux::conformance {
namespace {

// Sets the second word, and then sleeps until the first is set or the time is up. It leaves the first in the third.
constexpr const char* kSleeper = R"(
.visible .entry work(.param .u64 words, .param .u64 nanoseconds) {
  .reg .u64 %at, %end, %now;
  .reg .u32 %flag;
  .reg .pred %unset, %again;
  ld.param.u64 %at, [words];
  ld.param.u64 %end, [nanoseconds];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
  st.volatile.u32 [%at+4], 1;
sleep:
  nanosleep.u32 1000000;
  ld.volatile.u32 %flag, [%at];
  mov.u64 %now, %globaltimer;
  setp.eq.u32 %unset, %flag, 0;
  setp.lt.and.u64 %again, %now, %end, %unset;
  @%again bra sleep;
  st.u32 [%at+8], %flag;
  ret;
})";

uint32_t* sleepers_words = nullptr;

// Answers once a kernel runs, which then lasts until "wake" or for so long.
std::string sleep_in_kernel(uint64_t milliseconds) {
  CUmodule module = nullptr;
  cudaStream_t stream = nullptr;
  uint64_t nanoseconds = milliseconds * 1'000'000;
  TRY(load_ptx(&module, kSleeper));
  TRY(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  TRY(cudaMalloc(reinterpret_cast<void**>(&sleepers_words), 12));
  TRY(cudaMemsetAsync(sleepers_words, 0, 12, stream));
  TRY(cudaStreamSynchronize(stream));
  std::array<void*, 2> params{&sleepers_words, &nanoseconds};
  TRY(cuLaunchKernel(function_of(module, "work"), 1, 1, 1, 1, 1, 1, 0, stream, params.data(), nullptr));
  return std::to_string(poll_until_ready([] {
    uint32_t started = 0;
    const cudaError_t status = cudaMemcpy(&started, sleepers_words + 1, 4, cudaMemcpyDeviceToHost);
    return status == cudaSuccess && started == 0 ? cudaErrorNotReady : status;
  }));
}

// Gives 1 if the kernel was still running.
std::string wake(uint64_t /*unused*/) {
  uint32_t word = 1;
  TRY(cudaMemcpy(sleepers_words, &word, 4, cudaMemcpyHostToDevice));
  TRY(cudaDeviceSynchronize());
  TRY(cudaMemcpy(&word, sleepers_words + 2, 4, cudaMemcpyDeviceToHost));
  return "0 " + std::to_string(word);
}

cudaStream_t begin_capture() {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  queue_delay(stream, 0);
  return stream;
}

// Leaves a capture open, with a second stream that has joined it.
std::string stay_in_capture(uint64_t /*unused*/) {
  cudaStream_t second = nullptr;
  TRY(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
  queue_join(second, begin_capture());
  queue_delay(second, 0);
  // The wait takes the captured calls to the server.
  return std::to_string(cudaStreamSynchronize(nullptr));
}

// Answers once a graph's host node runs, which then lasts for so long. More work waits behind it.
std::string stay_in_host_node(uint64_t milliseconds) {
  static Signal entered;
  static int length = 0;
  length = static_cast<int>(milliseconds);
  const auto stay = [](void* /*unused*/) {
    entered.post();
    sleep_ms(length);
  };
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t exec = nullptr;
  cudaStream_t stream = begin_capture();
  TRY(cudaLaunchHostFunc(stream, stay, nullptr));
  queue_delay(stream, 0);
  TRY(cudaStreamEndCapture(stream, &graph));
  TRY(cudaGraphInstantiate(&exec, graph));
  for (int replay = 0; replay < 2; ++replay) TRY(cudaGraphLaunch(exec, stream));
  queue_host(stream, [] {});
  return entered.wait() ? "0" : "-1";
}

// The driver loads a kernel's code at its first use, and that waits for a pool's other members.
std::string load_kernels(uint64_t /*unused*/) {
  cudaFuncAttributes attributes{};
  TRY(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(linger)));
  TRY(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(stir)));
  return std::to_string(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(store_word)));
}

std::string fault(uint64_t /*unused*/) {
  TRY(launch(store_word, {}, nullptr, nullptr, 1));
  return std::to_string(cudaDeviceSynchronize());
}

std::string multiprocessors(uint64_t /*unused*/) {
  int count = 0;
  cudaDeviceProp properties{};
  TRY(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
  TRY(cudaGetDeviceProperties(&properties, 0));
  return "0 " + std::to_string(count) + " " + std::to_string(properties.multiProcessorCount);
}

// How many clusters of four large blocks can run at once.
std::string clusters(uint64_t /*unused*/) {
  cudaLaunchAttribute size{.id = cudaLaunchAttributeClusterDimension};
  size.val.clusterDim = {4, 1, 1};
  const cudaLaunchConfig_t config{.gridDim = 4, .blockDim = 1024, .attrs = &size, .numAttrs = 1};
  int count = 0;
  TRY(cudaOccupancyMaxActiveClusters(&count, reinterpret_cast<const void*>(linger), &config));
  return "0 " + std::to_string(count);
}

// A child that leaves with memory, a stream and an event to its name. The parent must not have called CUDA.
int be_client() {
  void* memory = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  int status = round_trip();
  if (status == 0) status = cudaMalloc(&memory, MiB);
  if (status == 0) status = cudaMallocHost(&memory, KiB);
  if (status == 0) status = cudaStreamCreate(&stream);
  if (status == 0) status = cudaEventCreate(&event);
  return status != 0 ? status : cudaEventRecord(event, stream);
}

std::string clients_in_a_row(uint64_t count) {
  for (uint64_t client = 0; client < count; ++client) {
    const pid_t child = fork();
    if (child == 0) _exit(be_client() == 0 ? 0 : 1);
    int ending = 0;
    TRY(waitpid(child, &ending, 0) == child && ending == 0 ? 0 : -1);
  }
  return "0";
}

// Starts so many clients at once, which stay until this process ends. Gives STATUS:COUNT for each outcome.
std::string clients_together(uint64_t count) {
  std::array<int, 2> start{}, results{}, stay{};
  TRY(pipe(start.data()) | pipe(results.data()) | pipe(stay.data()));
  for (uint64_t client = 0; client < count; ++client) {
    const pid_t child = fork();
    TRY(child < 0 ? -1 : 0);
    if (child != 0) continue;
    close(start[1]);
    close(stay[1]);
    int outcome = 0;
    MUST(static_cast<int>(read(start[0], &outcome, 1)));
    outcome = be_client();
    _exit(write(results[1], &outcome, sizeof outcome) > 0 && read(stay[0], &outcome, 1) == 0 ? 0 : 1);
  }
  close(start[1]);
  std::map<int, int> outcomes;
  for (uint64_t client = 0; client < count; ++client) {
    int outcome = 0;
    TRY(read(results[0], &outcome, sizeof outcome) == sizeof outcome ? 0 : -1);
    ++outcomes[outcome];
  }
  std::string answer = "0";
  for (const auto& [outcome, times] : outcomes) answer += " " + std::to_string(outcome) + ":" + std::to_string(times);
  return answer;
}

constexpr auto kCompanyCommands = std::to_array<Command>({{"sleep", sleep_in_kernel},
                                                          {"wake", wake},
                                                          {"capture", stay_in_capture},
                                                          {"host-node", stay_in_host_node},
                                                          {"load-kernels", load_kernels},
                                                          {"fault", fault},
                                                          {"multiprocessors", multiprocessors},
                                                          {"clusters", clusters},
                                                          {"in-a-row", clients_in_a_row},
                                                          {"together", clients_together}});

}  // namespace

std::span<const Command> company_commands() { return kCompanyCommands; }

}  // namespace gpumux::conformance
