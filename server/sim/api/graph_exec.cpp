// Executable graphs. A launch runs the nodes one at a time, as they were when it was made.
#include "server/sim/driver.h"

using namespace gpumux;
using namespace gpumux::sim;

struct gpumux::sim::GraphExec {
  std::shared_ptr<Graph> graph;
  unsigned long long flags;
  Point last_launch;  // Launches of one graph never overlap, even in different streams.
};

namespace {

Work in_sequence(std::vector<Work> steps) {
  return [steps = std::move(steps)](Engine& engine) {
    Result<> result;
    for (auto step = steps.begin(); step != steps.end() && result && !engine.stopped(); ++step)
      result = (*step)(engine);
    return result;
  };
}

Work conditional(const CUDA_CONDITIONAL_NODE_PARAMS& params, std::vector<Work> bodies) {
  return [address = params.handle, type = params.type, bodies = std::move(bodies)](Engine& engine) -> Result<> {
    while (!engine.stopped()) {
      const auto value = engine.read_value(address, sizeof(uint32_t));
      if (!value) return tl::unexpected(value.error());
      const uint64_t chosen = type == CU_GRAPH_COND_TYPE_SWITCH ? *value : *value != 0 ? 0 : 1;
      if (chosen >= bodies.size()) break;
      if (auto result = bodies[chosen](engine); !result || type != CU_GRAPH_COND_TYPE_WHILE) return result;
    }
    return {};
  };
}

// One launch's work, and what it does to events and memory.
struct Replay {
  Work compile(const Graph& graph) {
    std::vector<Work> steps;
    for (const auto& [address, initial] : graph.conditions) {
      if (initial)
        resets.emplace_back(
            [to = address, value = *initial](Engine& engine) { return engine.write_value(to, value, sizeof value); });
    }
    for (const Node* node : graph.in_order()) {
      if (Work work = node->enabled ? compile(node->task) : nullptr) steps.push_back(std::move(work));
    }
    return in_sequence(std::move(steps));
  }

  Work compile(const Task& task) {
    std::vector<Work> bodies;
    bodies.reserve(task.graphs.size());
    for (const auto& inner : task.graphs) bodies.push_back(compile(*inner));
    if (task.block) memory.emplace_back(task.block.get(), task.params.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    switch (task.params.type) {
      case CU_GRAPH_NODE_TYPE_GRAPH:
        return bodies.front();
      case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return conditional(task.params.conditional, std::move(bodies));
      case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        waits.push_back(task.event->point);
        return nullptr;
      case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        return [time = records.emplace_back(task.event, std::make_shared<Event::Time>()).second](Engine&) {
          *time = Event::Time::clock::now();
          return Result<>{};
        };
      default:
        return task.work;
    }
  }

  std::vector<Work> resets;
  std::vector<Point> waits;
  std::vector<std::pair<std::shared_ptr<Event>, std::shared_ptr<Event::Time>>> records;
  std::vector<std::pair<GraphBlock*, bool>> memory;  // With whether it is allocated or freed.
};

size_t local_bytes_of(const Graph& graph) {
  size_t most = 0;
  for (const auto& node : graph.nodes) {
    most = std::max(most, node->task.local_bytes);
    for (const auto& inner : node->task.graphs) most = std::max(most, local_bytes_of(*inner));
  }
  return most;
}

bool is_acyclic(const Graph& graph) {
  return graph.in_order().size() == graph.nodes.size() && std::ranges::all_of(graph.nodes, [](const auto& node) {
           return std::ranges::all_of(node->task.graphs, [](const auto& inner) { return is_acyclic(*inner); });
         });
}

// A conditional's kernels must be in its own context.
bool has_foreign_body(const Graph& graph, const Task* conditional = nullptr) {
  return std::ranges::any_of(graph.nodes, [&](const auto& node) {
    const Task& task = node->task;
    if (task.params.type == CU_GRAPH_NODE_TYPE_KERNEL)
      return conditional != nullptr && task.green != conditional->green;
    return std::ranges::any_of(task.graphs, [&](const auto& inner) {
      return has_foreign_body(*inner, task.params.type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? &task : conditional);
    });
  });
}

// Nodes are paired in the order in which they were added.
CUgraphExecUpdateResultInfo compare(const Graph& ours, const Graph& theirs) {
  if (ours.nodes.size() != theirs.nodes.size()) return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  std::unordered_map<const Node*, const Node*> pairs;
  for (size_t i = 0; i < ours.nodes.size(); ++i) pairs[ours.nodes[i].get()] = theirs.nodes[i].get();
  const auto same_ends = [&](const Edge& a, const Edge& b) { return pairs[a.from] == b.from && pairs[a.to] == b.to; };
  if (!std::ranges::equal(ours.edges, theirs.edges, same_ends)) return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  for (const auto& node : ours.nodes) {
    const Node& other = *pairs[node.get()];
    if (node->task.params.type != other.task.params.type || node->task.graphs.size() != other.task.graphs.size())
      return {CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, other.handle};
    if (node->task.green != other.task.green) return {CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, other.handle};
    for (size_t i = 0; i < other.task.graphs.size(); ++i) {
      if (const auto inside = compare(*node->task.graphs[i], *other.task.graphs[i]);
          inside.result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
        return inside;
    }
  }
  return {};
}

void take_over(Task& ours, const Task& theirs);

void take_over(Graph& ours, const Graph& theirs) {
  ours.conditions = theirs.conditions;
  for (size_t i = 0; i < ours.nodes.size(); ++i) take_over(ours.nodes[i]->task, theirs.nodes[i]->task);
}

void take_over(Task& ours, const Task& theirs) {
  const auto own_graphs = ours.graphs;
  for (size_t i = 0; i < own_graphs.size(); ++i) take_over(*own_graphs[i], *theirs.graphs[i]);
  ours = theirs;
  ours.graphs = own_graphs;
}

Node* twin_in(const Graph& graph, CUgraphNode original) {
  for (const auto& node : graph.nodes) {
    if (node->original == original) return node.get();
    for (const auto& inner : node->task.graphs) {
      if (Node* found = twin_in(*inner, original)) return found;
    }
  }
  return nullptr;
}

template <class Body>
CUresult with_exec_node(CUgraphExec handle, CUgraphNode original, const Body& body) {
  return with_driver([&](Call& call) {
    const auto exec = call.driver.execs.find(handle);
    Node* node = exec ? twin_in(*exec->graph, original) : nullptr;
    return node != nullptr ? body(call, *node) : CUDA_ERROR_INVALID_VALUE;
  });
}

bool can_be_disabled(const Node& node) { return node.task.params.type <= CU_GRAPH_NODE_TYPE_MEMSET; }

}  // namespace

CUresult cuGraphInstantiateWithParams(CUgraphExec* exec, CUgraph handle, CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  return with_context([&](Call& call, const auto&) {
    params->hErrNode_out = nullptr;
    params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    if (params->flags == CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
      return explain(CUDA_ERROR_NOT_SUPPORTED, "kernels cannot launch graphs");
    constexpr unsigned long long kKnown =
        CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    const auto graph = call.driver.graphs.find(handle);
    if (exec == nullptr || !graph || (params->flags & ~kKnown) != 0 || has_foreign_body(*graph))
      return CUDA_ERROR_INVALID_VALUE;
    params->result_out = is_acyclic(*graph) ? CUDA_GRAPH_INSTANTIATE_SUCCESS : CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
    if (params->result_out != CUDA_GRAPH_INSTANTIATE_SUCCESS) return CUDA_ERROR_INVALID_VALUE;
    return answer(exec,
                  call.driver.execs.add(std::make_shared<GraphExec>(GraphExec{graph->clone(nullptr), params->flags})));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph handle, unsigned long long flags) {
  CUDA_GRAPH_INSTANTIATE_PARAMS params{flags};
  return cuGraphInstantiateWithParams(exec, handle, &params);
}

CUresult cuGraphExecUpdate(CUgraphExec handle, CUgraph graph_handle, CUgraphExecUpdateResultInfo* info) {
  return with_driver([&](Call& call) {
    const auto exec = call.driver.execs.find(handle);
    const auto graph = call.driver.graphs.find(graph_handle);
    if (!exec || !graph) return CUDA_ERROR_INVALID_VALUE;
    *info = compare(*exec->graph, *graph);
    if (info->result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    take_over(*exec->graph, *graph);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecNodeSetParams(CUgraphExec handle, CUgraphNode original, CUgraphNodeParams* params) {
  return with_exec_node(handle, original, [&](Call& call, Node& node) {
    if (params->type != node.task.params.type) return CUDA_ERROR_INVALID_VALUE;
    if (node.task.block || params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) return CUDA_ERROR_NOT_SUPPORTED;
    const auto task = make_task(call.driver, *params);
    if (!task) return status_of(task.error());
    if (task->green != node.task.green) return CUDA_ERROR_INVALID_VALUE;
    const bool fits = task->graphs.empty() ||
                      compare(*node.task.graphs.front(), *task->graphs.front()).result == CU_GRAPH_EXEC_UPDATE_SUCCESS;
    if (fits) take_over(node.task, *task);
    for (const auto& inner : task->graphs) inner->retire(call.driver);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphNodeSetEnabled(CUgraphExec handle, CUgraphNode original, unsigned enabled) {
  return with_exec_node(handle, original, [&](Call&, Node& node) {
    return can_be_disabled(node) ? answer(&node.enabled, enabled != 0) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphNodeGetEnabled(CUgraphExec handle, CUgraphNode original, unsigned* enabled) {
  return with_exec_node(handle, original, [&](Call&, Node& node) {
    return can_be_disabled(node) ? answer(enabled, node.enabled ? 1 : 0) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream handle) {
  return with(&Driver::streams, handle, [&](Call& call, Stream& stream) {
    return call.driver.execs.find(exec) ? stream.enqueue(call.lock, {}) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphLaunch(CUgraphExec exec_handle, CUstream handle) {
  return with(&Driver::streams, handle, [&](Call& call, Stream& stream) {
    const auto exec = call.driver.execs.find(exec_handle);
    if (!exec) return CUDA_ERROR_INVALID_VALUE;
    if (stream.captured.capture) return stream.captured.capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (const CUresult status = stream.context->fit_stack(call.lock, local_bytes_of(*exec->graph))) return status;
    // Room comes first: while the lock is let go, another thread may launch the same graph.
    stream.make_room(call.lock, habits::kOperationRoom);
    Replay replay;
    Work nodes = replay.compile(*exec->graph);
    replay.resets.push_back(std::move(nodes));
    const bool frees_itself = (exec->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) != 0;
    for (const auto& [block, allocates] : replay.memory) {
      if (block->live == allocates && !(allocates && frees_itself)) return CUDA_ERROR_INVALID_VALUE;
      block->live = allocates;
      block->reserved = true;
    }
    for (const Point& point : replay.waits) stream.enqueue(call.lock, {.room = 0, .after = point});
    if (const CUresult status = stream.enqueue(
            call.lock, {in_sequence(std::move(replay.resets)), habits::kOperationRoom, exec->last_launch}))
      return status;
    exec->last_launch = stream.end();
    for (const auto& [event, time] : replay.records) {
      event->point = stream.end();
      event->time = event->timed ? time : nullptr;
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  return with_driver(
      [&](Call& call) { return call.driver.execs.remove(exec) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; });
}
