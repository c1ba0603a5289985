// Checks the parameters of nodes.
#include "server/sim/tasks.h"

#include "server/sim/driver.h"

namespace gpumux::sim {
namespace {

tl::unexpected<Error> invalid() { return refuse(CUDA_ERROR_INVALID_VALUE, "bad parameters for a node"); }

Result<Task> child_task(Driver& driver, const CUgraphNodeParams& params) {
  auto child = driver.graphs.find(params.graph.graph);
  if (!child) return invalid();
  if (params.graph.ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE) {
    if (child->has(CU_GRAPH_NODE_TYPE_MEM_ALLOC) || child->has(CU_GRAPH_NODE_TYPE_MEM_FREE) ||
        child->has(CU_GRAPH_NODE_TYPE_CONDITIONAL))
      return refuse(CUDA_ERROR_NOT_SUPPORTED, "such a graph cannot be copied");
    child = child->clone(&driver);
  }
  child->is_inner = true;
  return Task{.params = params, .graphs = {child}};
}

Result<Task> allocation_task(Driver& driver, CUgraphNodeParams& params) {
  const Device* device = driver.device(params.alloc.poolProps.location.id);
  if (device == nullptr || !device->context || params.alloc.bytesize == 0) return invalid();
  return driver.allocate(*device->context, Region::Kind::module_data, params.alloc.bytesize)
      .map([&](MutableBytes bytes) {
        params.alloc.dptr = address_of(bytes.data());
        const auto access = std::make_shared<std::vector<CUmemAccessDesc>>(
            params.alloc.accessDescs, params.alloc.accessDescs + params.alloc.accessDescCount);
        Task task{.params = params,
                  .storage = access,
                  .block = std::make_shared<GraphBlock>(GraphBlock{device, params.alloc.dptr, bytes.size()})};
        task.params.alloc.accessDescs = access->data();
        driver.graph_blocks[params.alloc.dptr] = task.block;
        return task;
      });
}

Result<Task> conditional_task(Driver& driver, CUgraphNodeParams& params) {
  CUDA_CONDITIONAL_NODE_PARAMS& conditional = params.conditional;
  const unsigned most = conditional.type == CU_GRAPH_COND_TYPE_IF      ? 2
                        : conditional.type == CU_GRAPH_COND_TYPE_WHILE ? 1
                                                                       : UINT32_MAX;
  if (conditional.size == 0 || conditional.size > most || driver.memory.find(conditional.handle) == nullptr)
    return invalid();
  const auto handles = std::make_shared<std::vector<CUgraph>>();
  Task task{.storage = handles};
  for (unsigned i = 0; i < conditional.size; ++i) {
    task.graphs.emplace_back(Graph::create(&driver))->is_inner = true;
    handles->push_back(task.graphs.back()->handle);
  }
  conditional.phGraph_out = handles->data();
  task.params = params;
  return task;
}

Result<Task> task_by_type(Driver& driver, CUgraphNodeParams& params) {
  const auto as_task = [](const auto& checked) { return task_of(checked); };
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return Task{params};
    case CU_GRAPH_NODE_TYPE_KERNEL: {
      const auto& k = params.kernel;
      return kernel_task(driver, driver.current_scope().green.get(),
                         {k.gridDimX, k.gridDimY, k.gridDimZ, k.blockDimX, k.blockDimY, k.blockDimZ, k.sharedMemBytes},
                         k.func, k.kernelParams, k.extra);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return Copy::check(driver, params.memcpy.copyParams).map(as_task);
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      const auto& p = params.memset;
      return Fill::check(driver, {p.dst, p.pitch, p.value, p.elementSize, p.width, p.height}).map(as_task);
    }
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return MemoryOperations::check(driver, params.memOp.paramArray, params.memOp.count).map(as_task);
    case CU_GRAPH_NODE_TYPE_HOST:
      if (params.host.fn == nullptr) return invalid();
      return task_of(params.host.fn, params.host.userData);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return child_task(driver, params);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      if (const auto event = driver.events.find(params.eventWait.event)) return Task{.params = params, .event = event};
      return invalid();
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_task(driver, params);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      if (const auto found = driver.graph_blocks.find(params.free.dptr); found != driver.graph_blocks.end())
        return Task{.params = params, .block = found->second};
      return invalid();
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return conditional_task(driver, params);
    default:
      return invalid();
  }
}

}  // namespace

Task task_of(const Copy& copy) {
  return {{.type = CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy = {.copyParams = copy.params}}, copy};
}

Task task_of(const Fill& fill) {
  const CUDA_MEMSET_NODE_PARAMS& p = fill.params;
  return {{.type = CU_GRAPH_NODE_TYPE_MEMSET, .memset = {p.dst, p.pitch, p.value, p.elementSize, p.width, p.height}},
          fill};
}

Task task_of(const MemoryOperations& operations) {
  const auto list = std::make_shared<std::vector<CUstreamBatchMemOpParams>>(operations.list);
  return {
      {.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, .memOp = {nullptr, static_cast<unsigned>(list->size()), list->data()}},
      operations,
      list};
}

Task task_of(CUhostFn function, void* argument) {
  return {{.type = CU_GRAPH_NODE_TYPE_HOST, .host = {function, argument}}, [=](Engine& engine) {
            engine.call_host(function, argument);
            return Result<>{};
          }};
}

std::optional<CUcontext> context_field(const CUgraphNodeParams& params) {
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return nullptr;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return params.memcpy.copyCtx;
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return params.memset.ctx;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return params.memOp.ctx;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return params.conditional.ctx;
    default:
      return {};
  }
}

Result<Task> make_task(Driver& driver, CUgraphNodeParams& params) {
  return task_by_type(driver, params).map([&](Task task) {
    if (const auto named = context_field(params))
      task.green = driver.scope_of(*named).value_or(driver.current_scope()).green.get();
    return task;
  });
}

}  // namespace gpumux::sim
