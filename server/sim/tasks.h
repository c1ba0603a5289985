// What a node does, for each kind of work that a stream can run too.
#pragma once

#include "server/sim/graph.h"
#include "server/sim/memory_work.h"

namespace gpumux::sim {

Task task_of(const Copy& copy);
Task task_of(const Fill& fill);
Task task_of(const MemoryOperations& operations);
Task task_of(CUhostFn function, void* argument);
// The context that a node's parameters name, which is null for the current one. Nothing, if such a node is in none.
std::optional<CUcontext> context_field(const CUgraphNodeParams& params);
// In api/launch.cpp. The kernel keeps to the multiprocessors of `green`, if that is not null.
Result<Task> kernel_task(const Driver& driver, const Green* green, const CUlaunchConfig& config, CUfunction handle,
                         void** pointers, void** extra);

}  // namespace gpumux::sim
