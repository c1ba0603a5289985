#include "server/worker/node_params.h"

#include <algorithm>

#include "server/worker/host_calls.h"
#include "wire/graph_limits.h"

namespace gpumux::worker {
namespace {

using Described = flatbuffers::Offset<msg::NodeParams>;

// The parameters that the driver holds for a kernel node, laid out as the kernel has them.
std::vector<uint8_t> gather(const CUDA_KERNEL_NODE_PARAMS& held, const Function& function) {
  std::vector<uint8_t> bytes(function.params_size);
  if (held.kernelParams != nullptr) {
    for (size_t i = 0; i < function.params.size(); ++i)
      std::memcpy(bytes.data() + function.params[i].offset, held.kernelParams[i], function.params[i].size);
    return bytes;
  }
  const uint8_t* buffer = nullptr;
  size_t size = 0;
  for (void** extra = held.extra; extra != nullptr && *extra != nullptr; extra += 2) {
    if (address_of(*extra) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = static_cast<const uint8_t*>(extra[1]);
    if (address_of(*extra) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = *static_cast<const size_t*>(extra[1]);
  }
  if (buffer != nullptr) std::copy_n(buffer, std::min(size, bytes.size()), bytes.begin());
  return bytes;
}

}  // namespace

std::shared_ptr<NodeEvent> NodeParams::event(uint64_t handle) const {
  const auto found = events_.find(handle);
  return found != events_.end() ? found->second.lock() : nullptr;
}

Result<> NodeParams::resolve_kernel(const msg::NodeParams& sent, DriverParams& out) const {
  const Function* function = modules_.function(sent.object());
  if (function == nullptr) return mistake(CUDA_ERROR_INVALID_HANDLE);
  out.bytes = wire::elements(sent.params());
  out.size = out.bytes.size();
  if (sent.geometry() == nullptr || (sent.packed() ? out.size > wire::kMaxInline : out.size != function->params_size))
    return mistake();
  out.device = function->module->device;
  out.function = function->shared_from_this();
  const msg::Geometry& g = *sent.geometry();
  CUDA_KERNEL_NODE_PARAMS_v3& kernel = out.native.kernel;
  kernel = {function->native, g.grid_x(),  g.grid_y(),  g.grid_z(),
            g.block_x(),      g.block_y(), g.block_z(), g.shared_bytes()};
  if (!sent.packed()) {
    for (const image::Param& param : function->params) out.pointers.push_back(out.bytes.data() + param.offset);
    kernel.kernelParams = out.pointers.data();
  } else if (out.size != 0) {
    out.pointers = {pointer_to(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT), out.bytes.data(),
                    pointer_to(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT), &out.size, nullptr};
    kernel.extra = out.pointers.data();
  }
  return {};
}

Result<> NodeParams::resolve_event(const msg::NodeParams& sent, DriverParams& out) {
  const uint64_t handle = sent.object();
  if (wire::kind_of(wire::Handle{handle}) != wire::Kind::event) return mistake();
  std::shared_ptr<NodeEvent> found = event(handle);
  if (!found) {
    CUevent native = nullptr;
    GPUMUX_TRY(cuEventCreate, &native, sent.kind() != 0 ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    found.reset(new NodeEvent{handle, out.device, native}, [this](NodeEvent* done) {
      events_.erase(done->handle);
      event_handles_.erase(done->native);
      cu().cuEventDestroy(done->native);
      delete done;
    });
    events_.emplace(handle, found);
    event_handles_.emplace(native, handle);
  }
  (out.native.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ? out.native.eventWait.event : out.native.eventRecord.event) =
      found->native;
  out.event = std::move(found);
  return {};
}

Result<> NodeParams::resolve_allocation(const msg::NodeParams& sent, DriverParams& out) const {
  if (sent.size() > out.device->total) return mistake(CUDA_ERROR_OUT_OF_MEMORY);
  for (const uint32_t peer : wire::elements(sent.peers())) {
    if (peer >= session_.devices.size() || out.access.size() > session_.devices.size()) return mistake();
    out.access.push_back(
        {{CU_MEM_LOCATION_TYPE_DEVICE, session_.devices[peer]->native}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  }
  out.native.alloc = {
      {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, out.device->native}},
      out.access.data(),
      out.access.size(),
      sent.size()};
  return {};
}

Result<> NodeParams::resolve_on_device(const msg::NodeParams& sent, DriverParams& out) {
  GPUMUX_LET(device, session_.device(sent.device()));
  out.device = device;
  device->activate();
  CUcontext context = device->context_of_nodes();
  CUgraphNodeParams& native = out.native;
  switch (native.type) {
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      if (sent.box() == nullptr) return mistake();
      return copies_.resolve(*sent.box()).map([&](const CUDA_MEMCPY3D& copy) {
        native.memcpy = {0, 0, context, copy};
      });
    case CU_GRAPH_NODE_TYPE_MEMSET:
      if (sent.fill() == nullptr) return mistake();
      return copies_.resolve(*sent.fill()).map([&](const CUDA_MEMSET_NODE_PARAMS& fill) {
        native.memset = {fill.dst, fill.pitch, fill.value, fill.elementSize, fill.width, fill.height, context};
      });
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      controls_.waits.note_in_graph(wire::elements(sent.mem_ops()));
      return controls_.resolve(wire::elements(sent.mem_ops()))
          .map([&](std::vector<CUstreamBatchMemOpParams> operations) {
            out.mem_ops = std::move(operations);
            native.memOp = {context, static_cast<unsigned>(out.mem_ops.size()), out.mem_ops.data(), sent.kind()};
          });
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      if (sent.kind() > CU_GRAPH_COND_TYPE_SWITCH || sent.size() > wire::kMaxConditionalBodies) return mistake();
      native.conditional = {sent.object(), static_cast<CUgraphConditionalNodeType>(sent.kind()),
                            static_cast<unsigned>(sent.size()), nullptr, context};
      return {};
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return resolve_event(sent, out);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return resolve_allocation(sent, out);
    default:
      return mistake();
  }
}

Result<std::shared_ptr<DriverParams>> NodeParams::resolve(const msg::NodeParams* sent) {
  if (sent == nullptr || sent->type() > CU_GRAPH_NODE_TYPE_CONDITIONAL) return mistake();
  auto out = std::make_shared<DriverParams>();
  // The driver wants every byte that the node's type does not use to be zero.
  CUgraphNodeParams& native = out->native;
  std::memset(&native, 0, sizeof native);
  native.type = static_cast<CUgraphNodeType>(sent->type());
  Result<> resolved;
  switch (native.type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      break;
    case CU_GRAPH_NODE_TYPE_KERNEL:
      resolved = resolve_kernel(*sent, *out).map([&] { out->device->activate(); });
      break;
    case CU_GRAPH_NODE_TYPE_HOST:
      native.host = {HostCalls::node_function(session_), pointer_to(sent->object())};
      break;
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      native.free.dptr = sent->object();
      break;
    case CU_GRAPH_NODE_TYPE_GRAPH:
      resolved = table_.graph(sent->object()).map([&](const GraphPtr& child) {
        out->child = child;
        native.graph.graph = child->native;
        if (sent->kind() != 0) native.graph.ownership = CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
      });
      break;
    default:
      resolved = resolve_on_device(*sent, *out);
  }
  return resolved.map([&] { return out; });
}

uint32_t NodeParams::ordinal_of(CUdevice native) const {
  const auto found = std::find_if(session_.devices.begin(), session_.devices.end(),
                                  [&](const auto& device) { return device->native == native; });
  return found - session_.devices.begin();
}

Result<Described> NodeParams::describe_kernel(wire::Builder& builder, CUgraphNode node) const {
  CUDA_KERNEL_NODE_PARAMS held{};
  GPUMUX_ASK(cuGraphKernelNodeGetParams, node, &held);
  const uint64_t handle = modules_.handle_of(held.func);
  const Function* function = modules_.function(handle);
  if (function == nullptr) return mistake(CUDA_ERROR_INVALID_HANDLE);
  const msg::Geometry geometry(held.gridDimX, held.gridDimY, held.gridDimZ, held.blockDimX, held.blockDimY,
                               held.blockDimZ, held.sharedMemBytes);
  return msg::CreateNodeParams(builder, CU_GRAPH_NODE_TYPE_KERNEL, 0, handle, 0, 0, &geometry,
                               wire::add_bytes(builder, gather(held, *function)));
}

Result<Described> NodeParams::describe_allocation(wire::Builder& builder, CUgraphNode node) const {
  CUDA_MEM_ALLOC_NODE_PARAMS held{};
  GPUMUX_ASK(cuGraphMemAllocNodeGetParams, node, &held);
  std::vector<uint32_t> peers;
  for (const CUmemAccessDesc& access : std::span(held.accessDescs, held.accessDescCount))
    peers.push_back(ordinal_of(access.location.id));
  const auto sent_peers = builder.CreateVector(peers);
  msg::NodeParamsBuilder out(builder);
  out.add_type(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
  out.add_device(ordinal_of(held.poolProps.location.id));
  out.add_object(held.dptr);
  out.add_size(held.bytesize);
  out.add_peers(sent_peers);
  return out.Finish();
}

Result<Described> NodeParams::describe_mem_ops(wire::Builder& builder, CUgraphNode node) {
  CUDA_BATCH_MEM_OP_NODE_PARAMS held{};
  GPUMUX_ASK(cuGraphBatchMemOpNodeGetParams, node, &held);
  std::vector<msg::MemOp> operations;
  for (const CUstreamBatchMemOpParams& each : std::span(held.paramArray, held.count))
    operations.push_back(controls_.describe(each));
  const auto sent_operations = builder.CreateVectorOfStructs(operations);
  msg::NodeParamsBuilder out(builder);
  out.add_type(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
  out.add_kind(held.flags);
  out.add_mem_ops(sent_operations);
  return out.Finish();
}

Result<uint64_t> NodeParams::object_of(const Node& node, CUgraphNodeType type) {
  if (type == CU_GRAPH_NODE_TYPE_GRAPH)
    return table_.child_of(node).map([](const GraphPtr& child) { return child->handle; });
  if (type == CU_GRAPH_NODE_TYPE_HOST) {
    CUDA_HOST_NODE_PARAMS host{};
    GPUMUX_ASK(cuGraphHostNodeGetParams, node.native, &host);
    return address_of(host.userData);
  }
  if (type == CU_GRAPH_NODE_TYPE_MEM_FREE) {
    CUdeviceptr address = 0;
    GPUMUX_ASK(cuGraphMemFreeNodeGetParams, node.native, &address);
    return address;
  }
  if (type != CU_GRAPH_NODE_TYPE_WAIT_EVENT && type != CU_GRAPH_NODE_TYPE_EVENT_RECORD) return 0;
  CUevent native = nullptr;
  const auto get =
      type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ? cu().cuGraphEventWaitNodeGetEvent : cu().cuGraphEventRecordNodeGetEvent;
  if (const CUresult status = get(node.native, &native)) return mistake(status);
  const auto found = event_handles_.find(native);
  if (found == event_handles_.end()) return mistake();
  return found->second;
}

Result<Described> NodeParams::describe(wire::Builder& builder, const Node& node, CUgraphNodeType type) {
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) return describe_kernel(builder, node.native);
  if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) return describe_allocation(builder, node.native);
  if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) return describe_mem_ops(builder, node.native);
  GPUMUX_LET(object, object_of(node, type));
  CUDA_MEMCPY3D copy{};
  CUDA_MEMSET_NODE_PARAMS fill{};
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    GPUMUX_ASK(cuGraphMemcpyNodeGetParams, node.native, &copy);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
    GPUMUX_ASK(cuGraphMemsetNodeGetParams, node.native, &fill);
  }
  msg::NodeParamsBuilder out(builder);
  out.add_type(type);
  out.add_object(object);
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    const msg::Box box = copies_.describe(copy);
    out.add_box(&box);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
    const msg::FillBox box = copies_.describe(fill);
    out.add_fill(&box);
  }
  return out.Finish();
}

}  // namespace gpumux::worker
