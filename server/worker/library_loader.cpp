#include "server/worker/library_loader.h"

#include <dlfcn.h>

#include <mutex>

#include "server/worker/driver.h"
#include "server/worker/library_adapters.h"
#include "wire/library_path.h"
#include "wire/log.h"

namespace gpumux::worker {
namespace {

Result<void*> load(const lib::Library& library) {
  const auto path = wire::find_library(library.soname);
  if (!path) {
    int version = 0;
    cu().cuDriverGetVersion(&version);
    return refusal(CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
                   text("the server has no {}. {}", library.soname, wire::advice_for_missing(library, version)));
  }
  // The loader would not look for these where we do.
  for (const char* companion : library.companions) {
    if (const auto found = wire::find_library(companion)) ::dlopen(found->c_str(), RTLD_LAZY | RTLD_LOCAL);
  }
  void* loaded = ::dlopen(path->c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (loaded == nullptr)
    return refusal(CUDA_ERROR_SHARED_OBJECT_INIT_FAILED, text("the server cannot load {}", ::dlerror()));
  log::info("loaded {}", *path);
  return loaded;
}

Result<void*> look_up(const lib::Function& function) {
  static std::mutex mutex;
  static std::unordered_map<const lib::Library*, Result<void*>> libraries;
  const std::lock_guard lock(mutex);
  if (!libraries.contains(function.library)) libraries.emplace(function.library, load(*function.library));
  return libraries.at(function.library).and_then([&](void* loaded) -> Result<void*> {
    if (void* adapter = find_adapter(function.library->soname, function.name, loaded)) return adapter;
    if (void* symbol = ::dlsym(loaded, function.name)) return symbol;
    return refusal(CUDA_ERROR_NOT_SUPPORTED,
                   text("the server's {} has no {}", function.library->soname, function.name));
  });
}

}  // namespace

const lib::Function* find_library_function(uint32_t id) {
  static const auto by_id = [] {
    std::unordered_map<uint32_t, const lib::Function*> table;
    for (const auto functions : lib::all_functions()) {
      for (const lib::Function* each : functions) table.emplace(each->id, each);
    }
    return table;
  }();
  const auto found = by_id.find(id);
  return found != by_id.end() ? found->second : nullptr;
}

Result<void*> symbol_of(const lib::Function& function) {
  // Each thread has its own, so that the dispatcher does not wait while a helper loads another library.
  thread_local std::unordered_map<const lib::Function*, void*> known;
  if (const auto found = known.find(&function); found != known.end()) return found->second;
  return look_up(function).map([&](void* symbol) { return known[&function] = symbol; });
}

}  // namespace gpumux::worker
