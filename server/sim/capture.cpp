// Tracks the forks and joins of a capture.
#include "server/sim/capture.h"

#include <set>

#include "server/sim/driver.h"
#include "server/sim/tasks.h"

namespace gpumux::sim {

void CapturePosition::add(std::span<const Edge> more) {
  for (const Edge& each : more) {
    if (std::ranges::find(after, each.from, &Edge::from) == after.end()) after.push_back(each);
  }
}

void Capture::begin(Stream& origin, std::shared_ptr<Graph> graph) {
  std::make_shared<Capture>(std::move(graph))->admit(origin);
}

void Capture::admit(Stream& stream) {
  members_.push_back(stream.shared_from_this());
  stream.captured = {shared_from_this()};
}

void Capture::dismiss() {
  for (const auto& member : std::exchange(members_, {})) member->captured = {};
}

bool Capture::is_joined() const {
  std::set<const Node*> before_end;
  for (const Edge& each : members_.front()->captured.after) before_end.insert(each.from);
  // A capture adds edges only to the node that it adds, so the later ones come last.
  for (auto edge = graph->edges.rbegin(); edge != graph->edges.rend(); ++edge) {
    if (before_end.contains(edge->to)) before_end.insert(edge->from);
  }
  return std::ranges::all_of(members_, [&](const auto& member) {
    return std::ranges::all_of(member->captured.after,
                               [&](const Edge& each) { return before_end.contains(each.from); });
  });
}

CUresult Capture::end(Stream& stream) {
  if (!began_in(stream)) return invalidate(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  const auto self = shared_from_this();
  const CUresult outcome = invalid_ || is_joined() ? status() : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  outcome == CUDA_SUCCESS ? dismiss() : abandon();
  return outcome;
}

void Capture::abandon() {
  const auto self = shared_from_this();
  dismiss();
  graph->retire(*the_driver());
}

CUresult Capture::add(Stream& stream, Task task, std::span<const CUlaunchAttribute> attributes) {
  if (invalid_) return status();
  if (context_field(task.params)) task.green = stream.green.get();
  Node& node = graph->add(the_driver(), std::move(task), stream.captured.after);
  for (const CUlaunchAttribute& attribute : attributes) node.attributes.set(attribute.id, attribute.value);
  stream.captured.after = {{&node}};
  return CUDA_SUCCESS;
}

CUresult Capture::wait(Stream& stream, const CapturePosition& event) {
  if (invalid_) return status();
  if (!stream.captured.capture) admit(stream);
  if (stream.captured.capture.get() != this) {
    stream.captured.capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    return invalidate(CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  stream.captured.add(event.after);
  return CUDA_SUCCESS;
}

CUresult Capture::invalidate(CUresult cause) {
  invalid_ = true;
  return cause;
}

}  // namespace gpumux::sim
