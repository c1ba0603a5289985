#include "server/worker/dispatcher.h"

#include <algorithm>

#include "wire/size.h"
#include "wire/spin.h"

namespace gpumux::worker {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kUnreadPatches = 4;

// Nothing wakes us when the GPU finishes. Looking again after a small part of the time already spent keeps both the
// delay and the CPU's load small.
std::chrono::nanoseconds polling_interval(std::chrono::nanoseconds waited) {
  return std::clamp<std::chrono::nanoseconds>(waited / 128, 5us, 1ms);
}

}  // namespace

template <class Family, class... Messages>
void Dispatcher::route(Family& family, Handles<Messages...> /*commands*/) {
  ((routes_.at(msg::kOpcode<Messages>) = [&family](Bytes frame) -> Result<> {
     const Messages* message = wire::read<Messages>(frame);
     if (message == nullptr) return fail("it does not verify");
     return family.handle(*message);
   }),
   ...);
}

template <class... Families>
void Dispatcher::route_all(Families&... families) {
  (route(families, typename Families::Commands{}), ...);
}

Dispatcher::Dispatcher(Session& session, Fd pinned_file)
    : session_(session), memory_(session, std::move(pinned_file)), routes_(wire::known_opcodes().size() + 1) {
  route_all(*this, memory_, virtual_memory_, tensor_maps_, transfers_, arrays_, textures_, box_copies_, linker_,
            modules_, launches_, streams_, shared_events_, stream_controls_, host_calls_, graph_memory_, graphs_,
            captures_, graph_execs_, calls_, library_calls_);
}

Result<> Dispatcher::handle(const msg::Greet& message) {
  const std::vector<uint16_t> forwarded = Calls::opcodes();
  std::vector<uint16_t> common = wire::elements(message.opcodes());
  std::erase_if(common, [&](uint16_t opcode) {
    return !(opcode < routes_.size() && routes_[opcode]) && std::count(forwarded.begin(), forwarded.end(), opcode) == 0;
  });
  common.resize(std::min(common.size(), routes_.size()));
  int version = 0;
  cu().cuDriverGetVersion(&version);
  session_.outbox.send([&](wire::Builder& builder) {
    std::vector<flatbuffers::Offset<msg::Device>> devices;
    devices.reserve(session_.devices.size());
    for (const auto& device : session_.devices) devices.push_back(device->describe(builder));
    const auto [window, size] = session_.slot ? window_of(*session_.slot) : std::pair<uint64_t, uint64_t>{};
    return msg::CreateWelcomeDirect(builder, version, &common, &devices, window, size, page_size());
  });
  return {};
}

Result<> Dispatcher::handle(const msg::OpenDevice& message) {
  if (opening_ || message.device() >= session_.devices.size() || session_.devices[message.device()]->ready) {
    return fail("device {} cannot be opened now", message.device());
  }
  opening_ = true;
  Device* device = session_.devices[message.device()].get();
  session_.answer_later(
      message.request(), nullptr,
      [this, device] {
        return device->open().and_then([&] { return transfers_.prepare(); }).map([&] {
          return Answer{{device->granularity, static_cast<uint64_t>(device->least_priority),
                         static_cast<uint64_t>(device->greatest_priority)}};
        });
      },
      [this, device](const Result<Answer>& answer) {
        opening_ = false;
        device->ready = answer.has_value();
        if (answer) session_.commons.meter.watch(*device);
      });
  return {};
}

Result<> Dispatcher::handle(const msg::RestoreLimits& message) {
  GPUMUX_LET(device, session_.device(message.device()));
  session_.answer_when_idle(message.request(), device, [this, on = device] {
    session_.limits.restore(*on);
    return Answer{};
  });
  return {};
}

Result<> Dispatcher::handle(const msg::Destroy& message) {
  const uint64_t handle = message.handle();
  switch (wire::kind_of(wire::Handle{handle})) {
    case wire::Kind::stream:
      streams_.destroy_stream(handle);
      return {};
    case wire::Kind::event:
      streams_.destroy_event(handle);
      shared_events_.destroy(handle);
      return {};
    case wire::Kind::module:
      modules_.destroy(handle);
      return {};
    case wire::Kind::graph:
      graph_table_.destroy(handle);
      return {};
    case wire::Kind::graph_exec:
      graph_execs_.destroy(handle);
      return {};
    case wire::Kind::library_object:
    case wire::Kind::library_number:
      library_calls_.destroy(handle);
      return {};
    case wire::Kind::linker:
      linker_.destroy(handle);
      return {};
    default:
      return unknown_handle("object", handle);
  }
}

Result<> Dispatcher::check_bounds() const {
  const Bounds& bounds = session_.bounds;
  const auto beyond = [](const auto& most, std::string_view what) {
    return refusal(CUDA_ERROR_OUT_OF_MEMORY, text("the client has more than {} {}, which is the limit", most, what));
  };
  if (session_.gate.stream_count() > bounds.streams) return beyond(bounds.streams, "streams");
  if (session_.open_requests > bounds.requests) return beyond(bounds.requests, "unanswered requests");
  if (session_.gate.parked_bytes() > bounds.backlog)
    return beyond(wire::format_size(bounds.backlog), "of commands waiting in its streams");
  // What kernels have changed in mapped host memory is sent whole.
  if (const uint64_t unread = session_.outbox.waiting_bytes();
      unread > bounds.unread && unread - bounds.unread > kUnreadPatches * session_.memory.exposed_bytes()) {
    return beyond(wire::format_size(bounds.unread), "of unread answers");
  }
  const size_t objects = session_.events.count() + session_.memory.count() + arrays_.count() + textures_.count() +
                         graph_table_.count() + graph_execs_.count() + linker_.count() + library_calls_.count() +
                         virtual_memory_.count() + shared_events_.count() + modules_.count();
  if (objects > bounds.objects) return beyond(bounds.objects, "live events, graph nodes and other objects");
  return {};
}

// A client that finds the ring full neither reads nor can be heard, so nothing may be waiting for it.
bool Dispatcher::is_pausing() {
  const uint64_t backlog = session_.gate.parked_bytes();
  if (backlog <= session_.bounds.pausing_backlog) {
    paused_backlog_ = 0;
    return false;
  }
  const auto now = wire::Clock::now();
  if (const uint64_t before = std::exchange(paused_backlog_, backlog); before == 0 || backlog < before)
    pause_end_ = now + session_.bounds.pause;
  return now < pause_end_ && !host_calls_.waits_for_client() && session_.outbox.waiting_bytes() == 0;
}

Result<Bytes> Dispatcher::next_frame(std::vector<uint8_t>& storage) {
  if (held_.empty()) return wire::take_frame(session_.channel.frames_in, storage);
  storage.swap(held_storage_);
  return std::exchange(held_, {});
}

Result<bool> Dispatcher::take_commands() {
  wire::Consumer& lane = session_.channel.frames_in;
  if (is_pausing()) return false;
  size_t taken = 0;
  for (; taken < frames_.size(); ++taken) {
    const auto frame = next_frame(frames_.at(taken));
    if (!frame) return tl::unexpected(frame.error());
    if (frame->empty()) break;

    session_.frame = *frame;
    session_.header = wire::header_of(*frame);
    const uint16_t opcode = session_.header.opcode;
    if (opcode >= routes_.size() || !routes_[opcode]) return fail("malformed message: unknown opcode {}", opcode);
    if (!memory_.residency.admits(opcode)) {
      held_ = *frame;
      held_storage_.swap(frames_.at(taken));
      break;
    }
    if (opcode != msg::kOpcode<msg::Launch>) launches_.submit_run();
    if (const Result<> handled = routes_[opcode](*frame); !handled) {
      return fail("malformed message: {}: {}", wire::opcode_name(opcode), handled.error().message);
    }
  }
  if (taken == frames_.size()) lane.prefetch();
  launches_.submit_run();
  // Whoever waits for room is woken once there is enough to be worth it. The ring cannot be short of it otherwise.
  if (lane.released() - announced_ >= lane.capacity() / 8) {
    announced_ = lane.released();
    session_.channel.ring_peer();
  }
  if (taken == 0) return false;
  return check_bounds().map([] { return true; });
}

Result<bool> Dispatcher::turn(bool spinning) {
  return take_commands().and_then([&](bool busy) -> Result<bool> {
    busy |= session_.helpers.run_posted();
    busy |= session_.gate.poll();
    if (library_calls_.has_unstreamed() && memory_.residency.admits_work()) busy |= library_calls_.poll();
    busy |= session_.outbox.pump();
    // Whatever a spinning turn does delays the news that it spins for.
    if (constexpr unsigned kNowAndThen = 16; spinning && !busy && ++idle_turns_ % kNowAndThen != 0) return false;
    return memory_.residency.attend().map([&](bool moved) { return busy || moved; });
  });
}

Result<> Dispatcher::run() {
  wire::Doorbell& bell = session_.channel.own_bell();
  wire::Spinner spinner;
  std::optional<uint32_t> ticket;
  while (!session_.channel.is_closed()) {
    const Result<bool> busy = turn(!ticket);
    if (!busy) return tl::unexpected(busy.error());
    if (session_.slot && session_.faults.fatal() != CUDA_SUCCESS) break;
    const bool polling = !*busy && (session_.gate.waits_for_gpu() || session_.outbox.waits_for_gpu());
    if (*busy) {
      spinner.reset();
      session_.commons.meter.stir();
    } else if (ticket) {
      const std::chrono::nanoseconds longest =
          paused_backlog_ != 0 ? session_.bounds.pause : std::chrono::nanoseconds::max();
      bell.sleep(*ticket, polling ? polling_interval(spinner.elapsed())
                                  : std::min({session_.gate.patience(), memory_.residency.patience(), longest}));
    } else if (!spinner.spin(polling ? wire::kSpinForAnswer : wire::kSpinForWork)) {
      ticket = bell.arm();
      continue;
    }
    if (std::exchange(ticket, std::nullopt)) bell.disarm();
  }
  return {};
}

void Dispatcher::wind_down(ValueWaits::EndPool end_pool) {
  host_calls_.abandon();
  std::jthread deadline = stream_controls_.waits.watch(std::move(end_pool));
  for (;; std::this_thread::sleep_for(2ms)) {
    stream_controls_.waits.release();
    session_.helpers.run_posted();
    if (!session_.helpers.is_idle()) continue;
    captures_.abandon();
    if (!session_.gate.has_drained()) continue;
    deadline.request_stop();
    session_.heavy.finish_all_graphs();
    if (!session_.heavy.has_held() && session_.helpers.is_idle()) break;
  }
}

}  // namespace gpumux::worker
