#include "compiler/ir/Pass.h"

#include "support/Error.h"

#include <map>
#include <mutex>

using namespace mlir;

namespace tw {
namespace {

/// The pass registry tells passes apart by TypeID, and all of ours are one class.
TypeID idOf(const PassInfo &info) {
  static std::mutex mutex;
  static std::map<const PassInfo *, SelfOwningTypeID> ids;
  std::lock_guard lock(mutex);
  return ids[&info];
}

/// No exception may unwind a pass manager's frames, so they become diagnostics here. The driver
/// calls `PassInfo::run` itself, and keeps their types.
class ModulePass : public OperationPass<ModuleOp> {
public:
  explicit ModulePass(const PassInfo &info) : OperationPass(idOf(info)), info(info) {}

  StringRef getName() const override { return info.name; }
  StringRef getArgument() const override { return info.name; }
  StringRef getDescription() const override { return info.summary; }
  void getDependentDialects(DialectRegistry &registry) const override { info.dialects(registry); }
  std::unique_ptr<Pass> clonePass() const override { return std::make_unique<ModulePass>(info); }

  void runOnOperation() override {
    try {
      if (succeeded(info.run(getOperation())))
        return;
    } catch (const Refusal &refusal) {
      emitError(refusal.location) << refusal.what();
    } catch (const Error &error) {
      emitError(getOperation().getLoc()) << error.cause();
    } catch (const std::exception &bug) {
      emitError(getOperation().getLoc()) << bug.what();
    }
    signalPassFailure();
  }

private:
  const PassInfo &info;
};

} // namespace

std::unique_ptr<Pass> createPass(const PassInfo &info) {
  return std::make_unique<ModulePass>(info);
}

std::string placeOf(Location location) {
  auto place = location->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "";
  // MLIR gives this line to a file as a whole.
  if (place.getLine() == 0)
    return place.getFilename().str();
  return (place.getFilename().getValue() + ":" + Twine(place.getLine()) + ":" +
          Twine(place.getColumn()))
      .str();
}

std::string withUserName(std::string message, Location location) {
  constexpr StringLiteral mark = "{op}";
  auto named = location->findInstanceOf<NameLoc>();
  std::string name = named ? "'" + named.getName().str() + "'" : "this op";
  for (size_t at = 0; (at = message.find(mark, at)) != std::string::npos; at += name.size())
    message.replace(at, mark.size(), name);
  return message;
}

std::string userNameOf(Operation *op) {
  auto named = op->getLoc()->findInstanceOf<NameLoc>();
  return (named ? named.getName().getValue() : op->getName().getStringRef()).str();
}

} // namespace tw
