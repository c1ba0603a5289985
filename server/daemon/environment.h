// The variables that a worker starts with.
#pragma once

#include <map>
#include <string>

namespace gpumux::server {

using Environment = std::map<std::string, std::string, std::less<>>;

// `variables` (as in environ) without what makes a process a gpumux client. A server started from such a process
// would otherwise give its workers our own libcuda.so.1 as the driver.
Environment worker_environment(const char* const* variables);

// Streams that share a hardware queue can hold each other up, so a pool's worker asks for the most queues, unless the
// operator chose. No other does: such a context is slow to make, and a card has queues for few of them.
void widen_for_pool(Environment& environment);

}  // namespace gpumux::server
