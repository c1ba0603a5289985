// The worker's main loop: takes commands from a ring that it does not trust, and never waits for the GPU.
#pragma once

#include "server/worker/box_copies.h"
#include "server/worker/calls.h"
#include "server/worker/captures.h"
#include "server/worker/graph_execs.h"
#include "server/worker/graphs.h"
#include "server/worker/host_calls.h"
#include "server/worker/launches.h"
#include "server/worker/library_calls.h"
#include "server/worker/linker.h"
#include "server/worker/memory.h"
#include "server/worker/shared_events.h"
#include "server/worker/stream_controls.h"
#include "server/worker/streams.h"
#include "server/worker/tensor_maps.h"
#include "server/worker/textures.h"
#include "server/worker/transfers.h"
#include "server/worker/virtual_memory.h"

namespace gpumux::worker {

class Dispatcher {
 public:
  using Commands = Handles<msg::Greet, msg::OpenDevice, msg::RestoreLimits, msg::Destroy>;

  Dispatcher(Session& session, Fd pinned_file);

  // Returns when the channel is closed or a pool's context has failed, or with the way in which the client broke the
  // protocol or lost its memory.
  Result<> run();
  // Then waits until nothing of the client's is running. Only after that, and once the gate has been dismantled, may
  // this be destroyed, which only a pool does.
  void wind_down(ValueWaits::EndPool end_pool);

  Result<> handle(const msg::Greet& message);
  Result<> handle(const msg::OpenDevice& message);
  Result<> handle(const msg::RestoreLimits& message);
  Result<> handle(const msg::Destroy& message);

 private:
  using Route = std::function<Result<>(Bytes frame)>;

  template <class Family, class... Messages>
  void route(Family& family, Handles<Messages...> /*commands*/);
  template <class... Families>
  void route_all(Families&... families);

  [[nodiscard]] Result<> check_bounds() const;
  bool is_pausing();
  Result<Bytes> next_frame(std::vector<uint8_t>& storage);
  // Each returns whether there was anything to do.
  Result<bool> take_commands();
  Result<bool> turn(bool spinning);

  Session& session_;
  Memory memory_;
  VirtualMemory virtual_memory_{session_, memory_};

  Arrays arrays_{session_};
  Textures textures_{session_, arrays_};
  BoxCopies box_copies_{session_, arrays_};
  Transfers transfers_{session_, box_copies_};
  TensorMaps tensor_maps_{session_};
  Linker linker_{session_};
  Modules modules_{session_};
  Launches launches_{session_, modules_};
  Streams streams_{session_};
  SharedEvents shared_events_{session_};
  StreamControls stream_controls_{session_};
  HostCalls host_calls_{session_};
  GraphMemory graph_memory_{session_};
  NodeParams node_params_{session_, graph_table_, modules_, box_copies_, stream_controls_};
  GraphTable graph_table_;  // Its graphs hold what the two before it hand out.
  Graphs graphs_{session_, graph_table_, node_params_, graph_memory_};
  Captures captures_{session_, graph_table_, node_params_, graph_memory_};
  GraphExecs graph_execs_{session_, graph_table_, node_params_, graph_memory_};
  Calls calls_{session_, modules_};
  LibraryCalls library_calls_{session_, graph_table_};

  std::vector<Route> routes_;                    // By opcode.
  std::array<std::vector<uint8_t>, 32> frames_;  // The commands of one turn, copied out of the ring.
  Bytes held_;                                   // The next command, if it has had to wait for the client's memory.
  std::vector<uint8_t> held_storage_;
  uint64_t announced_ = 0;       // How much of the command lane the client was last woken for.
  uint64_t paused_backlog_ = 0;  // At the last look, if that was beyond Bounds::pausing_backlog.
  wire::Clock::time_point pause_end_;
  unsigned idle_turns_ = 0;
  bool opening_ = false;
};

}  // namespace gpumux::worker
