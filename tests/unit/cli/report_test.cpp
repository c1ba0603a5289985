// status, top, tenant and drain, against a mock server that sends the real server's JSON.
#include <poll.h>
#include <pty.h>
#include <sys/wait.h>

#include <array>
#include <mutex>
#include <sstream>

#include "idl/handshake_generated.h"
#include "server/report/json.h"
#include "tests/unit/cli/mock_server.h"
#include "tests/unit/cli/rig.h"
#include "wire/frame.h"

namespace gpumux::test {
namespace {

using server::Snapshot;
using wire::Priority;

Snapshot::Client client_on(size_t device, uint64_t id, const std::string& program) {
  return {.id = id,
          .program = program,
          .tenant = "lab",
          .pid = 4000,
          .worker_pid = 5000,
          .terms = {.share = wire::kUsualShare, .priority = Priority::normal},
          .devices = {{.device = device, .total = 4 * GiB, .used = GiB}}};
}

Snapshot two_devices() {
  Snapshot state{.driver_version = 13000, .as_operator = true, .config_path = "/etc/gpumux.toml"};
  for (const char* uuid : {"GPU-aa11", "GPU-bb22"})
    state.devices.push_back({.name = "Card", .uuid = uuid, .budget = 8 * GiB, .used = GiB, .clients = 1});
  state.clients = {client_on(0, 1, "train"), client_on(1, 2, "infer")};
  state.defaults.clients = 4;
  state.tenants.push_back({.name = "lab",
                           .configured = true,
                           .tenant = {.users = {1000, 1001}, .rules = {.memory = {.percent = 30}, .limit = 50}},
                           .clients = 2,
                           .used = 2 * GiB});
  return state;
}

// With single blanks between words.
std::string squeezed(std::string lines) {
  lines.erase(std::unique(lines.begin(), lines.end(), [](char a, char b) { return a == ' ' && b == ' '; }),
              lines.end());
  return lines;
}

// `gpumux top` on a terminal of its own.
class Screen {
 public:
  Screen(const std::string& address, winsize size) {
    int master = -1;
    const char* server = address.c_str();
    ::setenv("TERM", "xterm", 1);
    pid_ = ::forkpty(&master, nullptr, nullptr, &size);
    if (pid_ == 0) {
      ::execl(GPUMUX_COMMAND, "gpumux", "top", "--interval", "10ms", "--server", server, nullptr);
      ::_exit(127);
    }
    master_ = Fd(master);
  }
  Screen(const Screen&) = delete;
  ~Screen() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
  }

  // The lines of the next whole frame that has `part`.
  std::vector<std::string> frame_with(const std::string& part) {
    std::string frame;
    EXPECT_TRUE(eventually([&] {
      read();
      for (size_t end = 0; (end = unread_.find("\x1b[H")) != std::string::npos;) {
        frame = unread_.substr(0, end);
        unread_.erase(0, end + 3);
        if (has(frame, part)) return true;
      }
      return false;
    })) << part
        << frame;
    for (const std::string code : {"\x1b[2K", "\x1b[J", "\r"}) {
      for (size_t at = 0; (at = frame.find(code)) != std::string::npos;) frame.erase(at, code.size());
    }
    std::vector<std::string> lines;
    std::istringstream stream(frame);
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
    return lines;
  }

  void resize(winsize size) const { ::ioctl(master_.get(), TIOCSWINSZ, &size); }

  [[nodiscard]] bool echoes() const {
    termios mode{};
    ::tcgetattr(master_.get(), &mode);
    return (mode.c_lflag & ECHO) != 0;
  }

  void expect_quit_by(char key) {
    EXPECT_FALSE(echoes());
    ASSERT_EQ(::write(master_.get(), &key, 1), 1);
    int status = -1;
    ASSERT_TRUE(eventually([&] {
      read();
      return unread_.ends_with("\x1b[?25h\x1b[?1049l") && ::waitpid(pid_, &status, WNOHANG) == pid_;
    }));
    pid_ = 0;
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(echoes());
  }

 private:
  void read() {
    std::array<char, 4096> bytes{};
    if (pollfd watched{.fd = master_.get(), .events = POLLIN}; ::poll(&watched, 1, 0) <= 0) return;
    unread_.append(bytes.data(), std::max<ssize_t>(0, ::read(master_.get(), bytes.data(), bytes.size())));
  }

  pid_t pid_;
  Fd master_;
  std::string unread_;
};

class Reports : public Rig {
 protected:
  void SetUp() override {
    Rig::SetUp();
    address_ = text("unix:{}/mock", root_);
  }

  // `step` changes the state before each answer.
  void listen(const std::function<void(int round)>& step = [](int) {}) {
    mock_.emplace(wire::parse_address(address_).value(), [this, step, round = 0](Bytes question) mutable {
      const std::lock_guard lock(mutex_);
      if (const auto* drain = wire::read<msg::Drain>(question)) {
        requests_ += text("<drain {} {}>", wire::view(drain->device()), drain->cancel());
        for (Snapshot::Device& device : state_.devices) device.draining = !drain->cancel();
      } else if (const auto* change = wire::read<msg::ChangeTenant>(question)) {
        requests_ += text("<{} {}", change->remove() ? "remove" : "change", wire::view(change->name()));
        for (const msg::Setting* each : *change->settings())
          requests_ += text(" {}:{}", wire::view(each->key()), wire::view(each->value()));
        requests_ += '>';
      }
      step(round++);
      return report(server::status_json(state_));
    });
  }

  void answer_with(const Frame& frame) {
    mock_.emplace(wire::parse_address(address_).value(), [frame](Bytes) { return frame; });
  }

  Outcome gpumux(const std::string& arguments) {
    return shell(text("GPUMUX_SERVER={} gpumux {}", address_, arguments));
  }

  std::string requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

  Snapshot state_ = two_devices();
  std::mutex mutex_;
  std::string requests_;
  std::optional<MockServer> mock_;
};

TEST_F(Reports, StatusLeavesOutColumnsThatSayNothing) {
  listen();
  EXPECT_EQ(squeezed(gpumux("status").out),
            text("gpumux " GPUMUX_VERSION " at {}, driver for CUDA 13.0\n\n"
                 "DEVICE BUDGET USED PROMISED FREE UUID NAME\n"
                 "0 8 GiB 1 GiB 0 B 0 B GPU-aa11 Card\n1 8 GiB 1 GiB 0 B 0 B GPU-bb22 Card\n\n"
                 "CLIENT PID WORKER VIA TENANT DEVICE USED PROGRAM\n"
                 "1 4000 5000 unix lab 0 1 GiB train\n2 4000 5000 unix lab 1 1 GiB infer\n",
                 address_));
}

TEST_F(Reports, StatusShowsTermsTheQueueAndABadConfig) {
  state_.config_error = "gpumux.toml:3: unknown key";
  state_.devices[1].draining = true;
  state_.devices[1].overhead = 523 * MiB;
  state_.clients[0].terms = {30, 40, Priority::high, "web", 12.5};
  state_.clients[0].devices[0].gpu_seconds = 150;
  state_.queue = {{1, "日本", "lab", 7, Priority::low, 3, "full"}, {2, "abcd", "lab", 8, Priority::low, 1, "behind"}};
  listen();
  const std::string out = gpumux("status").out;
  for (const char* part : {"not in force", "gpumux.toml:3: unknown key\n", "523 MiB 0 B 0 B draining GPU-bb22",
                           "lab 0 30 40% high web 12.5% 2.5 min 1 GiB train", "lab 1 100 - normal - - - 1 GiB infer",
                           "\n1 7 lab low 3.0 s "}) {
    EXPECT_TRUE(has(squeezed(out), part));
  }
  EXPECT_TRUE(has(out, "日本     full") && has(out, "abcd     behind")) << out;
  EXPECT_TRUE(has(gpumux("status --json").out, R"("program": "\u65e5\u672c")"));
}

TEST_F(Reports, StatusShowsWhereMemoryIs) {
  state_.oversubscribe = server::Oversubscription::swap;
  state_.devices[0].whereabouts = {GiB, 2 * GiB, 3 * GiB, 4 * MiB, 6 * GiB, 9 * GiB, 0.5, 2};
  state_.clients[0].spill = wire::kUnlimited;
  state_.clients[0].devices[0] = {.used = 6 * GiB, .whereabouts = {GiB, 2 * GiB, 3 * GiB}, .swap_space = 5 * GiB};
  state_.clients[1].spill = {.percent = 50};
  listen();
  const std::string out = squeezed(gpumux("status").out);
  for (const char* part :
       {"CUDA 13.0, oversubscribe swap\n", "\n\nDEVICE RESIDENT SPILLED SWAPPED IMMOVABLE SWAPPED IN SWAPPED OUT\n",
        "OUT\n0 1 GiB 2 GiB 3 GiB 4 MiB 6 GiB at 12 GiB/s 9 GiB at 4.5 GiB/s\n1 0 B 0 B 0 B - - -\n\n",
        "SPILL USED SPILLED SWAPPED SWAP SPACE PROGRAM\n", "0 unlimited 6 GiB 2 GiB 3 GiB 5 GiB train",
        "1 50% 1 GiB - - - infer"}) {
    EXPECT_TRUE(has(out, part));
  }
}

TEST_F(Reports, TopShowsWhereMemoryIsAndWhatMovedInTheInterval) {
  const Snapshot::Whereabouts spread{2 * GiB, GiB, 2 * GiB, 0, GiB, GiB};
  state_.devices[0] = {.budget = 10 * GiB, .used = 5 * GiB, .whereabouts = spread};
  state_.clients[0].devices[0] = {.total = 4 * GiB, .used = 5 * GiB, .whereabouts = spread};
  listen([&](int round) { state_.devices[0].whereabouts.swapped_in = round == 0 ? GiB : 1024 * GiB; });
  const std::string out = squeezed(gpumux("top --count 2 --interval 10ms").out);
  const size_t second = out.find("\ngpumux ");
  const std::string row = "# RESIDENT + SPILLED ~ SWAPPED SWAP IN SWAP OUT\n0 2 GiB 1 GiB 2 GiB ";
  EXPECT_TRUE(has(out.substr(0, second), row) && has(out.substr(0, second), "iB/s 0 B/s\n")) << out;
  EXPECT_TRUE(has(out.substr(second), row + "0 B/s 0 B/s\n"));
  EXPECT_TRUE(has(out, "[####++~~~~..........] 5 GiB / 10 GiB"));
  EXPECT_TRUE(has(out, "[########++++~~~~~~~~] 5 GiB / 4 GiB"));
  EXPECT_TRUE(has(out, "0% 1 GiB 2 GiB 0 B/s 0 B/s train"));
}

TEST_F(Reports, DoctorSaysWhatEachDeviceSupports) {
  EXPECT_TRUE(has(squeezed(gpumux("doctor").out), "skip spill it needs a server"));
  state_.devices.resize(3, state_.devices[0]);
  state_.devices[1].abilities = {.integrated = true, .pages = true};
  state_.devices[2].abilities = {.maps_host = true, .pages = true, .has_hmm = true, .maps_memory = false};
  listen();
  EXPECT_TRUE(
      has(squeezed(gpumux("doctor").out),
          "note spill the server's device 0: no; its driver cannot map host memory at device addresses\n"
          " the server's device 1: yes; it shares the host's memory, so spill borrows what is promised to nobody\n"
          " the server's device 2: yes\n"
          "note swap the server's device 0: yes\n"
          " the server's device 1: no; it shares the host's memory, so swap gains nothing\n"
          " the server's device 2: no; its driver has no virtual memory calls\n"
          "note managed the server's device 0: no; its driver does not page managed memory\n"
          " the server's device 1: no; it shares the host's memory, so paging gains nothing\n"
          " the server's device 2: yes; in system memory, since it has HMM\n"));
  EXPECT_TRUE(has(shell("GPUMUX_SIM_DEVICES=1024 gpumux doctor --server unix:absent").out,
                  "ok    swap               this host's GPU 0: yes\n"));
}

TEST_F(Reports, AServersTextCannotDriveTheTerminal) {
  answer_with(report(R"({"version":"\u001b[2J","devices":[],"queue":[{"reason":"\u009b2J\u202e"}],)"
                     R"("clients":[{"program":"a\nb","devices":[{}]}],"tenants":[{"name":"\u001b"}]})"));
  for (const char* command : {"status", "status --json", "top --count 1 --interval 10ms", "tenant list"}) {
    const Outcome outcome = gpumux(command);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(std::ranges::all_of(outcome.out, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }))
        << outcome.out;
    EXPECT_FALSE(has(outcome.out, "a\nb"));
  }
}

TEST_F(Reports, ARefusalOrAMalformedReportIsAnError) {
  for (const auto& [answer, cause] :
       {std::pair(refused(800, "only an operator"), "refused: only an operator"),
        std::pair(report("[1"), "malformed report"), std::pair(report("{}"), "malformed report")}) {
    answer_with(answer);
    for (const char* command : {"status", "top", "tenant list", "tenant remove lab", "drain"}) {
      const Outcome outcome = gpumux(command);
      EXPECT_EQ(outcome.status, 1) << command;
      EXPECT_TRUE(has(outcome.err, cause));
    }
  }
}

TEST_F(Reports, BadArgumentsSendNothing) {
  listen();
  for (const auto& [arguments, cause] : Variables{{"top --interval 0", "--interval"},
                                                  {"top --count -1", "--count: '-1'"},
                                                  {"tenant", "set NAME KEY=VALUE"},
                                                  {"tenant set lab", "KEY=VALUE"},
                                                  {"tenant set lab share=3 memory", "'memory' is not KEY=VALUE"},
                                                  {"tenant set lab memory=", "gpumux tenant unset lab memory"},
                                                  {"tenant set a.b share=1", "'a.b' is not a name"},
                                                  {"tenant unset lab share=1", "not a key"},
                                                  {"tenant remove lab other", "remove NAME"},
                                                  {"drain --device ''", "--device: ''"},
                                                  {"drain --timeout soon", "--timeout: 'soon'"},
                                                  {"drain --cancel --timeout 1", "no --timeout"}}) {
    const Outcome outcome = gpumux(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_TRUE(has(outcome.err, cause));
  }
  EXPECT_EQ(requests(), "");
}

TEST_F(Reports, PipedTopShowsTheChangeInGpuTime) {
  state_.clients[1].devices[0].gpu_seconds = 1000;
  listen([&](int round) { state_.clients[0].devices[0].gpu_seconds = round == 0 ? 0 : 1000; });
  const Outcome top = gpumux("top --count 2 --interval 10ms");
  EXPECT_EQ(top.status, 0);
  const std::string memory = "[#####...............] 1 GiB / 4 GiB";
  const std::string idle = "[....................] 0%";
  const size_t second = top.out.find("\ngpumux ");
  EXPECT_TRUE(has(squeezed(top.out.substr(0, second)),
                  text("0 {0} [####################] 100% train\n2 4000 lab 1 {0} {1} infer\n", memory, idle)));
  EXPECT_TRUE(has(squeezed(top.out.substr(second)), text("{} {} train", memory, idle)));
}

TEST_F(Reports, TopFitsTheTerminalAndFollowsItsSize) {
  for (uint64_t id = 3; id <= 30; ++id)
    state_.clients.push_back(client_on(0, id, "日本語日本語日本語日本語日本語日本語"));
  state_.queue.resize(20, {1, "late", "lab", 7, Priority::low, 3, std::string(200, 'x')});
  listen([&](int round) { state_.clients.back().devices[0].gpu_seconds = round * 1000; });
  Screen screen(address_, {.ws_row = 20, .ws_col = 80});
  const auto lines = screen.frame_with("100%");
  ASSERT_EQ(lines.size(), 20U);
  for (const std::string& line : lines) {
    // Each wide character here is three bytes and two columns.
    EXPECT_LE(line.size() - std::ranges::count_if(line, [](char c) { return (c & 0x80) != 0; }) / 3, 80U) << line;
  }
  EXPECT_TRUE(lines[7].starts_with("30 ") && has(lines[7], "100%  日本語") && lines[7].ends_with(">")) << lines[7];
  EXPECT_TRUE(lines[14].starts_with("QUEUE") && lines.back() == "... and 16 more") << lines.back();
  screen.resize({.ws_row = 100, .ws_col = 300});
  EXPECT_EQ(screen.frame_with(std::string(200, 'x')).size(), 59U);
  screen.resize({.ws_row = 1, .ws_col = 5});
  EXPECT_EQ(screen.frame_with("gpum>").size(), 1U);
  screen.expect_quit_by('q');
}

TEST_F(Reports, TopOutlivesItsServer) {
  listen();
  Screen screen(address_, {.ws_row = 24, .ws_col = 80});
  screen.frame_with("train");
  mock_.reset();
  screen.frame_with("trying again");
  listen();
  screen.frame_with("train");
  screen.expect_quit_by('\x03');
}

TEST_F(Reports, TenantListsAndShows) {
  listen();
  EXPECT_EQ(
      squeezed(gpumux("tenant list").out),
      "TENANT CLIENTS USED USERS MAX MEMORY MAX CLIENTS LIMIT\ndefault - - - - 4 -\nlab 2 2 GiB 1000,1001 30% - 50%\n");
  const std::string json = gpumux("tenant list --json").out;
  EXPECT_TRUE(has(json, R"("memory": "30%")") && !has(json, "train")) << json;
  EXPECT_TRUE(has(squeezed(gpumux("tenant show lab").out), " users 1000,1001\n listeners -\n keys -\n memory 30%\n"));
  EXPECT_TRUE(has(squeezed(gpumux("tenant show default").out), " clients 4\n"));
  const Outcome absent = gpumux("tenant show status");
  EXPECT_EQ(absent.status, 1);
  EXPECT_TRUE(has(absent.err, "no tenant 'status'"));
}

TEST_F(Reports, TenantSendsChangesAndWarnsOfThoseThatWillNotLast) {
  listen([&](int round) { state_.config_path = round < 2 ? "gpumux.toml" : ""; });
  const Outcome set = gpumux("tenant set lab 'memory=4 GiB' users=1,2 'listeners=unix:/a=b,tcp://[::1]:7'");
  EXPECT_TRUE(has(set.out, "lab: 2 clients, using 2 GiB"));
  EXPECT_EQ(set.err + gpumux("tenant unset default share limit").err, "");
  const Outcome removed = gpumux("tenant remove run");
  EXPECT_EQ(removed.status, 0);
  EXPECT_TRUE(has(removed.err, "only until it stops"));
  EXPECT_EQ(requests(),
            "<change lab memory:4 GiB users:1,2 listeners:unix:/a=b,tcp://[::1]:7><change default share: "
            "limit:><remove run>");
}

TEST_F(Reports, ChangesDoNotGoOverTcp) {
  const MockServer remote(wire::parse_address("tcp://127.0.0.1:0").value(),
                          [](Bytes) { return refused(1, "reached"); });
  EXPECT_TRUE(has(gpumux("drain --server " + wire::to_string(remote.address())).err, "run this on its host"));
}

TEST_F(Reports, DrainListsWhoRemainsOnItsDevices) {
  listen();
  for (const char* device : {"1", "GPU-BB"}) {
    const Outcome drain = gpumux(text("drain --device {}", device));
    EXPECT_EQ(drain.status, 0);
    EXPECT_TRUE(has(drain.out, "Draining device 1.") && has(drain.out, "infer") && !has(drain.out, "train"))
        << drain.out;
  }
  const Outcome late = gpumux("drain --timeout 10ms");
  EXPECT_EQ(late.status, 1);
  EXPECT_TRUE(has(late.out.substr(late.out.find("time is up")), "train"));
  EXPECT_EQ(gpumux("drain --cancel --device 0,1").out, "Admitting clients to devices 0, 1 again.\n");
  EXPECT_EQ(requests(), "<drain 1 false><drain GPU-BB false><drain  false><drain 0,1 true>");
}

TEST_F(Reports, DrainWaitsUntilTheyLeaveOrItIsCancelled) {
  listen([&](int round) {
    if (round == 2) state_.clients.pop_back();
    if (round == 4) state_.devices[0].draining = false;
  });
  const Outcome drained = gpumux("drain --device 1 --timeout 1min");
  EXPECT_EQ(drained.status, 0);
  EXPECT_TRUE(drained.out.ends_with("No clients remain.\n")) << drained.out;
  const Outcome cancelled = gpumux("drain --device 0 --timeout 1min");
  EXPECT_EQ(cancelled.status, 1);
  EXPECT_TRUE(has(cancelled.err, "cancelled"));
}

TEST_F(Reports, DrainCountsClientsThatTheReportOmits) {
  answer_with(report(R"({"version":"1","devices":[{"clients":3,"draining":true}],"clients":[],"clients_omitted":9})"));
  const Outcome drain = gpumux("drain --timeout 0");
  EXPECT_EQ(drain.status, 1);
  EXPECT_TRUE(has(drain.out, "and 3 more"));
}

}  // namespace
}  // namespace gpumux::test
