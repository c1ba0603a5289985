// Turns what a client says that a node does into what the driver takes, checking all of it; and back.
#pragma once

#include "server/worker/box_copies.h"
#include "server/worker/graph_memory.h"
#include "server/worker/modules.h"
#include "server/worker/stream_controls.h"

namespace gpumux::worker {

// The driver event that stands for a client's event in nodes. A node cannot have a new one for each recording.
struct NodeEvent {
  uint64_t handle;
  Device* device;
  CUevent native;
};

// `native` points into the rest, so it is never moved.
struct DriverParams {
  // What the node will refer to.
  void add_kept_to(Kept& all) const {
    if (event) all.insert(event);
    if (child) child->add_kept_to(all);
  }
  // Makes a call that takes `native`. A kernel node belongs to the current context, whatever its parameters say.
  template <class Call>
  CUresult give_to(const Call& call) {
    if (!function || device->green == nullptr) return call(&native);
    cu().cuCtxSetCurrent(device->context_of_nodes());
    const CUresult status = call(&native);
    device->activate(true);
    return status;
  }

  CUgraphNodeParams native{};
  Device* device = nullptr;  // Null if the node has none.
  std::shared_ptr<NodeEvent> event;
  std::shared_ptr<const Function> function;
  GraphPtr child;

  std::vector<uint8_t> bytes;
  size_t size = 0;
  std::vector<void*> pointers;
  std::vector<CUstreamBatchMemOpParams> mem_ops;
  std::vector<CUmemAccessDesc> access;
};

class NodeParams {
 public:
  NodeParams(Session& session, GraphTable& table, const Modules& modules, BoxCopies& copies, StreamControls& controls)
      : session_(session), table_(table), modules_(modules), copies_(copies), controls_(controls) {}

  // Leaves the node's device current.
  Result<std::shared_ptr<DriverParams>> resolve(const msg::NodeParams* sent);
  Result<flatbuffers::Offset<msg::NodeParams>> describe(wire::Builder& builder, const Node& node, CUgraphNodeType type);

  // Null once nothing keeps it.
  [[nodiscard]] std::shared_ptr<NodeEvent> event(uint64_t handle) const;

 private:
  Result<> resolve_kernel(const msg::NodeParams& sent, DriverParams& out) const;
  Result<> resolve_event(const msg::NodeParams& sent, DriverParams& out);
  Result<> resolve_allocation(const msg::NodeParams& sent, DriverParams& out) const;
  Result<> resolve_on_device(const msg::NodeParams& sent, DriverParams& out);
  Result<flatbuffers::Offset<msg::NodeParams>> describe_kernel(wire::Builder& builder, CUgraphNode node) const;
  Result<flatbuffers::Offset<msg::NodeParams>> describe_allocation(wire::Builder& builder, CUgraphNode node) const;
  Result<flatbuffers::Offset<msg::NodeParams>> describe_mem_ops(wire::Builder& builder, CUgraphNode node);
  // The `object` of a node that has nothing else.
  Result<uint64_t> object_of(const Node& node, CUgraphNodeType type);
  [[nodiscard]] uint32_t ordinal_of(CUdevice native) const;

  Session& session_;
  GraphTable& table_;
  const Modules& modules_;
  BoxCopies& copies_;
  StreamControls& controls_;
  std::unordered_map<uint64_t, std::weak_ptr<NodeEvent>> events_;
  std::unordered_map<CUevent, uint64_t> event_handles_;
};

}  // namespace gpumux::worker
