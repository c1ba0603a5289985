#include "cli/bench/workload.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "cli/child.h"
#include "cli/copier.h"

namespace gpumux::cli::benchmark {
namespace {

constexpr unsigned kKernelThreads = 32;

// A fixed amount of arithmetic, after which thread 0 adds one to the counter. The store never happens, but the compiler
// cannot know that, and so keeps the loop.
constexpr const char* kKernel = R"(.version 7.0
.target sm_52
.address_size 64
.visible .entry work(.param .u64 counter) {
  .reg .u64 %counter;
  .reg .u32 %left, %thread;
  .reg .f32 %kept;
  .reg .pred %p;
  ld.param.u64 %counter, [counter];
  mov.u32 %thread, %tid.x;
  cvt.rn.f32.u32 %kept, %thread;
  mov.u32 %left, 1024;
again:
  fma.rn.f32 %kept, %kept, 0f3F000000, 0f3F800000;
  sub.u32 %left, %left, 1;
  setp.ne.u32 %p, %left, 0;
  @%p bra again;
  setp.eq.f32 %p, %kept, 0fBF800000;
  @%p st.global.f32 [%counter], %kept;
  setp.eq.u32 %p, %thread, 0;
  @%p red.global.add.u32 [%counter], 1;
  ret;
}
)";

class Workload {
 public:
  explicit Workload(Driver driver) : driver_(std::move(driver)) {}

  Result<> prepare(Answer& answer) {
    driver_.device_name().copy(answer.device.data(), answer.device.size() - 1);
    CUmodule module = nullptr;
    GPUMUX_DRIVE(driver_, cuModuleLoadData, &module, kKernel);
    GPUMUX_DRIVE(driver_, cuModuleGetFunction, &kernel_, module, "work");
    GPUMUX_DRIVE(driver_, cuMemAlloc, &counter_, sizeof launched_);
    GPUMUX_DRIVE(driver_, cuMemsetD32Async, counter_, 0, 1, driver_.stream());
    return request();
  }

  Result<> obey(const Order& order, Answer& answer) {
    if (order.kind == Order::Kind::requests) return make_requests(order, answer);
    Copier copier(driver_, order.size, order.kind == Order::Kind::pinned_copies);
    repeat(order.duration, answer.uploads, [&] { return copier.upload(); });
    repeat(order.duration, answer.downloads, [&] { return copier.download(); });
    return copier.check();
  }

 private:
  // The first run is a warm-up, unless it is so slow that it must be the only one.
  template <class Timed>
  void repeat(double duration, Histogram& times, const Timed& timed) {
    constexpr double kSlowRun = 1;
    if (const double first = timed(); first > std::max(duration, kSlowRun)) return times.add(first);
    while (driver_.state() && times.sum() < duration) times.add(timed());
  }

  Result<> make_requests(const Order& order, Answer& answer) {
    std::this_thread::sleep_for(std::chrono::duration<double>(order.start - seconds_now()));
    answer.end = seconds_now();
    do {
      if (auto done = request(); !done) return done;
      const double start = std::exchange(answer.end, seconds_now());
      answer.requests.add(answer.end - start);
    } while (answer.end < order.start + order.duration);
    return {};
  }

  Result<> request() {
    void* argument = &counter_;
    for (unsigned i = 0; i < kLaunchesInRequest; ++i, ++launched_)
      GPUMUX_DRIVE(driver_, cuLaunchKernel, kernel_, 1, 1, 1, kKernelThreads, 1, 1, 0, driver_.stream(), &argument,
                   nullptr);
    uint32_t counted = 0;
    GPUMUX_DRIVE(driver_, cuMemcpyDtoHAsync, &counted, counter_, sizeof counted, driver_.stream());
    GPUMUX_DRIVE(driver_, cuStreamSynchronize, driver_.stream());
    if (!driver_.state() || counted == launched_) return driver_.state();
    return fail("wrong result: {} of {} kernels ran", counted, launched_);
  }

  Driver driver_;
  CUfunction kernel_ = nullptr;
  CUdeviceptr counter_ = 0;
  uint32_t launched_ = 0;
};

Result<> check_native(const std::string& library) {
  if (const auto loaded = load_library(library); !loaded)
    return fail("--native needs NVIDIA's driver on this host: {}", loaded.error().message);
  if (::dlopen("libgpumux_client.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return {};
  return fail(
      "--native needs NVIDIA's driver, but the {} that loads here is gpumux's; run it outside `gpumux run`, "
      "without gpumux's folder in LD_LIBRARY_PATH",
      library);
}

Result<Driver> start_driver(const ClientSetup& setup) {
  ::setenv("GPUMUX_POOL", setup.pool.c_str(), 1);
  return (setup.native ? check_native(setup.library) : Result<>{}).and_then([&] {
    return Driver::start(setup.library);
  });
}

}  // namespace

void obey_orders(const ClientSetup& setup, const Fd& socket) {
  LibraryLog log;
  Answer answer;
  // The client ends after a fault.
  const auto reply = [&](const Result<>& outcome) {
    if (!outcome) {
      const Error& error = outcome.error();
      answer.status = error.status;
      const std::string cause = error.status != 0 ? log.take_or(error.message) : error.message;
      cause.copy(answer.fault.data(), answer.fault.size() - 1);
    }
    if (::send(socket.get(), &answer, sizeof answer, MSG_NOSIGNAL) < 0 || !outcome) ::_exit(0);
    answer = {};
    log.take_or("");
  };
  try {
    auto driver = start_driver(setup);
    if (!driver) reply(tl::unexpected(driver.error()));
    Workload workload(std::move(*driver));
    reply(workload.prepare(answer));
    for (Order order{}; ::recv(socket.get(), &order, sizeof order, 0) == sizeof order;)
      reply(workload.obey(order, answer));
  } catch (const std::exception& error) {
    reply(fail("{}", error.what()));
  }
  ::_exit(0);
}

}  // namespace gpumux::cli::benchmark
