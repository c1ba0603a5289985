#include "server/worker/graphs.h"

#include <sys/mman.h>
#include <unistd.h>

#include "wire/graph_limits.h"
#include "wire/launch_attributes.h"

namespace gpumux::worker {
namespace {

size_t height_of(const Graph& graph) {
  size_t height = 0;
  for (const auto& [node, graphs] : graph.inner) {
    for (const GraphPtr& each : graphs) height = std::max(height, 1 + height_of(*each));
  }
  return height;
}

void move_down(Graph& graph, size_t depth) {
  graph.depth = depth;
  for (const auto& [node, graphs] : graph.inner) {
    for (const GraphPtr& each : graphs) move_down(*each, depth + 1);
  }
}

}  // namespace

Result<> Graphs::handle(const msg::CreateGraph& message) {
  GPUMUX_LET(graph, table_.create(message.graph()));
  graph->owned = true;
  if (message.request() != 0) {
    session_.outbox.reply(message.request(), clone(*graph, message.original()));
  } else {
    session_.faults.check(cu().cuGraphCreate(&graph->native, 0), "cuGraphCreate");
  }
  if (graph->native == nullptr) table_.destroy(graph->handle);
  return {};
}

Result<Answer> Graphs::clone(Graph& graph, uint64_t original) {
  GPUMUX_LET(source, table_.graph(original));
  CUgraph native = nullptr;
  GPUMUX_ASK(cuGraphClone, &native, source->native);
  graph.native = native;
  source->add_kept_to(graph.kept);
  return Answer{};
}

Result<Answer> Graphs::answer(const msg::AddNode& message) {
  GPUMUX_LET(after, table_.resolve(session_.inbox.take_blob(message.dependencies()), false));
  GPUMUX_LET(graph, table_.graph(message.graph()));
  GPUMUX_LET(params, params_.resolve(message.params()));
  CUgraphNodeParams& native = params->native;
  const bool moves = params->child && native.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
  if (moves && (!params->child->owned || params->child->capturing || params->child == graph)) return mistake();
  if ((params->child || native.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) &&
      graph->depth + (moves ? height_of(*params->child) : 0) >= wire::kMaxGraphNesting) {
    return tl::unexpected(
        Error{text("graphs are nested more than {} deep", wire::kMaxGraphNesting), CUDA_ERROR_NOT_SUPPORTED});
  }
  CUgraphNode added = nullptr;
  const auto add = [&](CUgraphNodeParams* given) {
    return cu().cuGraphAddNode(&added, graph->native, after.from.data(), after.special_data(), after.from.size(),
                               given);
  };
  if (const CUresult status = params->give_to(add)) return driver_answer("cuGraphAddNode", status);

  const Node node{table_.name(*graph, added), added, graph.get()};
  Answer result{{node.handle}};
  params->add_kept_to(graph->kept);
  if (moves) {
    params->child->owned = false;
    move_down(*params->child, graph->depth + 1);
    graph->inner[node.handle].push_back(params->child);
  } else if (native.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    graph->kept.insert(memory_.add(*params->device, native.alloc.dptr, native.alloc.bytesize));
    result.values.push_back(native.alloc.dptr);
  } else if (native.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    for (CUgraph body : std::span(native.conditional.phGraph_out, native.conditional.size)) {
      GPUMUX_LET(named, table_.inner(node, body));
      result.values.push_back(named->handle);
    }
  }
  return result;
}

Result<Answer> Graphs::answer(const msg::SetNode& message) {
  GPUMUX_LET(node, table_.node(message.node()));
  GPUMUX_LET(params, params_.resolve(message.params()));
  if (params->child && params->native.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE) return mistake();
  const auto set = [&](CUgraphNodeParams* given) { return cu().cuGraphNodeSetParams(node.native, given); };
  if (const CUresult status = params->give_to(set)) return driver_answer("cuGraphNodeSetParams", status);
  params->add_kept_to(node.graph->kept);
  if (params->child) table_.forget_inner(node);
  return Answer{{node.graph->handle}};
}

Result<Answer> Graphs::answer(const msg::GetNode& message) {
  GPUMUX_LET(node, table_.node(message.node()));
  CUgraphNodeType type{};
  GPUMUX_ASK(cuGraphNodeGetType, node.native, &type);
  Answer result{{node.graph->handle, type}};
  if (message.type_only()) return result;
  wire::Builder builder;
  GPUMUX_LET(described, params_.describe(builder, node, type));
  builder.Finish(described);
  result.data.assign(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize());
  return result;
}

Result<Answer> Graphs::answer(const msg::RemoveNode& message) {
  GPUMUX_LET(node, table_.node(message.node()));
  GPUMUX_ASK(cuGraphDestroyNode, node.native);
  table_.forget(node);
  return Answer{{node.graph->handle}};
}

Result<Answer> Graphs::answer(const msg::ChangeEdges& message) {
  GPUMUX_LET(edges, table_.resolve(session_.inbox.take_blob(message.edges()), true));
  GPUMUX_LET(graph, table_.graph(message.graph()));
  const auto change = message.remove() ? cu().cuGraphRemoveDependencies : cu().cuGraphAddDependencies;
  if (const CUresult status =
          change(graph->native, edges.from.data(), edges.to.data(), edges.special_data(), edges.from.size()))
    return driver_answer("changing a graph's edges", status);
  return Answer{};
}

Result<Answer> Graphs::answer(const msg::ListGraph& message) {
  const msg::Listing listing = message.listing();
  if (listing == msg::Listing::dependencies || listing == msg::Listing::dependents) {
    GPUMUX_LET(node, table_.node(message.object()));
    GPUMUX_LET(edges, list(listing, nullptr, node.native));
    return Answer{table_.name(*node.graph, edges)};
  }
  GPUMUX_LET(graph, table_.graph(message.object()));
  GPUMUX_LET(edges, list(listing, graph->native));
  return Answer{table_.name(*graph, edges)};
}

Result<Answer> Graphs::answer(const msg::FindInClone& message) {
  GPUMUX_LET(node, table_.node(message.node()));
  GPUMUX_LET(graph, table_.graph(message.clone()));
  CUgraphNode found = nullptr;
  GPUMUX_ASK(cuGraphNodeFindInClone, &found, node.native, graph->native);
  return Answer{{table_.name(*graph, found)}};
}

Result<Answer> Graphs::answer(const msg::NodeAttribute& message) {
  GPUMUX_LET(node, table_.node(message.node()));
  if (message.source() != 0) {
    GPUMUX_LET(source, table_.node(message.source()));
    return Answer{.status = cu().cuGraphKernelNodeCopyAttributes(node.native, source.native)};
  }
  if (message.attribute() == nullptr || wire::plain_launch_attribute_size(message.attribute()->id()) == 0)
    return mistake();
  CUlaunchAttribute attribute = wire::from_wire(*message.attribute());
  if (message.set()) {
    GPUMUX_ASK(cuGraphKernelNodeSetAttribute, node.native, attribute.id, &attribute.value);
  } else {
    GPUMUX_ASK(cuGraphKernelNodeGetAttribute, node.native, attribute.id, &attribute.value);
  }
  Answer result{std::vector<uint64_t>(4)};
  std::memcpy(result.values.data(), &attribute.value, result.values.size() * sizeof(uint64_t));
  return result;
}

Result<Answer> Graphs::answer(const msg::CreateCondition& message) {
  GPUMUX_LET(graph, table_.graph(message.graph()));
  GPUMUX_LET(device, session_.device(message.device()));
  device->activate();
  CUcontext context = device->context_of_nodes();
  CUgraphConditionalHandle condition = 0;
  GPUMUX_ASK(cuGraphConditionalHandleCreate, &condition, graph->native, context, message.initial(), message.flags());
  return Answer{{condition}};
}

Result<Answer> Graphs::answer(const msg::PrintGraph& message) {
  GPUMUX_LET(graph, table_.graph(message.graph()));
  const Fd file(::memfd_create("gpumux-graph", MFD_CLOEXEC));
  if (!file) return fail_errno("making a file to print a graph to");
  GPUMUX_ASK(cuGraphDebugDotPrint, graph->native, text("/proc/self/fd/{}", file.get()).c_str(), message.flags());
  Answer result;
  result.data.resize(std::max<off_t>(0, ::lseek(file.get(), 0, SEEK_END)));
  if (::pread(file.get(), result.data.data(), result.data.size(), 0) != std::ssize(result.data))
    return fail_errno("reading a printed graph");
  return result;
}

}  // namespace gpumux::worker
