// A plan says how one kernel runs. Each kind of plan is a struct of its target's: a planner fills
// it in, and an emitter follows it to the letter. Besides its `fields` (Fields.h) such a struct has
//
//   static constexpr llvm::StringLiteral kind;  // tells it from the target's other structs
//   llvm::StringRef path() const;               // what `explain` and the kernel's name call it
//
// Planning and emitting are two passes, and those between them know no target. So a kernel carries
// its plan as a Plan, which holds a struct of any kind, and what is said of all plans alike.
#pragma once

#include "compiler/kernel/plan/Fields.h"

namespace tw::kernel {

class Plan {
public:
  /// No plan yet.
  Plan() = default;
  template <typename Kind>
    requires requires { Kind::kind; }
  Plan(const Kind &choices, const llvm::Twine &reason, llvm::StringRef instruction = "")
      : reason(reason.str()), instruction(instruction), kindName(Kind::kind),
        pathName(choices.path()), text(Fields::of(choices)) {}

  explicit Plan(mlir::DictionaryAttr attribute);
  mlir::DictionaryAttr toAttribute(mlir::MLIRContext *context) const;

  bool empty() const { return pathName.empty(); }
  const std::string &path() const { return pathName; }

  template <typename Kind>
  bool is() const {
    return kindName == Kind::kind;
  }
  /// Nothing for a plan of another kind.
  template <typename Kind>
  std::optional<Kind> getIf() const {
    return is<Kind>() ? std::optional(text.as<Kind>()) : std::nullopt;
  }
  /// Refuses a plan of another kind.
  template <typename Kind>
  Kind get() const {
    if (!is<Kind>())
      refuseKind();
    return text.as<Kind>();
  }
  /// Replaces the struct by another of the same kind and path.
  template <typename Kind>
  void setChoices(const Kind &choices) {
    text = Fields::of(choices);
  }
  /// A struct may hold further plans, for the same kernel at other sizes. This is such a plan with
  /// what `outer` says of that kernel's work.
  Plan inPlaceOf(const Plan &outer) const;
  /// For an emitter that has tried all its kinds.
  [[noreturn]] void refuseKind() const;

  /// The plan's choices as users see them, and as they would force them.
  Fields choices() const;

  /// Why the planner took this path, for the user.
  std::string reason;
  /// The matrix instruction or microkernel that does most of the work, if there is one.
  std::string instruction;
  /// For a kernel that a planner has added to serve another: what it does, as `pack_lhs`.
  std::string role;
  /// The key (Key.h) under which its choices were forced, if they were.
  std::string key;
  /// It computes this many parts of each reduction, which the next kernel combines.
  int64_t split = 1;
  /// It copies another kernel's operand into a layout that suits that kernel better.
  bool isRelayout = false;

  static void fields(auto &self, auto &&field) {
    field("kind", self.kindName, "");
    field("path", self.pathName, "");
    field("reason", self.reason, "");
    field("instruction", self.instruction, "");
    field("role", self.role, "");
    field("key", self.key, "");
    field("split", self.split, 1);
    field("relayout", self.isRelayout, false);
    field("choices", self.text);
  }

private:
  std::string kindName, pathName;
  Fields text;
};

} // namespace tw::kernel
