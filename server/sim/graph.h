// Graphs. Everything here needs the driver's lock.
#pragma once

#include "server/sim/attributes.h"
#include "server/sim/engine.h"

namespace gpumux::sim {

struct Driver;
struct Event;
struct Graph;
struct Green;

// What an allocation node gives. It has its memory from the start, and goes at a trim once nothing holds it.
struct GraphBlock {
  const Device* device;
  uint64_t address;
  size_t size;
  bool live = false;      // A launch has left it allocated.
  bool reserved = false;  // A launch has used it since the last trim.
};

// What a node does.
struct Task {
  CUgraphNodeParams params{};  // Any pointer in it leads into `storage`.
  Work work;
  std::shared_ptr<const void> storage;
  std::vector<std::shared_ptr<Graph>> graphs;  // A child, or a conditional's bodies.
  std::shared_ptr<Event> event;
  std::shared_ptr<GraphBlock> block;
  size_t local_bytes = 0;        // Of each thread of a kernel.
  const Green* green = nullptr;  // That a node on the device belongs to. It is only compared.
};

struct Node {
  CUgraphNode handle = nullptr;    // Null in an executable graph, as is a graph's.
  CUgraphNode original = nullptr;  // That it is a copy of.
  Graph* graph = nullptr;
  Task task;
  Attributes attributes;
  bool enabled = true;
};

struct Edge {
  Node* from;
  Node* to;
  CUgraphEdgeData data;
};

struct Graph {
  struct Condition {
    uint64_t address;
    std::optional<uint32_t> initial;
  };

  // With a driver, these two give handles to what they make.
  static std::shared_ptr<Graph> create(Driver* driver);
  [[nodiscard]] std::shared_ptr<Graph> clone(Driver* driver) const;
  // Takes back its handles, and those of all that is in it.
  void retire(Driver& driver);

  // Only the `from` of each dependency counts.
  Node& add(Driver* driver, Task task, std::span<const Edge> dependencies);
  void remove(Driver& driver, Node& node);
  // Every node after its dependencies. Those of a cycle are left out.
  [[nodiscard]] std::vector<Node*> in_order() const;
  // Whether it, or a graph in it, has a node of that type.
  [[nodiscard]] bool has(CUgraphNodeType type) const;

  CUgraph handle = nullptr;
  bool is_inner = false;
  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<Edge> edges;
  std::vector<Condition> conditions;
};

// Checks a node's parameters as the driver does, and fills in their outputs.
Result<Task> make_task(Driver& driver, CUgraphNodeParams& params);
// The nodes as dependencies, if all are in `graph` and none comes twice.
Result<std::vector<Edge>> find_dependencies(const Driver& driver, const Graph& graph, const CUgraphNode* nodes,
                                            const CUgraphEdgeData* data, size_t count);

}  // namespace gpumux::sim
