#include "client-lib/transport/net/net_link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <thread>

#include "client-lib/transport/net/widening.h"
#include "client-lib/transport/net/will.h"
#include "client-lib/transport/signals.h"
#include "idl/handshake_generated.h"
#include "idl/network_generated.h"
#include "wire/bridge/loop.h"
#include "wire/log.h"

namespace gpumux::client {
namespace {

using wire::Activity;
using wire::Bridge;
using wire::Channel;
using wire::Clock;

// When the channel closes here: first to queue its last bytes and cause, then again for them to leave.
constexpr std::chrono::milliseconds kFarewell{250};
constexpr std::chrono::milliseconds kFirstPause{5};
constexpr std::chrono::milliseconds kLongestPause{500};

// On a slow link, one message can take many ticks.
bool is_receiving(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  // Some sandboxes leave it 0.
  return ::getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_last_data_recv != 0 &&
         std::chrono::milliseconds(info.tcpi_last_data_recv) < wire::kSuspectTicks * wire::kTick;
}

struct Strand {
  std::unique_ptr<wire::ZmqSocket> socket;
  int fd = -1;
  uint64_t identity = 0;
};

class NetLink final : public Link, wire::BridgeLoop {
 public:
  NetLink(Destination destination, Lease lease, Connection connection, Fd wake, Channel near, Channel far)
      : destination_(std::move(destination)),
        lease_(lease),
        wake_(std::move(wake)),
        channel_(std::make_shared<Channel>(std::move(near))),
        bridge_(std::make_shared<Channel>(std::move(far)), sender(0), channel_) {
    if (can_reconnect()) {
      will_.emplace(destination_, lease_.token);
      bridge_.outlast_cuts();
    }
    adopt(0, std::move(connection));
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { serve(); });
  }

  ~NetLink() override {
    channel_->close({"the client closed its connection"});
    thread_.join();
  }

  Channel& channel() override { return *channel_; }

  [[nodiscard]] int pinned_file() const override { return -1; }

  [[nodiscard]] std::optional<wire::Digest> digest_of(Bytes image) const override { return wire::digest_of(image); }

  // The thread watches the connection all the time.
  void check_alive() override {}

  void abandon() override {
    for (const Strand& strand : strands_) {
      if (strand.identity != 0 && socket_identity(strand.fd) == strand.identity) ::close(strand.fd);
    }
    wake_ = {};
    if (will_) will_->abandon();
  }

 private:
  static constexpr Clock::time_point kOpen = Clock::time_point::max();

  void serve() noexcept {
    ::prctl(PR_SET_NAME, "gpumux-bridge");
    // Where the loop may not spin, it sleeps through holds that are shorter than the usual slack.
    ::prctl(PR_SET_TIMERSLACK, 1000UL);
    try {
      do {
        run(*strands_[0].socket, wake_.get());
      } while (bridge_.is_detached() && reconnect());
    } catch (const std::exception& error) {
      lose(error.what());
    }
    close_sockets(bridge_.ending() == Bridge::Ending::told ? kFarewell : std::chrono::milliseconds{});
  }

  void close_sockets(std::chrono::milliseconds linger = {}) {
    for (Strand& strand : strands_) {
      if (strand.socket) strand.socket->set_linger(linger);
      strand.socket.reset();
    }
  }

  [[nodiscard]] bool can_reconnect() const { return lease_.reconnect.count() != 0; }

  Bridge::Send sender(size_t index) {
    return [&socket = strands_.at(index).socket](Bytes frame, wire::Payload payload) {
      return socket->send({}, frame, std::move(payload));
    };
  }

  void add_strand() {
    wire::Builder builder;
    const auto request = msg::CreateAddConnection(builder, lease_.token.high, lease_.token.low, attempts_);
    auto connection = dial(destination_, wire::finish(builder, request));
    const bool added = connection && wire::read<msg::ConnectionAdded>(connection->reply) != nullptr;
    widening_.note_attempt(added);
    // If the server has added it after all, what it sends there is lost.
    if (!connection) bridge_.detach();
    if (!added) return;
    const size_t index = bridge_.connections();
    add_socket(*connection->socket);
    bridge_.add_connection(sender(index));
    adopt(index, std::move(*connection));
  }

  void adopt(size_t index, Connection connection) {
    strands_.at(index) = {std::move(connection.socket), connection.fd, socket_identity(connection.fd)};
    if (connection.ended) hang_up(Clock::now());
  }

  // Returns whether the link goes on.
  bool reconnect() {
    close_sockets();
    const Clock::time_point deadline = Clock::now() + lease_.reconnect;
    const double seconds = std::chrono::duration<double>(lease_.reconnect).count();
    bool warned = false;
    for (auto pause = kFirstPause; !bridge_.channel().is_closed(); pause = std::min(2 * pause, kLongestPause)) {
      const bool last = Clock::now() >= deadline;
      wire::Builder builder;
      const auto [frames, bulk] = bridge_.heads();
      const auto request =
          msg::CreateReconnect(builder, lease_.token.high, lease_.token.low, ++attempts_, frames, bulk);
      auto connection = dial(destination_, wire::finish(builder, request));
      if (connection) return go_on_with(std::move(*connection));
      if (connection.error().status == kNotPermitted) {
        lose(text("the connection was cut, and the server refused it again: {}", connection.error().message));
      } else if (last) {
        lose(
            text("the connection was cut, and did not come back within {} s: {}", seconds, connection.error().message));
      } else if (pause == kLongestPause && !std::exchange(warned, true)) {
        log::warn("the connection to {} is cut; trying again for up to {} s", to_string(destination_.address), seconds);
      }
      std::this_thread::sleep_for(pause);
    }
    return false;
  }

  bool go_on_with(Connection connection) {
    if (const auto* refused = wire::read<msg::Refused>(connection.reply)) {
      bridge_.cut(
          {printable(wire::view(refused->reason())), refused->status() != 0 ? refused->status() : wire::kLinkFailed});
      return false;
    }
    const auto* answer = wire::read<msg::Reconnected>(connection.reply);
    const Result<> attached = answer != nullptr ? bridge_.reattach(sender(0), {answer->frames(), answer->bulk()})
                                                : tl::unexpected(not_a_server(destination_.address));
    if (attached) {
      widening_.restart(bridge_.bulk_bytes());
      adopt(0, std::move(connection));
    } else {
      lose(attached.error().message);
    }
    return attached.has_value();
  }

  void lose(std::string_view cause) {
    bridge_.cut({text("lost the gpumux server at {}: {}", to_string(destination_.address), cause), wire::kLinkFailed});
  }

  // The server's last messages may say why.
  void hang_up(Clock::time_point now) {
    for (size_t index = 0; index < bridge_.connections(); ++index) {
      while (const auto message = strands_.at(index).socket->receive()) on_message(*message, now);
    }
    can_reconnect() ? bridge_.detach() : lose("the connection was closed");
  }

  Activity on_message(const wire::Incoming& message, Clock::time_point now) override {
    if (const auto* refused = wire::read<msg::Refused>(message.frame)) {
      // It may have overtaken the cause, which a Reconnect is told.
      bridge_.connections() > 1 ? bridge_.detach() : lose(printable(wire::view(refused->reason())));
      return Activity::idle;
    }
    // A fault needs no report of its own: it is now the channel's cause.
    return bridge_.receive(message, now).value_or(Activity::idle);
  }

  void on_disconnect(int /*fd*/, Clock::time_point now) override { hang_up(now); }

  void on_tick() override {
    bridge_.tick();
    const unsigned silent = bridge_.silent_ticks();
    if (can_reconnect() && silent > wire::kSuspectTicks && !is_receiving(strands_[0].fd)) bridge_.detach();
    if (!can_reconnect() && silent > wire::kMaxSilentTicks) lose(text("it was silent for {} s", wire::kMaxSilentTicks));
  }

  Activity pump(Clock::time_point now) override {
    const bool is_live = can_reconnect() && !bridge_.is_detached() && !bridge_.channel().is_closed();
    if (is_live && widening_.wanted(bridge_.bulk_bytes(), now) > bridge_.connections()) add_strand();
    return bridge_.pump(now);
  }

  void for_each_bridge(const std::function<void(Bridge&)>& visit) override { visit(bridge_); }

  bool finished(Clock::time_point now) override {
    if (stop_at_ == kOpen && bridge_.channel().is_closed()) stop_at_ = now + kFarewell;
    return bridge_.ending() != Bridge::Ending::none || bridge_.is_detached() || now >= stop_at_;
  }

  [[nodiscard]] Clock::time_point deadline() const override { return stop_at_; }

  const Destination destination_;
  const Lease lease_;
  std::optional<Will> will_;
  std::array<Strand, wire::kMaxConnections> strands_;
  uint64_t attempts_ = 0;
  Fd wake_;
  std::shared_ptr<Channel> channel_;
  // What follows is the thread's, and stays off the cache lines that the program's calls read.
  alignas(128) Bridge bridge_;
  Widening widening_{destination_.address.key.has_value()};
  Clock::time_point stop_at_ = kOpen;
  std::thread thread_;
};

}  // namespace

Result<std::unique_ptr<Link>> make_net_link(const Destination& destination, Lease lease, Connection connection) {
  auto wake = wire::make_eventfd();
  if (!wake) return tl::unexpected(wake.error());
  const auto file = Channel::create();
  if (!file) return tl::unexpected(file.error());
  auto near = Channel::attach(file->get(), wire::Side::client, wake->get());
  if (!near) return tl::unexpected(near.error());
  auto far = Channel::attach(file->get(), wire::Side::worker);
  if (!far) return tl::unexpected(far.error());
  return std::make_unique<NetLink>(destination, lease, std::move(connection), std::move(*wake), std::move(*near),
                                   std::move(*far));
}

}  // namespace gpumux::client
