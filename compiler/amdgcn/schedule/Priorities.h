// Which instruction of a region should come next, when registers leave a choice.
#pragma once

#include "compiler/amdgcn/schedule/Dependences.h"
#include "compiler/amdgcn/schedule/Timing.h"

namespace tw::amdgcn {

class Priorities {
public:
  /// `order` is the base order of the nodes.
  Priorities(const Program &program, ArrayRef<Node> nodes, ArrayRef<unsigned> order);

  /// Whether all that must come before the node has been placed.
  bool isReady(unsigned node) const { return states[node].waitingFor == 0; }
  /// The lowest goes first.
  using Rank = std::tuple<int, unsigned, unsigned>;
  Rank rankOf(unsigned node) const;
  void place(unsigned node);

private:
  /// Among instructions that can start at the same time, the lower goes first.
  enum Urgency : uint8_t { FeedsMemoryLoad, Matrix, FeedsLdsLoad, Ordinary };

  struct State {
    SmallVector<unsigned, 2> after;
    unsigned waitingFor = 0;
    /// When its operands are there: those from vector memory, and the others.
    int loadedAt = 0, readyAt = 0;
    Urgency urgency = Ordinary;
    /// Where the base order first needs an LDS read. They retire in order, so that is the order to
    /// start them in.
    unsigned wantedAt = 0;
    /// The slots of the matrix instructions that need it.
    int dependentSlots = 0;
    /// The last moment for it is when the matrix instructions left take this many slots.
    int dueAt = 0;
  };

  void findUrgencies();
  void findDeadlines();
  int startOf(unsigned node) const;

  const Program &program;
  ArrayRef<Node> nodes;
  std::vector<State> states;
  Clock clock;
  unsigned placed = 0;
  /// The slots that the matrix instructions not yet placed take.
  int matrixLeft = 0;
  /// Loads from memory are this many slots of matrix instructions apart, and the next one is due
  /// when `matrixLeft` has fallen to `nextLoadAt`.
  int loadSpacing = 0, nextLoadAt = 0;
  unsigned loadsLeft = 0;
};

} // namespace tw::amdgcn
