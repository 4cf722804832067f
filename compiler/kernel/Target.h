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

/// Something that planners decide. A setting of its name forces it wherever it fits, and plans
/// record it under that name.
struct Choice {
  llvm::StringLiteral name;
  /// The values for a sweep or a tuner to try. Those that fit no plan do no harm.
  std::vector<int64_t> values;
  /// It is only varied for kernels that no choice before it changes.
  bool isMinor = false;
};

class Target {
public:
  virtual ~Target() = default;

  /// Kernels with plans that together do what `kernel` does. The outputs keep their buffers.
  virtual std::vector<Kernel> plan(Kernel kernel, Pool &pool) const = 0;
  /// Choices that rule out others come first. Candidates.h turns these into a kernel's plans.
  virtual std::vector<Choice> choices() const { return {}; }
  /// The host runs the first version that suits its sizes. The last suits all.
  virtual std::vector<Code> emit(const Kernel &kernel, Pool &pool, Signature signature,
                                 llvm::StringRef name, mlir::OpBuilder &builder) const = 0;
};

struct TargetFamily {
  llvm::StringLiteral name;
  /// Every dialect that the family's code may use. They are loaded with the target attribute, so no
  /// pass has to list them.
  void (*dialects)(mlir::DialectRegistry &);
  /// Throws std::invalid_argument for settings that it does not understand.
  std::unique_ptr<Target> (*create)(mlir::DictionaryAttr settings);
};

void registerTargetFamily(mlir::DialectRegistry &registry, const TargetFamily &family);

/// Loads the family's dialects. Null if the family is unknown.
TargetAttr makeTargetAttr(llvm::StringRef family, mlir::DictionaryAttr settings);

/// These throw a Refusal if the module names no target. `forced` overrides its settings.
std::unique_ptr<Target> targetOf(mlir::ModuleOp module, const Plan &forced = {});
mlir::DictionaryAttr settingsOf(mlir::ModuleOp module);
int optLevelOf(mlir::ModuleOp module);

/// Typed views of a target's settings, with defaults.
std::string wordSetting(mlir::DictionaryAttr settings, llvm::StringRef key,
                        llvm::StringRef fallback = "");
int64_t numberSetting(mlir::DictionaryAttr settings, llvm::StringRef key, int64_t fallback);

} // namespace tw::kernel
