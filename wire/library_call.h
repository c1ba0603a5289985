// Describes the functions of NVIDIA's libraries, so that one marshaller serves them all. The generator writes these.
#pragma once

#include <array>
#include <cstring>
#include <span>
#include <utility>

#include <algorithm>
#include <bit>
#include "wire/bytes.h"

namespace gpumux::wire::library {

inline constexpr size_t kMaxParams = 40;
inline constexpr size_t kMaxBuffers = 1 * GiB;  // Of one call, together.
inline constexpr size_t kSlotAlignment = 16;

// What both sides know of an object without asking its library, such as a handle's pointer mode. idl/ names them.
using Facts = std::array<int64_t, 8>;

struct Arguments {  // NOLINT(cppcoreguidelines-pro-type-member-init)
  void add(const Facts& of_object) {
    for (size_t i = 0; i < facts.size(); ++i) facts[i] = std::max(facts[i], of_object[i]);
  }
  [[nodiscard]] int64_t word(size_t param) const { return static_cast<int64_t>(words[param]); }
  // Empty unless the parameter is a buffer in this call.
  [[nodiscard]] Bytes buffer(size_t param) const {
    return (on_host >> param & 1) != 0 ? Bytes(starts[param], sizes[param]) : Bytes();
  }
  // Of a buffer of ints. 0 beyond its end.
  [[nodiscard]] int64_t element(size_t param, size_t index) const;
  [[nodiscard]] int64_t sum(size_t param) const;

  // Only the entries that the call has are written: clearing the rest would take a tenth of its time.
  // A word is a value's bits, an address or a handle. On the wire, a buffer's is 1.
  std::array<uint64_t, kMaxParams> words;
  std::array<const uint8_t*, kMaxParams> starts;
  std::array<size_t, kMaxParams> sizes;
  uint64_t on_host = 0;  // A bit for each parameter that is a buffer in this call.
  Facts facts{};         // The greatest of each, over the call's objects.
};

// These two saturate.
int64_t plus(int64_t a, int64_t b);
int64_t times(int64_t a, int64_t b);
// The elements from the first of a column-major matrix to its last.
int64_t matrix(int64_t rows, int64_t columns, int64_t stride);

using Expression = int64_t (*)(const Arguments&);

struct Buffer {
  Expression size;
  Expression on_host;       // If this is 0, the pointer is a device address. Null: it never is.
  Expression objects;       // The type of the objects that it lists, or 0.
  Expression addresses;     // Whether it lists device addresses, which change from call to call.
  Expression host_scalars;  // Whether some of those may point to a scalar on the host.
  Expression filled;        // After the call: how much of it the library has written. Null: all.
  bool always;              // The library gets one even if the program gives none.
  bool varies;              // Its content is no part of the call's shape.
  bool anywhere;            // The address says whether it is on the host. If so, its word is 1 on both sides.
  bool devices;             // It lists device ordinals, which each side translates.
  bool unbounded;           // Scratch whose size only the library knows.
};

enum class Pass : uint8_t {
  value,
  varying,  // A value that is no part of the shape.
  address,  // On the device.
  stream,
  graph,
  object,
  rewritten,  // An object that the function fills in.
  created,    // Points to where a new object goes.
  in,
  out,
  inout,
  scratch,  // Host memory that only the library looks at.
};

struct Param {
  [[nodiscard]] bool is_object() const { return pass == Pass::object || pass == Pass::rewritten; }

  Pass pass = Pass::value;
  bool numbered = false;  // The object is an int, not a pointer.
  uint16_t type = 0;      // Of an object. The same in every library.
  const Buffer* buffer = nullptr;
};

enum class Role : uint8_t {
  work,         // Blocks if it has outputs, and otherwise until its shape has succeeded once.
  blocking,     // Its status depends on the data, and programs recover from it.
  synchronous,  // It works in streams of its own, so all earlier work ends first, and it blocks until its own has.
  cached,       // Pure, unless it is given an object with state.
  exact,        // The same, but its answer also depends on its addresses and those in its descriptors.
  version,      // The same as cached, and needs no context.
  create,
  destroy,
  set,       // Changes its subject.
  finalize,  // The same, and says whether the value that has been built is acceptable.
  setting,   // Kept as facts, which the worker applies before it uses the object.
  getting,   // Reads one back.
};

enum class Nature : uint8_t {
  value,   // Built on the client. The worker has one copy for each content.
  handle,  // Calls on different streams share it, in any order.
  state,   // All calls that name it keep their order.
};

struct Function;

// What a setter needs to be called from an object's facts.
struct Setting {
  static constexpr int8_t kStream = -1;

  const Function* setter;
  std::array<int8_t, 2> facts;  // For the parameters after the object.
  Expression only_if;
};

struct Lifecycle {
  Nature nature;
  const Function* destroy;
  std::span<const Setting> settings;  // If there are any, the first is the stream.
};

inline constexpr int kCurrentToolkit = 13;

struct Library {
  const char* soname;
  const char* package;                      // NVIDIA's wheel.
  std::span<const char* const> companions;  // That it opens by name.
  int unavailable, invalid, unsupported, failed;
  int partial;         // A status that comes with outputs, as success does.
  bool waits;          // Its calls often wait for the GPU.
  int oldest, newest;  // The major versions of the toolkits that have this soname.

  // Whether programs for such a driver would usually link it. A version of 0 stands for the current toolkit's.
  [[nodiscard]] bool suits(int driver_version) const {
    const int major = driver_version == 0 ? kCurrentToolkit : std::min(driver_version / 1000, kCurrentToolkit);
    return oldest <= major && major <= newest;
  }
};

struct Function {
  const char* name;
  uint32_t id;  // A hash of the name and the library's soname.
  const Library* library;
  Role role;
  bool gives_status;
  int8_t subject;  // The object that it makes, changes or destroys; or -1.
  int8_t key;      // A parameter that says which part of the subject it sets; for a getting, the fact. Or -1.
  std::span<const Param> params;
  // A bit for each parameter that may be a buffer. The sizes of the second group depend on the first.
  std::array<uint64_t, 2> buffers;
  uint64_t (*invoke)(void* symbol, const uint64_t* words);
  void (*remember)(const Arguments&, Facts& of_subject);
  const Lifecycle* creates;
};

constexpr bool has_bit(uint64_t bits, size_t index) { return (bits >> index & 1) != 0; }
constexpr size_t slot_size(size_t size) { return (size + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment; }
inline int64_t evaluate(Expression expression, const Arguments& arguments) {
  return expression != nullptr ? expression(arguments) : 0;
}

// Whether the buffer's content goes to the worker, and whether it comes back. Objects are filled in where they are.
bool is_input(const Param& param, const Arguments& arguments);
bool is_output(const Param& param, const Arguments& arguments);

// Calls `visit(index)` for each buffer parameter, in the order in which they travel.
template <class Visit>
bool each_buffer(const Function& function, const Visit& visit) {
  for (uint64_t bits : function.buffers) {
    for (; bits != 0; bits &= bits - 1) {
      if (!visit(static_cast<size_t>(std::countr_zero(bits)))) return false;
    }
  }
  return true;
}

// Decides which pointers are buffers, given the words and the facts. `place(index, size)` returns each one's start, or
// null to fail. A negative size counts as 0: the library refuses the call.
template <class Place>
bool find_buffers(const Function& function, Arguments& arguments, const Place& place) {
  size_t total = 0;
  return each_buffer(function, [&](size_t i) {
    const Buffer& buffer = *function.params[i].buffer;
    if ((arguments.words[i] == 0 && !buffer.always) || (buffer.on_host != nullptr && buffer.on_host(arguments) == 0))
      return true;
    if (buffer.anywhere && arguments.words[i] != 1) return true;
    const auto size = static_cast<size_t>(std::max<int64_t>(buffer.size(arguments), 0));
    if (size > kMaxBuffers - total) return false;
    total += size;
    const uint8_t* start = place(i, size);
    if (start == nullptr) return false;
    arguments.starts[i] = start;
    arguments.sizes[i] = size;
    arguments.on_host |= uint64_t{1} << i;
    return true;
  });
}

// A cuComplex, as it is passed by value.
struct Complex {
  float x, y;
};

template <class T>
uint64_t to_word(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(static_cast<int64_t>(value));
  } else {
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof value);
    return word;
  }
}

template <class T>
T from_word(uint64_t word) {
  T value;
  std::memcpy(&value, &word, sizeof value);
  return value;
}

template <class Returned, class... Params>
uint64_t invoke(void* symbol, const uint64_t* words) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return to_word(reinterpret_cast<Returned (*)(Params...)>(symbol)(from_word<Params>(words[kIndex])...));
  }
  (std::index_sequence_for<Params...>{});
}

// Every library's, for the worker. Generated.
std::span<const std::span<const Function* const>> all_functions();

}  // namespace gpumux::wire::library
