// A GPU as a worker holds it: one primary context, which serves all of the client's contexts on that device.
#pragma once

#include <memory>
#include <vector>

#include "idl/control_generated.h"
#include "server/worker/driver.h"
#include "wire/frame.h"

namespace gpumux::worker {

class Device {
 public:
  static std::vector<std::unique_ptr<Device>> all();
  static Result<std::unique_ptr<Device>> find(std::string_view uuid, uint32_t ordinal);

  // Creates the context, unless the process has it. That takes long, so it is for a helper thread.
  Result<> open();
  // Makes the context current on the calling thread. `again` is for when a library may have changed that.
  void activate(bool again = false) const {
    thread_local CUcontext current = nullptr;
    if (again || current != context_) cu().cuCtxSetCurrent(current = context_);
  }

  [[nodiscard]] CUcontext context() const { return context_; }
  // What a graph's nodes belong to. Captured ones get their stream's, and no later change or update may name another.
  [[nodiscard]] CUcontext context_of_nodes() const;

  // It synchronises with no other by itself.
  CUresult create_stream(CUstream& stream, int priority) const;

  flatbuffers::Offset<msg::Device> describe(wire::Builder& builder) const;
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string bus() const;
  [[nodiscard]] int attribute(CUdevice_attribute id) const;

  CUdevice native = 0;
  std::string uuid;
  uint32_t ordinal = 0;  // The client's.
  uint64_t total = 0;    // What the client is told.
  int architecture = 0;  // 90 for sm_90.
  size_t granularity = 0;
  bool maps_memory = false;  // It has the virtual memory calls.
  bool exports_memory = false;
  int least_priority = 0;
  int greatest_priority = 0;
  bool ready = false;  // Set by the dispatcher once open() has succeeded.

  // In a pool. A green context is meant for one thread, so it is current only while a kernel node is made or changed.
  CUgreenCtx green = nullptr;
  unsigned multiprocessors = 0;  // Of its partition, if it has one.
  bool scrubs = false;           // Fresh memory may have been another client's.

  // Events that no one uses, by whether they are timed. Only the dispatcher touches them.
  std::array<std::vector<CUevent>, 2> spare_events;

  [[nodiscard]] CUmemAllocationProp memory_properties() const;
  // Of host memory that is mapped in the place of the device's.
  [[nodiscard]] CUmemAllocationProp spill_properties() const;

 private:
  CUcontext context_ = nullptr;
};

// What all processes hold of the device whose context is current.
Result<uint64_t> card_used();

}  // namespace gpumux::worker
