#include "server/worker/graph_execs.h"

#include <algorithm>

#include "server/worker/host_calls.h"
#include "wire/graph_limits.h"

namespace gpumux::worker {

struct Exec {
  struct Change {
    uint64_t launches;  // That were sent before it.
    std::function<void()> start;
  };

  Exec(uint64_t id, Device* on) : handle(id), device(on) {}
  Exec(const Exec&) = delete;
  Exec& operator=(const Exec&) = delete;
  ~Exec() {
    if (native != nullptr) cu().cuGraphExecDestroy(native);
  }

  [[nodiscard]] bool is_busy() const {
    return launches_issued != launches_received || changes_done != changes_received;
  }

  void adopt(const Graph& graph, std::shared_ptr<Outline> made) {
    outline = std::move(made);
    outline->message = {};
    kept.clear();
    graph.add_kept_to(kept);
  }

  void start_next_change() {
    if (changing || changes.empty() || changes.front().launches > launches_issued) return;
    changing = true;
    const std::function<void()> start = std::move(changes.front().start);
    changes.pop_front();
    start();
  }

  const uint64_t handle;
  Device* const device;
  CUgraphExec native = nullptr;
  std::shared_ptr<Outline> outline;
  Kept kept;

  // The driver orders launches and changes as they reach it, and the gate may hold a launch back.
  uint64_t launches_received = 0, launches_issued = 0;
  uint64_t changes_received = 0, changes_done = 0;
  std::deque<Change> changes;
  bool changing = false;
  bool running = false;  // Known only of one with host nodes.
};

struct GraphExecs::Edit {
  uint64_t node;
  std::shared_ptr<DriverParams> params;
  msg::Enabling enabling;
  size_t first_step;
};

namespace {

constexpr size_t kMaxHurriedChanges = 4096;

// Makes `call`, which copies a graph into an executable one, while the graph's host nodes name that one's steps. The
// client can then tell them apart, though one function may be in many graphs.
template <class Call>
CUresult with_host_nodes_numbered(const Session& session, const Outline& outline, uint64_t exec, size_t first_step,
                                  const Call& call) {
  std::vector<CUDA_HOST_NODE_PARAMS> before;
  CUresult status = CUDA_SUCCESS;
  for (const Outline::HostNode& node : outline.host_nodes) {
    CUDA_HOST_NODE_PARAMS own{};
    const CUDA_HOST_NODE_PARAMS numbered{HostCalls::node_function(session),
                                         pointer_to(wire::host_node_id(exec, first_step + node.step))};
    status = cu().cuGraphHostNodeGetParams(node.native, &own);
    if (status == CUDA_SUCCESS) status = cu().cuGraphHostNodeSetParams(node.native, &numbered);
    if (status != CUDA_SUCCESS) break;
    before.push_back(own);
  }
  if (status == CUDA_SUCCESS) status = call();
  for (size_t i = 0; i < before.size(); ++i) cu().cuGraphHostNodeSetParams(outline.host_nodes[i].native, &before[i]);
  return status;
}

struct Recording {
  std::shared_ptr<Fence> fence;
  std::shared_ptr<NodeEvent> event;
};

class GraphLaunchOperation final : public Operation {
 public:
  GraphLaunchOperation(Session& session, GraphMemory& memory, std::shared_ptr<Exec> exec, bool upload_only)
      : session_(&session),
        memory_(&memory),
        exec_(std::move(exec)),
        launches_before_(exec_->launches_received++),
        changes_before_(exec_->changes_received),
        upload_only_(upload_only) {
    // A graph with branches takes several entries of the driver's queue. One with host nodes may take them all.
    load = upload_only || exec_->outline->host_nodes.empty() ? 8 : Gate::kMaxLoad;
    metered = !upload_only;
  }

  Outcome issue(Gate& gate, Stream& stream) override {
    if (exec_->launches_issued < launches_before_ || exec_->changes_done < changes_before_) return Outcome::waiting;
    if (std::any_of(waits.begin(), waits.end(), [](const Recording& each) { return !each.fence->recorded(); }))
      return Outcome::waiting;
    std::optional<CUresult> status;
    if (upload_only_) {
      status = cu().cuGraphUpload(exec_->native, stream.native);
    } else if (exec_->outline->host_nodes.empty()) {
      status = launch(*exec_, waits, stream.native);
    } else if (status = launch_apart(gate, stream); !status) {
      return Outcome::waiting;
    }
    const bool started = gate.faults().check(*status, upload_only_ ? "cuGraphUpload" : "cuGraphLaunch");
    if (started && !upload_only_) memory_->note_launch(exec_->outline->left_allocated, exec_->outline->freed);
    for (const Recording& each : records) each.fence->stand_for(*each.event->device, each.event->native, each.event);
    ++exec_->launches_issued;
    exec_->start_next_change();
    return started ? Outcome::running : Outcome::passed;
  }

  std::vector<Recording> records, waits;

 private:
  static CUresult launch(const Exec& exec, const std::vector<Recording>& waits, CUstream stream) {
    // A wait node sees only what other graphs' nodes have recorded. For any other recording the whole graph waits.
    for (const Recording& each : waits) {
      if (each.fence->event() == each.event->native) continue;
      if (const CUresult status = cu().cuStreamWaitEvent(stream, each.fence->event(), 0)) return status;
    }
    return cu().cuGraphLaunch(exec.native, stream);
  }

  // The driver may hold a launch until host nodes have run, its own or an earlier launch's, and those need the
  // dispatcher. So a helper makes it, into an idle stream. Empty until that has returned.
  std::optional<CUresult> launch_apart(Gate& gate, Stream& stream) {
    if (!result_) {
      if (exec_->running || !gate.reached(stream, stream.issued) || !session_->heavy.try_start_graph()) return {};
      exec_->running = begun = true;
      result_ = std::make_shared<std::optional<CUresult>>();
      session_->helpers.run([&helpers = session_->helpers, exec = exec_, waits = waits, result = result_,
                             native = stream.native]() mutable {
        exec->device->activate();
        const CUresult status = launch(*exec, waits, native);
        // What it holds is released on the dispatcher's thread.
        helpers.post([exec = std::move(exec), waits = std::move(waits), result, status] { *result = status; });
      });
    }
    if (*result_) {
      gate.when_complete(stream, *this, [&heavy = session_->heavy, exec = exec_] {
        exec->running = false;
        heavy.graph_finished();
      });
    }
    return *result_;
  }

  Session* session_;
  GraphMemory* memory_;
  std::shared_ptr<Exec> exec_;
  uint64_t launches_before_;
  uint64_t changes_before_;
  bool upload_only_;
  std::shared_ptr<std::optional<CUresult>> result_;  // Of a helper's launch.
};

}  // namespace

Result<GraphExecs::OutlinePtr> GraphExecs::prepare(Graph& graph) {
  GPUMUX_LET(made, outline(graph, table_, params_, memory_));
  return memory_.charge_for(made.blocks).map([&] { return std::make_shared<Outline>(std::move(made)); });
}

void GraphExecs::call_later(const Device& device, std::function<CUresult()> call, std::function<void(CUresult)> done) {
  session_.helpers.run([this, &device, call = std::move(call), done = std::move(done)]() mutable {
    device.activate();
    const CUresult status = call();
    // `call` goes back too, so that what it holds is released on the dispatcher's thread.
    session_.helpers.post([call = std::move(call), done = std::move(done), status] { done(status); });
  });
}

Result<> GraphExecs::instantiate(const msg::Instantiate& message) {
  GPUMUX_LET(device, session_.device(message.device()));
  GPUMUX_LET(graph, table_.graph(message.graph()));
  GPUMUX_LET(made, prepare(*graph));
  const auto exec = std::make_shared<Exec>(message.exec(), device);
  const auto params = std::make_shared<CUDA_GRAPH_INSTANTIATE_PARAMS>();
  params->flags = message.flags() & ~uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
  call_later(
      *device,
      [=, this, native = graph->native] {
        return with_host_nodes_numbered(session_, *made, exec->handle, 0, [&] {
          return cu().cuGraphInstantiateWithParams(&exec->native, native, params.get());
        });
      },
      [=, this, request = message.request()](CUresult status) {
        if (status != CUDA_SUCCESS) {
          exec->native = nullptr;
          return session_.outbox.reply(
              request,
              Answer{.values = {params->result_out, table_.search(*graph, params->hErrNode_out)}, .status = status});
        }
        const bool kernels_launch_it = (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0;
        session_.outbox.reply(
            request, Answer{{0, 0, kernels_launch_it ? address_of(exec->native) : 0}, std::move(made->message)});
        exec->adopt(*graph, made);
        execs_.set(exec->handle, exec);
      });
  return {};
}

Result<> GraphExecs::handle(const msg::Instantiate& message) {
  return execs_.check_new(message.exec()).map([&] {
    if (const Result<> started = instantiate(message); !started)
      session_.outbox.reply(message.request(), tl::unexpected(started.error()));
  });
}

void GraphExecs::in_turn(const ExecPtr& exec, uint64_t request, std::function<Result<>(const Done&)> change) {
  const Done done = [this, exec, request](const Result<Answer>& answer) {
    if (request != 0) {
      session_.outbox.reply(request, answer);
    } else {
      session_.faults.check(answer ? answer->status : static_cast<CUresult>(answer.error().status),
                            "changing an executable graph");
    }
    ++exec->changes_done;
    exec->changing = false;
    // Not from here: a long run of quick changes would recurse.
    if (!exec->changes.empty()) session_.helpers.post([exec] { exec->start_next_change(); });
  };
  ++exec->changes_received;
  exec->changes.push_back({exec->launches_received, [done, change = std::move(change)] {
                             if (const Result<> started = change(done); !started) done(tl::unexpected(started.error()));
                           }});
  exec->start_next_change();
}

Result<> GraphExecs::update(const ExecPtr& exec, uint64_t handle, const Done& done) {
  GPUMUX_LET(graph, table_.graph(handle));
  GPUMUX_LET(made, prepare(*graph));
  const auto info = std::make_shared<CUgraphExecUpdateResultInfo>();
  call_later(
      *exec->device,
      [=, this, native = graph->native] {
        return with_host_nodes_numbered(session_, *made, exec->handle, 0,
                                        [&] { return cu().cuGraphExecUpdate(exec->native, native, info.get()); });
      },
      [=, this](CUresult status) {
        Answer answer{
            {info->result, table_.search(*graph, info->errorNode), table_.search(*graph, info->errorFromNode)},
            std::move(made->message),
            status};
        if (status == CUDA_SUCCESS) exec->adopt(*graph, made);
        done(std::move(answer));
      });
  return {};
}

Result<> GraphExecs::handle(const msg::UpdateExec& message) {
  const ExecPtr exec = execs_.find(message.exec());
  if (!exec) return unknown_handle("executable graph", message.exec());
  in_turn(exec, message.request(),
          [this, exec, graph = message.graph()](const Done& done) { return update(exec, graph, done); });
  return {};
}

Result<> GraphExecs::edit(const ExecPtr& exec, const Edit& edit, const Done& done) {
  GPUMUX_LET(node, table_.node(edit.node));
  const std::shared_ptr<DriverParams> params = edit.params;
  auto inside = std::make_shared<Outline>();
  if (params && params->child) {
    if (params->child->native == nullptr) return mistake();
    GPUMUX_LET(made, prepare(*params->child));
    inside = made;
  }
  const auto enabled = std::make_shared<unsigned>(edit.enabling == msg::Enabling::enable ? 1 : 0);
  const auto call = [=, this, native = node.native] {
    if (params) {
      return with_host_nodes_numbered(session_, *inside, exec->handle, edit.first_step, [&] {
        return params->give_to(
            [&](CUgraphNodeParams* given) { return cu().cuGraphExecNodeSetParams(exec->native, native, given); });
      });
    }
    return edit.enabling == msg::Enabling::ask ? cu().cuGraphNodeGetEnabled(exec->native, native, enabled.get())
                                               : cu().cuGraphNodeSetEnabled(exec->native, native, *enabled);
  };
  const auto finish = [=](CUresult status) {
    if (status == CUDA_SUCCESS && params) params->add_kept_to(exec->kept);
    if (status == CUDA_ERROR_NOT_SUPPORTED) return done(driver_answer("changing an executable graph's node", status));
    done(Answer{{*enabled}, std::move(inside->message), status});
  };
  // The driver may wait for a running launch, whose host nodes need the dispatcher.
  if (session_.heavy.any_graph_running()) {
    call_later(*exec->device, call, finish);
  } else {
    exec->device->activate();
    finish(call());
  }
  return {};
}

Result<> GraphExecs::handle(const msg::EditExec& message) {
  const ExecPtr exec = execs_.find(message.exec());
  if (!exec) return unknown_handle("executable graph", message.exec());
  Edit wanted{message.node(), nullptr, message.enabling(), message.first_step()};
  uint64_t request = message.request();
  if (message.params() != nullptr) {
    auto resolved = params_.resolve(message.params());
    if (!resolved) {
      session_.outbox.reply(request, tl::unexpected(resolved.error()));
      return {};
    }
    wanted.params = std::move(*resolved);
  }
  if (message.hurry() && exec->is_busy() && exec->changes.size() < kMaxHurriedChanges)
    session_.outbox.reply(std::exchange(request, 0), Answer{});
  in_turn(exec, request, [this, exec, wanted](const Done& done) { return edit(exec, wanted, done); });
  return {};
}

Result<> GraphExecs::handle(const msg::LaunchGraph& message) {
  auto exec = execs_.find(message.exec());
  if (!exec) return unknown_handle("executable graph", message.exec());
  if ((session_.header.flags & wire::kCaptured) != 0) return fail("a graph's launch cannot be captured");
  GraphLaunchOperation launch(session_, memory_, std::move(exec), message.upload_only());
  for (const uint64_t handle : wire::elements(message.waits())) {
    const Recording latest{session_.events.find(handle), params_.event(handle)};
    if (latest.fence && latest.event) launch.waits.push_back(latest);
  }
  for (const uint64_t handle : wire::elements(message.records())) {
    const Recording next{std::make_shared<Fence>(false), params_.event(handle)};
    if (!next.event) return unknown_handle("event in a graph", handle);
    session_.events.set(handle, launch.records.emplace_back(next).fence);
  }
  return session_.submit(message.stream(), std::move(launch));
}

}  // namespace gpumux::worker
