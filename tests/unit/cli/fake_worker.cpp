// Stands in for gpumux-worker. It shows its client the Prepare and the Assign, then relays frames between the client
// and the daemon, so that a test can send any Charge. With FAKE_EXIT set it exits with that status instead.
#include <poll.h>

#include <cstdlib>
#include <sstream>

#include "idl/supervision_generated.h"
#include "server/worker/descriptors.h"
#include "wire/channel.h"
#include "wire/frame.h"
#include "wire/socket.h"

namespace gpumux {
namespace {

// With `only`, that card alone.
int send_inventory(const char* only) {
  const char* sizes = std::getenv("GPUMUX_SIM_DEVICES");
  std::istringstream list(sizes != nullptr ? sizes : "");
  wire::Builder builder;
  std::vector<flatbuffers::Offset<msg::Card>> cards;
  size_t index = 0;
  for (std::string size; std::getline(list, size, ',');) {
    const std::string uuid = text("GPU-fa4e000{}", index++);
    if (only != nullptr && uuid != only) continue;
    cards.push_back(msg::CreateCardDirect(builder, "Fake card", uuid.c_str(), std::stoull(size), 9, 0, nullptr, 0, 0,
                                          false, false, false, false, /*maps_memory=*/true));
  }
  const auto inventory = msg::CreateInventoryDirect(builder, 13000, &cards, cards.empty() ? "no driver here" : nullptr);
  return wire::send_packet(wire::kWorkerDaemonFd, wire::finish(builder, inventory)) ? 0 : 1;
}

int relay() {
  const wire::Packet prepare = wire::receive_packet(wire::kWorkerDaemonFd).value();
  const wire::Packet assign = wire::receive_packet(wire::kWorkerDaemonFd, wire::kAssignedFiles).value();
  if (assign.frame.empty()) return 0;
  if (const char* status = std::getenv("FAKE_EXIT")) return std::stoi(status);
  const int line = assign.fds.at(wire::kLineFile).get();
  const int wake = wire::read<msg::Assign>(assign.frame)->remote() ? assign.fds[wire::kExtraFile].get() : -1;
  wire::Channel channel = wire::Channel::attach(assign.fds[wire::kChannelFile].get(), wire::Side::worker, wake).value();
  channel.frames_out.write(prepare.frame);
  std::vector<uint8_t> buffer;
  for (std::vector<uint8_t> down = assign.frame; !down.empty();) {
    channel.frames_out.write(down);
    channel.hurry();
    channel.ring_peer();
    for (pollfd daemon{.fd = line, .events = POLLIN}; ::poll(&daemon, 1, 2) == 0;) {
      const Bytes up = wire::take_frame(channel.frames_in, buffer).value();
      if (!up.empty() && !wire::send_packet(line, up)) return 1;
    }
    const auto packet = wire::receive_packet(line);
    if (!packet) return 1;
    down = packet->frame;
  }
  return 0;
}

}  // namespace
}  // namespace gpumux

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (std::string_view(argv[argc - 1]) == "--inventory") return gpumux::send_inventory(nullptr);
  if (std::string_view(argv[argc - 1]) == "--survey")
    return gpumux::send_inventory(std::getenv("CUDA_VISIBLE_DEVICES"));
  ::close(gpumux::worker::kProgramFd);
  return gpumux::relay();
}
