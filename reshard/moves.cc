#include "spmd/reshard/moves.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

namespace spmd {
namespace {

// Where an atom goes if its own goal slot is taken.
enum class Detour : uint8_t {
  kAside,  // out of the way, to move again later
  kFill,   // to another atom's goal slot, so that one permute can sort them out
};

using AtomSets = absl::InlinedVector<AtomSet, 16>;

class Generator {
 public:
  Generator(const Space& space, const MoveRules& rules, const State& state,
            std::vector<Move>& moves)
      : space_(space),
        rules_(rules),
        state_(state),
        goal_(space.goal()),
        roles_(space, state, rules.terms_can_stay),
        loose_(space.all_atoms() & ~goal_.placed & ~goal_.partial),
        moves_(moves),
        first_(moves.size()) {
    // The source's side of a fork, once full, is a permute away from the target's.
    fillable_ = goal_.used;
    for (const Space::Fork& fork : space.forks()) {
      if (fork.swappable && (state.used & fork.from) != 0) fillable_ |= fork.from;
    }
  }

  void AddSlices() {
    const AtomSet ready = roles_.replicated & roles_.ready;
    const AtomSet blocked = roles_.replicated & goal_.placed & ~ready;
    const AtomSet free = ready | (roles_.replicated & goal_.partial);
    AddPlacing(StepKind::kSlice, ready);
    for (AtomSet more : Fast({0, blocked, roles_.replicated & loose_, roles_.replicated & ~free})) {
      AddPlacing(StepKind::kSlice, free | more);
      AddPlacing(StepKind::kSlice, free | more | blocked);
    }
  }

  // Frees slots at no cost, by making partial what must end so.
  void AddToPartial() {
    const AtomSet group = roles_.blocking & goal_.partial;
    if (group == 0 || !rules_.terms_can_stay) return;
    State next = state_;
    next.Lift(group);
    next.partial |= group;
    PutHome(roles_.replicated, 0, next);
    Add(StepKind::kToPartial, group, next);
  }

  void AddReductions() {
    const AtomSet must = roles_.unreduced;
    for (AtomSet group : Fast({must, state_.partial, must & goal_.placed, must & roles_.ready})) {
      AddPlacing(StepKind::kReduceScatter, group);
    }
    for (AtomSet group : Fast({must, must & ~roles_.ready}))
      AddLifting(StepKind::kAllReduce, group);
  }

  void AddAllToAlls() {
    const AtomSet ready = roles_.ready & state_.placed;
    for (AtomSet group : FastOrSlow({ready, roles_.blocking, ready | roles_.blocking})) {
      AddPlacing(StepKind::kAllToAll, group, {Detour::kAside});
      // An uneven cut rounds the shard up, which may pass the memory limit until others shrink it.
      if ((space_.ragged() & goal_.used & ~state_.used) != 0) {
        AddPlacing(StepKind::kAllToAll, group, {Detour::kAside}, space_.ragged());
      }
    }
    // A fork changes sides in one step, or once its atoms have all left for other dimensions.
    for (const Space::Fork& fork : space_.forks()) {
      AddPlacing(StepKind::kAllToAll, state_.AtomsOn(fork.from), {Detour::kAside}, fork.from);
      AddRecut(fork);
    }
    AddFillingAllToAll();
  }

  // Takes all the atoms on a fork to the target's side, where the pieces allow an all-to-all.
  void AddRecut(const Space::Fork& fork) {
    const AtomSet group = state_.AtomsOn(fork.from);
    State next = state_;
    next.Lift(group);
    PutHome(group, ~fork.to, next);
    PutAny(group, fork.to & ~goal_.used, next);
    PutAny(group, fork.to, next);
    if (group != 0 && next.placed == state_.placed &&
        space_.DealsEvenly(state_.used & fork.from, next.used & fork.to)) {
      Add(StepKind::kAllToAll, group, next);
    }
  }

  // Moves only as many atoms as it takes to cut all the goal's digits, the fastest first.
  void AddFillingAllToAll() {
    State next = state_;
    const AtomSet idle = state_.AtomsOn(~fillable_);
    SlotSet open = fillable_ & Open(state_.used);
    for (AtomSet tier : rules_.tiers) {
      for (AtomSet atoms : {roles_.ready, ~AtomSet{0}}) {
        for (int atom : Members{idle & tier & atoms & ~Moved(next)}) {
          const SlotSet fitting = open & space_.SlotsFor(atom);
          if (fitting == 0) continue;
          const SlotSet own =
              goal_.placed & AtomBit(atom) ? fitting & SlotBit(goal_.slot[atom]) : 0;
          next.Lift(AtomBit(atom));
          next.Put(atom, std::countr_zero(own != 0 ? own : fitting));
          open &= Open(next.used);
        }
      }
    }
    Add(StepKind::kAllToAll, Moved(next), next);
  }

  void AddGathers() {
    const AtomSet done = state_.placed & loose_;
    const AtomSet in_the_way = roles_.blocking & roles_.astray;
    for (AtomSet group : FastOrSlow({done, done & in_the_way, in_the_way, roles_.astray})) {
      AddLifting(StepKind::kAllGather, group);
    }
  }

  // Permutes and exchanges, which take every atom as near to the goal as it can get.
  void AddJumps() {
    AddJumps(state_.partial);
    if (TermsCanChangeAxes()) AddJumps(goal_.partial);
  }

 private:
  void AddJumps(AtomSet partial) {
    // Reducing first makes an exchange smaller, unless a fork keeps the reduction from the goal.
    const bool forked = (space_.Clashing(state_.used) & goal_.used) != 0;
    const bool exchanges =
        rules_.exchanges && (partial != state_.partial || roles_.unreduced == 0 || forked);
    for (AtomSet movable : FastOrSlow({space_.all_atoms()})) {
      if (movable == 0) continue;
      if (((partial ^ state_.partial) & ~movable) == 0) AddPermute(partial, movable);
      if (!exchanges || (state_.partial & ~partial & ~movable) != 0) continue;
      for (AtomSet left_cut : Fast({0, loose_})) AddExchange(partial, movable, left_cut);
    }
  }

  // Reassigns the slots in use among the atoms of `movable`.
  void AddPermute(AtomSet partial, AtomSet movable) {
    State next = state_;
    next.Lift(movable);
    next.partial = partial;
    SlotSet slots = state_.used & ~next.used;
    for (const Space::Fork& fork : space_.forks()) {
      if (fork.swappable && (slots & fork.from) == fork.from) slots ^= fork.from | fork.to;
    }
    const SlotSet all = slots | next.used;
    movable &= ~partial;
    PutHome(movable, ~slots, next);
    // What is left goes first to atoms that leave it at no cost, last to those with another goal.
    for (AtomSet atoms : {goal_.partial, loose_ & state_.placed, state_.placed, ~AtomSet{0}}) {
      Keep(atoms & movable, slots, next);
      PutAny(atoms & movable, slots, next);
    }
    if (next.used == all) Add(StepKind::kPermute, Moved(next), next);
  }

  // Takes the atoms of `movable` to the goal, but leaves `left_cut`, and those that end partial or
  // find their slot taken, cutting other slots.
  void AddExchange(AtomSet partial, AtomSet movable, AtomSet left_cut) {
    movable |= roles_.replicated;
    if ((partial & ~state_.partial & ~movable) != 0) return;
    State next = state_;
    next.Lift(movable);
    next.partial = partial;
    PutHome(movable & ~partial, 0, next);
    left_cut = (left_cut | goal_.partial | goal_.placed) & movable & ~partial;
    const SlotSet aside = ~goal_.used & ~space_.Clashing(goal_.used);
    Keep(left_cut, aside, next);
    PutAny(left_cut, aside & ~state_.used, next);
    PutAny(left_cut, aside, next);
    // Replicas share the sending, unless they only slice or would slow the step.
    const AtomSet senders = Moved(next) & ~roles_.replicated;
    const auto covers = [&](AtomSet tier) { return (senders & ~tier) == 0; };
    AtomSet replicas =
        Moved(next) & roles_.replicated & *std::ranges::find_if(rules_.tiers, covers);
    for (int atom : Members{replicas & next.placed}) {
      if (Open(state_.used) & SlotBit(next.slot[atom])) replicas &= ~AtomBit(atom);
    }
    if (senders != 0) Add(StepKind::kExchange, senders | replicas, next);
  }

  // Whether each pending term has a counterpart in the goal, on parts of the same sizes.
  bool TermsCanChangeAxes() const {
    return roles_.unreduced != 0 && goal_.partial != 0 && rules_.terms_can_stay &&
           space_.ragged() == 0 &&
           std::ranges::equal(space_.PartsOf(state_.partial), space_.PartsOf(goal_.partial), {},
                              &AxisPart::size, &AxisPart::size);
  }

  // Moves as many atoms of `group` as have room to slots that nothing cuts yet.
  void AddPlacing(StepKind kind, AtomSet group,
                  std::initializer_list<Detour> detours = {Detour::kAside, Detour::kFill},
                  SlotSet avoided = 0) {
    if (group == 0) return;
    State lifted = state_;
    lifted.Lift(group);
    const SlotSet open = Open(state_.used) & ~avoided;
    PutHome(group, ~open, lifted);
    for (Detour detour : detours) {
      State next = lifted;
      if (detour == Detour::kFill) {
        PutAny(group & goal_.placed, open & fillable_, next);
        PutAny(group, open & fillable_, next);
      }
      PutAny(group, open & ~goal_.used & ~space_.Clashing(goal_.used), next);
      PutAny(group, open & ~goal_.used, next);
      const AtomSet stuck = group & ~next.placed;
      for (int atom : Members{stuck & state_.placed}) next.Put(atom, state_.slot[atom]);
      next.partial |= stuck & state_.partial;
      Add(kind, group & ~stuck, next);
      if ((group & ~lifted.placed) == 0) break;
    }
  }

  void AddLifting(StepKind kind, AtomSet group) {
    State next = state_;
    next.Lift(group);
    Add(kind, group, next);
  }

  void Add(StepKind kind, AtomSet group, const State& next) {
    const auto same = [&](const Move& move) { return move.group == group && move.to == next; };
    if (group == 0 || std::any_of(moves_.begin() + first_, moves_.end(), same)) return;
    moves_.push_back({kind, group, next});
  }

  // These put the atoms of `atoms` that `next` has not placed yet.
  void PutHome(AtomSet atoms, SlotSet closed, State& next) const {
    for (int atom : Members{atoms & goal_.placed & ~next.placed}) {
      const int slot = goal_.slot[atom];
      if (Open(next.used) & ~closed & SlotBit(slot)) next.Put(atom, slot);
    }
  }
  void Keep(AtomSet atoms, SlotSet slots, State& next) const {
    for (int atom : Members{atoms & state_.placed & ~next.placed}) {
      const int slot = state_.slot[atom];
      if (Open(next.used) & slots & SlotBit(slot)) next.Put(atom, slot);
    }
  }
  void PutAny(AtomSet atoms, SlotSet slots, State& next) const {
    for (int atom : Members{atoms & ~next.placed}) {
      const SlotSet fitting = Open(next.used) & slots & space_.SlotsFor(atom);
      const SlotSet even = fitting & ~space_.ragged();
      if (fitting != 0) next.Put(atom, std::countr_zero(even != 0 ? even : fitting));
    }
  }

  // The slots that can be cut besides `used`.
  SlotSet Open(SlotSet used) const { return ~used & ~space_.Clashing(used); }

  AtomSet Moved(const State& next) const {
    AtomSet moved = (state_.placed ^ next.placed) | (state_.partial ^ next.partial);
    // Terms pair up in the order of their axes, so an atom that stays partial moves them too if
    // its place in that order changes.
    for (int atom : Members{state_.partial & next.partial}) {
      const AtomSet earlier = AtomBit(atom) - 1;
      if (std::popcount(state_.partial & earlier) != std::popcount(next.partial & earlier)) {
        moved |= AtomBit(atom);
      }
    }
    for (int atom : Members{state_.placed & next.placed}) {
      if (state_.slot[atom] != next.slot[atom]) moved |= AtomBit(atom);
    }
    return moved;
  }

  // Each of `sets`, cut down to each tier of links; with `slow_too`, also to what a tier leaves.
  AtomSets Fast(std::initializer_list<AtomSet> sets, bool slow_too = false) const {
    AtomSets found;
    const auto add = [&](AtomSet set) {
      if (!std::ranges::contains(found, set)) found.push_back(set);
    };
    for (AtomSet set : sets) {
      for (AtomSet tier : rules_.tiers) {
        add(set & tier);
        if (slow_too) add(set & ~tier);
      }
    }
    return found;
  }
  AtomSets FastOrSlow(std::initializer_list<AtomSet> sets) const { return Fast(sets, true); }

  const Space& space_;
  const MoveRules& rules_;
  const State& state_;
  const State& goal_;
  const Roles roles_;
  const AtomSet loose_;  // replicated in the goal
  SlotSet fillable_;
  std::vector<Move>& moves_;
  const size_t first_;
};

}  // namespace

void AddMoves(const Space& space, const MoveRules& rules, const State& state, bool slices,
              std::vector<Move>& moves) {
  Generator generator(space, rules, state, moves);
  if (slices) generator.AddSlices();
  generator.AddToPartial();
  generator.AddReductions();
  generator.AddAllToAlls();
  generator.AddGathers();
  generator.AddJumps();
}

}  // namespace spmd
