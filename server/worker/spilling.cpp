#include "server/worker/spilling.h"

#include "server/worker/mover.h"

namespace gpumux::worker {
namespace {

constexpr std::chrono::milliseconds kLookPeriod{500};
// A chunk is a preallocation if it has this many times as much on the device as all others are large.
constexpr uint64_t kDominance = 7;

tl::unexpected<Error> cannot_spill_more() {
  return refusal(CUDA_ERROR_OUT_OF_MEMORY,
                 "no more can spill; the limits are --spill, the tenant's `host`, `serve --host-budget` and the host's "
                 "free memory");
}

uint64_t size_of(const std::vector<Piece*>& pieces) {
  uint64_t bytes = 0;
  for (const Piece* piece : pieces) bytes += piece->size;
  return bytes;
}

}  // namespace

std::vector<Piece*> Spilling::pieces_in(Place place) const {
  std::vector<Piece*> found = pieces_where(
      chunks_, [&](const Piece& piece) { return piece.place == place && &piece.chunk->device() == &device_; });
  std::stable_sort(found.begin(), found.end(), [](const Piece* a, const Piece* b) { return a->offset < b->offset; });
  return found;
}

const Chunk* Spilling::preallocation() const {
  const Chunk* largest = nullptr;
  uint64_t all = 0;
  for (const auto& [address, chunk] : chunks_) {
    if (&chunk->device() != &device_) continue;
    all += chunk->shape().size;
    if (largest == nullptr || chunk->shape().size > largest->shape().size) largest = chunk;
  }
  const bool dominates = largest != nullptr && largest->bytes_in(Place::spilled) != 0 &&
                         largest->bytes_in(Place::device) >= kDominance * (all - largest->shape().size);
  return dominates ? largest : nullptr;
}

Spilling::Plan Spilling::plan() const {
  Plan plan;
  std::vector<Piece*> resident = pieces_in(Place::device);
  const auto demote = [&] {
    plan.down.push_back(resident.back());
    resident.pop_back();
    return plan.down.back()->size;
  };
  if (const uint64_t lacking = is_asked() ? lacking_ : latest_.overdraft; lacking != 0) {
    for (uint64_t freed = 0; freed < lacking && !resident.empty();) freed += demote();
    return plan;
  }
  // The end of a preallocation is the least likely to be used, so it gives way to the small chunks beside it.
  const Chunk* donor = preallocation();
  uint64_t room = room_;
  for (Piece* piece : pieces_in(Place::spilled)) {
    while (piece->size > room && piece->chunk != donor && !resident.empty() && resident.back()->chunk == donor &&
           size_of(plan.down) + resident.back()->size <= latest_.spillable) {
      room += demote();
    }
    if (piece->size > room || (piece->chunk == donor && !plan.down.empty())) continue;
    room -= piece->size;
    plan.up.push_back(piece);
  }
  return plan;
}

void Spilling::make_room(uint64_t request) {
  const uint64_t lacking = session_.accountant.take_shortfall(device_.ordinal);
  const uint64_t movable =
      size_of(pieces_in(Place::device)) + size_of(pieces_in(Place::swapped)) + size_of(pieces_in(Place::nowhere));
  if (lacking == 0) return session_.outbox.reply(request, cannot_spill_more());
  if (lacking_ + lacking > movable) {
    return session_.outbox.reply(request, refusal(CUDA_ERROR_OUT_OF_MEMORY,
                                                  "arrays, graphs' allocations, modules' variables and shared memory "
                                                  "cannot spill, and must fit the quota; raise --memory or --slice"));
  }
  lacking_ += lacking;
  requests_.push_back(request);
}

// Room that comes and goes between two looks is in use, and moving into it would only make the next allocation spill.
void Spilling::look(wire::Clock::time_point now) {
  if (looking_ || now < next_look_) return;
  next_look_ = now + kLookPeriod;
  if (!device_.ready || chunks_.empty()) return;
  looking_ = true;
  session_.helpers.run([this, before = rearrangements_] {
    const auto balance = session_.accountant.balance(device_.ordinal, msg::Pocket::movable);
    session_.helpers.post([this, balance, before] {
      looking_ = false;
      if (!balance || before != rearrangements_) return;
      room_ = std::min(latest_.available, balance->available);
      latest_ = *balance;
      const Plan next = plan();
      planned_ = !next.up.empty() || (!next.down.empty() && next.down.front()->size <= latest_.spillable);
    });
  });
}

Result<uint64_t> Spilling::move(const std::vector<Piece*>& pieces, Place to) {
  const auto cost_in = [&](Place place, const Piece& piece) {
    return Cost{device_.ordinal, piece.size, place == Place::spilled ? msg::Pocket::spill : msg::Pocket::movable};
  };
  const auto leave = [&](Place place, const Piece& piece) {
    if (place == Place::device) session_.lodging.unclaim(device_, piece.size);
    session_.accountant.credit(cost_in(place, piece));
  };
  auto coming = pieces.begin();
  const auto next = [&]() -> std::optional<Move> {
    if (coming == pieces.end()) return {};
    Piece& piece = **coming;
    const bool charged = session_.accountant.try_charge(cost_in(to, piece));
    if (charged && (to == Place::spilled || session_.lodging.claim(device_, piece.size))) return Move{*coming++, to};
    if (charged) session_.accountant.credit(cost_in(to, piece));
    return {};
  };
  uint64_t bytes = 0;
  const auto ended = [&](const Move& move, bool moved) {
    leave(moved ? move.piece->place : to, *move.piece);
    bytes += moved ? move.piece->size : 0;
  };
  return run_moves(device_, next, ended).map([&] { return bytes; });
}

Result<> Spilling::rearrange() {
  const Plan moves = plan();
  GPUMUX_LET(freed, move(moves.down, Place::spilled));
  for (const uint64_t request : std::exchange(requests_, {}))
    session_.outbox.reply(request, freed >= lacking_ ? Result<Answer>{} : cannot_spill_more());
  lacking_ = room_ = 0;
  latest_ = {};
  planned_ = false;
  ++rearrangements_;
  next_look_ = wire::Clock::now() + kLookPeriod;
  return move(moves.up, Place::device).map([](uint64_t /*bytes*/) {});
}

}  // namespace gpumux::worker
