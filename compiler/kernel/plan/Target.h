// What the graph asks of a target, and how a module names its target.
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::kernel {

inline constexpr llvm::StringLiteral targetAttrName = "kernel.target";

/// A kernel's code. Its arguments are the numbered inputs, outputs and symbols, in that order.
struct Code {
  /// A module of its own, so that kernels compile side by side.
  mlir::Operation *container;
  /// Workgroups or tasks, in terms of the kernel's symbols.
  Shape grid;
  /// This code suits only sizes that make this zero.
  Index mismatch;
  /// Further integers that the launch passes, after the symbols.
  Shape extraArguments;
};

/// How many arguments of each kind a kernel has.
struct Signature {
  unsigned buffers = 0;
  unsigned symbols = 0;
};

/// What a module is compiled for, within its target's family.
struct Settings {
  int64_t optLevel = 3;
  /// For GPUs.
  std::string chip;
  /// For CPUs, as the driver's options describe them.
  std::string cpu = "host", features, triple;
  bool useMicrokernels = true, portableMicrokernels = false;

  static void fields(auto &self, auto &&field) {
    field("O", self.optLevel);
    field("chip", self.chip, "");
    field("cpu", self.cpu, "host");
    field("features", self.features, "");
    field("triple", self.triple, "");
    field("ukernels", self.useMicrokernels, true);
    field("portable", self.portableMicrokernels, false);
  }
};

/// Something that planners decide, and that a user may force by its name. Forcing leaves a planner
/// only the candidates that have the value, unless none has. Plans show it under the same name.
struct Choice {
  llvm::StringLiteral name;
  /// The values for a sweep or a tuner to try. Those that fit no plan do no harm.
  std::vector<int64_t> values;
  /// It is only varied for kernels that no choice before it changes.
  bool isMinor = false;
};

/// Kernels with plans that stand in for a kernel's own, but only at some run-time sizes.
struct Detour {
  std::vector<Kernel> kernels;
  /// Zero for those sizes.
  Index mismatch;
};

class Target {
public:
  virtual ~Target() = default;

  /// Kernels with plans that together do what `kernel` does. The outputs keep their buffers.
  virtual std::vector<Kernel> plan(Kernel kernel, Pool &pool) const = 0;
  /// For sizes at which those kernels would be slow, such as rows of odd length.
  virtual std::optional<Detour> planDetour(const Kernel &kernel, Pool &pool) const {
    return std::nullopt;
  }
  /// Choices that rule out others come first. Candidates.h turns these into a kernel's plans.
  virtual std::vector<Choice> choices() const { return {}; }
  /// The value that a plan has taken for a choice that it does not show, as 1 for a split that it
  /// has not made. Nothing if the choice does not concern it.
  virtual std::optional<int64_t> impliedValue(const Plan &plan, llvm::StringRef choice) const {
    return std::nullopt;
  }
  /// Whether its convolutions reorder a filter as they read it, so that a copy with the channels
  /// last would only be a further pass over memory.
  virtual bool packsFilters() const { return false; }
  /// The host runs the first version that suits its sizes. The last suits all.
  virtual std::vector<Code> emit(const Kernel &kernel, Pool &pool, Signature signature,
                                 llvm::StringRef name, mlir::OpBuilder &builder) const = 0;
};

struct TargetFamily {
  llvm::StringLiteral name;
  /// Every dialect that the family's code may use. They are loaded with the target attribute, so no
  /// pass has to list them.
  void (*dialects)(mlir::DialectRegistry &);
  /// `forced` has values for some of the target's choices. Throws a UsageError for settings that it
  /// does not understand.
  std::unique_ptr<Target> (*create)(const Settings &settings, const Fields &forced);
};

void registerTargetFamily(mlir::DialectRegistry &registry, const TargetFamily &family);

/// Loads the family's dialects. Null if the family is unknown.
TargetAttr makeTargetAttr(llvm::StringRef family, mlir::DictionaryAttr settings);

/// These throw a Refusal if the module names no target. The target is held to the choices that the
/// module forces for all kernels (Forcing.h), and over those to `forced`.
std::unique_ptr<Target> targetOf(mlir::ModuleOp module, const Fields &forced = {});
Settings settingsOf(mlir::ModuleOp module);
int optLevelOf(mlir::ModuleOp module);

} // namespace tw::kernel
