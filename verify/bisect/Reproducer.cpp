// Shrinks a wrong case to the few ops before its culprit, and writes it as a folder that runs
// alone.
#include "compiler/ir/Tw.h"
#include "runtime/io/Npy.h"
#include "support/Error.h"
#include "support/Files.h"
#include "support/Text.h"
#include "verify/bisect/Bisect.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

#include <deque>

using namespace mlir;

namespace tw::verify {
namespace {

/// The ops up to some steps before one op, and the values that they take from earlier ones.
struct Slice {
  DenseSet<Operation *> ops;
  SetVector<Value> cuts;
};

Slice sliceBefore(Operation *last, unsigned steps) {
  Slice slice{{last}};
  std::deque<std::pair<Operation *, unsigned>> pending{{last, 0}};
  for (; !pending.empty(); pending.pop_front()) {
    auto [op, distance] = pending.front();
    for (Value input : inputsOf(op)) {
      Operation *producer = input.getDefiningOp();
      if (!producer)
        continue;
      bool isFree = !isObservable(input) || isa<linalg::FillOp, tensor::DimOp>(producer);
      if (!isFree && distance == steps)
        slice.cuts.insert(input);
      else if (slice.ops.insert(producer).second)
        pending.emplace_back(producer, distance + !isFree);
    }
  }
  slice.cuts.remove_if([&](Value cut) { return slice.ops.contains(cut.getDefiningOp()); });
  return slice;
}

/// Erases the other functions, and the globals that this one does not need.
void isolate(func::FuncOp function) {
  auto program = function->getParentOfType<ModuleOp>();
  auto globalsOf = [](Operation *root) {
    llvm::StringSet<> names;
    root->walk([&](Operation *op) {
      if (isa<ir::GlobalLoadOp, ir::GlobalStoreOp>(op))
        names.insert(op->getAttrOfType<FlatSymbolRefAttr>("global").getValue());
    });
    return names;
  };
  bool usesGlobals = !globalsOf(function).empty();
  for (func::FuncOp other : llvm::make_early_inc_range(program.getOps<func::FuncOp>()))
    if (other != function && !(usesGlobals && other->hasAttr(ir::initializerAttrName)))
      other.erase();
  llvm::StringSet<> used = globalsOf(program);
  for (ir::GlobalOp global : llvm::make_early_inc_range(program.getOps<ir::GlobalOp>()))
    if (!used.contains(global.getName()))
      global.erase();
}

/// A copy of the case that returns these values.
Reproducer copyOf(const Case &subject, ArrayRef<Value> results, IRMapping &copies) {
  auto program = cast<ModuleOp>(subject.program->clone(copies));
  setResults(program.lookupSymbol<func::FuncOp>(subject.function),
             llvm::map_to_vector(results, [&](Value value) { return copies.lookup(value); }));
  return {program, {program, subject.function, subject.arguments}};
}

/// The target's values for `cuts`, which come before `culprit`.
std::optional<std::vector<runtime::Tensor>> valuesOf(const Checker &checker, const Case &subject,
                                                     ArrayRef<Value> cuts, Operation *culprit) {
  if (cuts.empty())
    return std::vector<runtime::Tensor>();
  IRMapping copies;
  Reproducer before = copyOf(subject, cuts, copies);
  Operation *first = copies.lookup(culprit);
  for (Operation *end = first->getBlock()->getTerminator(); end->getPrevNode() != first;)
    end->getPrevNode()->erase();
  first->erase();
  Execution execution =
      checker.execute(checker.compile(before.subject), subject.function, subject.arguments);
  if (!execution.fault.empty())
    return std::nullopt;
  execution.results.erase(execution.results.begin() + std::ssize(cuts), execution.results.end());
  return execution.results;
}

Reproducer extract(const Case &subject, const Slice &slice, ArrayRef<Value> results,
                   ArrayRef<runtime::Tensor> cutValues) {
  IRMapping copies;
  Reproducer small = copyOf(subject, results, copies);
  auto function = small.program->lookupSymbol<func::FuncOp>(subject.function);
  Block &body = function.front();
  for (Value cut : slice.cuts)
    copies.lookup(cut).replaceAllUsesWith(body.addArgument(cut.getType(), cut.getLoc()));
  for (Operation &op : llvm::reverse(Value(results[0]).getParentBlock()->without_terminator()))
    if (!slice.ops.contains(&op))
      copies.lookup(&op)->erase();

  llvm::append_range(small.subject.arguments, cutValues);
  for (unsigned number = body.getNumArguments(); number-- > 0;)
    if (body.getArgument(number).use_empty()) {
      body.eraseArgument(number);
      small.subject.arguments.erase(small.subject.arguments.begin() + number);
    }
  function.removeArgAttrsAttr();
  setResults(function, llvm::to_vector(body.back().getOperands()));
  isolate(function);
  return small;
}

std::string shellWord(StringRef word) {
  if (llvm::all_of(word,
                   [](char c) { return llvm::isAlnum(c) || StringRef("-_=+.,:/@").contains(c); }))
    return word.str();
  return "'" + llvm::join(llvm::split(word, '\''), "'\\''") + "'";
}

std::string reproducerFolder(const std::string &dumpDir) {
  SmallString<128> folder(dumpDir + "/reproducer");
  std::error_code fault = dumpDir.empty()
                              ? llvm::sys::fs::createUniqueDirectory("tilewright-bisect", folder)
                              : llvm::sys::fs::create_directories(folder);
  if (fault)
    throw Error(folder.str().str(), "cannot make the folder: " + fault.message());
  return folder.str().str();
}

} // namespace

Reproducer shrink(const Checker &checker, const Case &subject, Operation *culprit) {
  auto results = llvm::filter_to_vector(ValueRange(culprit->getResults()), isObservable);
  size_t tried = 0;
  for (unsigned steps : {0U, 1U, 2U, 4U, 8U, ~0U}) {
    Slice slice = sliceBefore(culprit, steps);
    if (results.empty() || std::exchange(tried, slice.ops.size()) == slice.ops.size())
      continue;
    if (auto values = valuesOf(checker, subject, slice.cuts.getArrayRef(), culprit))
      if (Reproducer small = extract(subject, slice, results, *values);
          !checker.judge(small.subject).empty())
        return small;
  }
  ModuleOp whole = ModuleOp(subject.program).clone();
  isolate(whole.lookupSymbol<func::FuncOp>(subject.function));
  return {whole, {whole, subject.function, subject.arguments}};
}

std::string writeReproducer(const Checker &checker, const Case &subject, llvm::StringRef origin,
                            const Attempt *right) {
  std::string folder = reproducerFolder(checker.how.dumpDir);
  driver::Source source{folder + "/reproducer.mlir", ""};
  llvm::raw_string_ostream stream(source.bytes);
  stream << "// Cut out around " << oneLine(origin) << "\n" << ModuleOp(subject.program) << "\n";
  writeFile(source.name, source.bytes);

  std::string inputs;
  for (auto [number, argument] : llvm::enumerate(subject.arguments)) {
    std::string name = "input" + std::to_string(number) + ".npy";
    writeFile(llvm::formatv("{0}/{1}", folder, name), runtime::npyBytes(argument));
    inputs += " \"--input=@$here/" + name + "\"";
  }
  std::string script = "here=$(dirname \"$0\")\n";
  auto addVersion = [&](StringRef name, const driver::Options &how) {
    driver::Options dumping = quietly(how);
    dumping.dumpDir = folder + "/" + name.str();
    checker.options.compiler(source, dumping);
    script +=
        "echo " + name.str() + ":\n${TILEWRIGHT:-tilewright} verify \"$here/reproducer.mlir\"";
    std::vector<std::string> flags = driver::flagsOf(how);
    llvm::append_range(flags, checker.options.callFlags);
    for (const std::string &flag : flags)
      script += " " + shellWord(flag);
    script += inputs + "\n";
  };
  if (right)
    addVersion("right", right->options);
  addVersion("wrong", checker.how);
  writeFile(folder + "/run.sh", script);
  return folder;
}

} // namespace tw::verify
