// What common calls cost through whichever libcuda.so.1 is loaded. It uses the driver API alone and checks results.
//
// Usage: bench_calls [--driver FILE] [--device N] [--quick] [--calls-only | --steps N] [--idle]
// With --idle it ends by printing "pids?", reading the worker's and the daemon's from stdin, and resting for a second.
#include <unistd.h>

#include <array>
#include <cstring>
#include <ctime>
#include <random>
#include <span>
#include <string_view>
#include <thread>

#include "bench/driver.h"

namespace gpumux::bench {
namespace {

constexpr const char* kCountingKernel = R"(
.version 7.8
.target sm_75
.address_size 64
.visible .entry count(.param .u64 counter) {
  .reg .u64 %address;
  .reg .u32 %value;
  ld.param.u64 %address, [counter];
  ld.global.u32 %value, [%address];
  add.u32 %value, %value, 1;
  st.global.u32 [%address], %value;
  ret;
}
)";

struct Options {
  const char* driver = "libcuda.so.1";
  int device = 0;
  bool quick = false;
  size_t steps = 0;  // So many, and nothing else.
  bool calls_only = false;
  bool idle = false;
};

Options parse(std::span<char*> arguments) {
  Options options;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view flag = arguments[i];
    const bool has_value = i + 1 < arguments.size();
    if (flag == "--steps" && has_value) {
      options.steps = std::strtoul(arguments[++i], nullptr, 10);
    } else if (flag == "--quick") {
      options.quick = true;
    } else if (flag == "--calls-only") {
      options.calls_only = true;
    } else if (flag == "--idle") {
      options.idle = true;
    } else if (flag == "--driver" && has_value) {
      options.driver = arguments[++i];
    } else if (flag == "--device" && has_value) {
      options.device = std::atoi(arguments[++i]);
    } else {
      fail("usage: bench_calls [--driver FILE] [--device N] [--quick] [--calls-only | --steps N] [--idle]");
    }
  }
  return options;
}

double resident_mib() {
  FILE* file = std::fopen("/proc/self/statm", "r");
  double pages = 0;
  if (file == nullptr || std::fscanf(file, "%*f %lf", &pages) != 1) fail("cannot read /proc/self/statm");
  std::fclose(file);
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

double cpu_seconds(pid_t process) {
  clockid_t clock{};
  timespec used{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    fail("cannot read the CPU time of process " + std::to_string(process));
  }
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

class Workload {
 public:
  explicit Workload(const Options& options) : divisor_(options.quick ? 64 : 1) {
    report("start_ms", microseconds([&] {
                         use_device(options.device);
                         CALL(cuMemAlloc, &counter_, 256);
                       }) / 1e3);
    CUmodule module = nullptr;
    CALL(cuModuleLoadData, &module, kCountingKernel);
    CALL(cuModuleGetFunction, &kernel_, module, "count");
    CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    CALL(cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING);
    CALL(cuMemsetD32, counter_, 0, 1);
    CALL(cuCtxSynchronize);
  }

  void launches() {
    constexpr int kBurst = 500;
    std::vector<double> caller;
    const double sustained = median_microseconds(42 / divisor_, [&] {
      caller.push_back(microseconds([&] {
        for (int i = 0; i < kBurst; ++i) launch();
      }));
      wait();
    });
    report("launch_caller_us", median(caller) / kBurst);
    report("launch_sustained_us", sustained / kBurst);
    time("launch_and_wait_us", 2000, [&] {
      launch();
      wait();
    });
    time("read_4_bytes_us", 2000, [&] { CALL(cuMemcpyDtoH, &counted_, counter_, sizeof counted_); });
    check_count();
  }

  void objects() {
    time("event_record_us", 2000, [&] { CALL(cuEventRecord, event_, stream_); });
    time("event_create_destroy_us", 2000, [] {
      CUevent event = nullptr;
      CALL(cuEventCreate, &event, 0);
      CALL(cuEventDestroy, event);
    });
    time("alloc_free_us", 500, [] {
      CUdeviceptr memory = 0;
      CALL(cuMemAlloc, &memory, 1 << 20);
      CALL(cuMemFree, memory);
    });
  }

  // Like one step of inference: a small input, many kernels, a few events and a tiny result.
  void steps(size_t count) {
    const std::vector<char> input(4096, 1);
    CUdeviceptr device_input = 0;
    CALL(cuMemAlloc, &device_input, input.size());
    time("step_us", count, [&] {
      CALL(cuMemcpyHtoDAsync, device_input, input.data(), input.size(), stream_);
      for (int i = 0; i < 200; ++i) {
        launch();
        if (i % 20 == 0) CALL(cuEventRecord, event_, stream_);
      }
      CALL(cuMemcpyDtoHAsync, &counted_, counter_, sizeof counted_, stream_);
      wait();
    });
    check_count();
  }

  // The step's launches again, as a graph.
  void graphs() {
    constexpr uint32_t kLaunches = 200;
    CUgraph graph = nullptr;
    CUgraphExec exec = nullptr;
    CALL(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (uint32_t i = 0; i < kLaunches; ++i) launch();
    launched_ -= kLaunches;
    CALL(cuStreamEndCapture, stream_, &graph);
    CALL(cuGraphInstantiate, &exec, graph, 0);
    time("graph_replay_us", 500, [&] {
      CALL(cuGraphLaunch, exec, stream_);
      launched_ += kLaunches;
      wait();
    });
    CALL(cuMemcpyDtoH, &counted_, counter_, sizeof counted_);
    check_count();
    CALL(cuGraphExecDestroy, exec);
    CALL(cuGraphDestroy, graph);
  }

  // The data is random, so compression cannot help.
  void copies() {
    const size_t size = (size_t{256} << 20) / divisor_;
    const auto rate = [&](const char* name, auto&& copy) {
      report(name, gigabytes_per_second(size, median_microseconds(3, copy)));
    };
    CUdeviceptr memory = 0;
    CALL(cuMemAlloc, &memory, size);
    std::vector<uint64_t> sent(size / sizeof(uint64_t));
    std::vector<uint64_t> received(sent.size());
    std::generate(sent.begin(), sent.end(), std::mt19937_64(1));

    rate("pageable_up_gbps", [&] {
      CALL(cuMemcpyHtoD, memory, sent.data(), size);
      CALL(cuCtxSynchronize);
    });
    rate("pageable_down_gbps", [&] { CALL(cuMemcpyDtoH, received.data(), memory, size); });
    if (received != sent) fail("wrong result: pageable copies changed the data");

    // A word changes before each upload and one is read after each download, so neither can be skipped or put off.
    uint64_t* pinned = nullptr;
    CALL(cuMemAllocHost, reinterpret_cast<void**>(&pinned), size);
    std::memcpy(pinned, sent.data(), size);
    rate("pinned_up_gbps", [&] {
      pinned[0] = ++sent[0];
      CALL(cuMemcpyHtoDAsync, memory, pinned, size, stream_);
      wait();
    });
    std::memset(pinned, 0, size);
    rate("pinned_down_gbps", [&] {
      CALL(cuMemcpyDtoHAsync, pinned, memory, size, stream_);
      wait();
      if (pinned[sent.size() - 1] != sent.back()) fail("wrong result: a pinned download was late");
    });
    if (std::memcmp(pinned, sent.data(), size) != 0) fail("wrong result: pinned copies changed the data");
    CALL(cuMemFreeHost, pinned);
    CALL(cuMemFree, memory);
  }

 private:
  void launch() {
    std::array<void*, 1> arguments = {&counter_};
    CALL(cuLaunchKernel, kernel_, 1, 1, 1, 1, 1, 1, 0, stream_, arguments.data(), nullptr);
    ++launched_;
  }

  void wait() { CALL(cuStreamSynchronize, stream_); }

  template <typename Work>
  void time(const char* name, size_t runs, Work&& work) {
    report(name, median_microseconds(runs / divisor_, work));
  }

  void check_count() const {
    if (counted_ == launched_) return;
    fail("wrong result: " + std::to_string(counted_) + " of " + std::to_string(launched_) + " launches ran");
  }

  size_t divisor_;
  CUdeviceptr counter_ = 0;
  CUfunction kernel_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  uint32_t launched_ = 0;
  uint32_t counted_ = 0;
};

void idle() {
  std::puts("pids?");
  std::fflush(stdout);
  constexpr std::array kNames = {"idle_client_percent", "idle_worker_percent", "idle_daemon_percent"};
  std::array<pid_t, 3> processes = {getpid()};
  if (std::scanf("%d %d", &processes[1], &processes[2]) != 2) fail("expected two process ids on stdin");

  using namespace std::chrono_literals;
  std::this_thread::sleep_for(100ms);  // Lets the last call's spinning end.
  std::array<double, 3> before{};
  std::transform(processes.begin(), processes.end(), before.begin(), cpu_seconds);
  const double seconds = microseconds([] { std::this_thread::sleep_for(1s); }) / 1e6;
  for (size_t i = 0; i < processes.size(); ++i)
    report(kNames[i], (cpu_seconds(processes[i]) - before[i]) / seconds * 100);
}

void run(const Options& options) {
  const double resident_before = resident_mib();
  open_driver(options.driver);
  Workload workload(options);
  if (options.steps != 0) return workload.steps(options.steps);
  // A server makes its next spare's context just after a client starts, and that slows every other on the GPU.
  if (!options.quick) std::this_thread::sleep_for(std::chrono::seconds(1));
  workload.launches();
  workload.objects();
  workload.steps(202);
  workload.graphs();
  report("rss_mib", resident_mib() - resident_before);
  if (options.calls_only) return;
  workload.copies();
  report("rss_after_copies_mib", resident_mib() - resident_before);
  if (options.idle) idle();
}

}  // namespace
}  // namespace gpumux::bench

int main(int argc, char** argv) { gpumux::bench::run(gpumux::bench::parse({argv, static_cast<size_t>(argc)})); }
