#include "verify/reference/Reference.h"

#include "support/Error.h"
#include "verify/reference/DecomposeOrder.h"

#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "llvm/Support/TargetSelect.h"

#include <csetjmp>
#include <mutex>

using namespace mlir;

namespace tw::verify {
namespace {

using runtime::Tensor;

/// The bytes that the JIT's code gives an element: sub-byte integers are not packed there.
int bytesOf(runtime::Element element) { return (format::bitWidth(element) + 7) / 8; }

/// The state of one trial.
struct Host {
  Host(const Model &model, Demand demand, const Trial &trial)
      : model(model), demand(std::move(demand)), trial(trial), slots(model.slots),
        usage(model.generics.size()), sightings(model.observed.size()), sizes(model.results.size()),
        elements(model.results.size()) {}
  ~Host() {
    for (auto &[memory, allocation] : allocations)
      std::free(memory);
  }

  /// False if the trial was abandoned.
  bool run(void (*entry)());
  /// The JIT's frames cannot be unwound, and own nothing that `allocations` does not list.
  [[noreturn]] void abandon() { std::longjmp(exit, 1); } // NOLINT(modernize-avoid-setjmp-longjmp)

  void read(const Slot &slot, const Box &box, char *buffer) const {
    const Tensor &tensor = *slot.initial;
    int bytes = bytesOf(slot.element);
    bool isPlain = tensor.element() == slot.element || !format::isFloat(slot.element);
    forEachPosition(box, tensor.dims(), [&](int64_t position) {
      uint64_t bits = tensor.bits(position);
      if (!isPlain) {
        double value = slot.encoded ? NAN : tensor.number(position);
        bits = std::bit_cast<uint64_t>(std::isnan(value) ? fromBits(bits, kindOf(slot)) : value);
      }
      std::memcpy(buffer + position * bytes, &bits, bytes);
    });
  }

  static FloatKind kindOf(const Slot &slot) {
    return slot.encoded ? *slot.encoded : verify::kindOf(slot.initial->element());
  }

  void write(size_t number, const char *buffer) {
    Slot &slot = slots[number];
    int bytes = bytesOf(slot.element);
    auto load = [&](int64_t position) {
      uint64_t bits = 0;
      std::memcpy(&bits, buffer + position * bytes, bytes);
      return bits;
    };
    std::vector<int64_t> shape = std::exchange(announced, {});
    auto result = llvm::find(model.results, number) - model.results.begin();
    if (result == std::ssize(model.results)) {
      slot.initial = Tensor(format::tensorType(slot.element, shape));
      if (demand.slots[number])
        forEachPosition(*demand.slots[number], shape,
                        [&](int64_t position) { slot.initial->setBits(position, load(position)); });
      return;
    }
    sizes[result] = shape;
    if (positions && (*expectedSizes)[result] == shape)
      for (int64_t position : (*positions)[result])
        elements[result].push_back(
            runtime::signExtend(load(position), format::bitWidth(slot.element)));
  }

  const int64_t *indices(size_t generic, size_t loop, int64_t extent) {
    Reference::Usage &used = usage[generic];
    used.runs += loop == 0;
    used.extents.resize(std::max(used.extents.size(), loop + 1));
    used.extents[loop] = std::max(used.extents[loop], extent);

    const std::optional<Box> &box = demand.loops[generic];
    linalg::GenericOp op = model.generics[generic];
    bool reorders = model.isSum[generic] && (trial.lanes > 1 || trial.backwards) &&
                    op.getIteratorTypesArray()[loop] == utils::IteratorType::reduction;
    if (box && !(*box)[loop] && !reorders)
      return nullptr;
    auto [entry, isNew] = lists.try_emplace({generic, loop, extent}, 1);
    std::vector<int64_t> &list = entry->second;
    if (!isNew || !box)
      return list.data();
    if ((*box)[loop])
      llvm::copy_if(*(*box)[loop], std::back_inserter(list),
                    [&](int64_t index) { return index >= 0 && index < extent; });
    else
      for (int64_t lane = 0; lane < trial.lanes; ++lane)
        for (int64_t index = lane; index < extent; index += trial.lanes)
          list.push_back(trial.backwards ? extent - 1 - index : index);
    list[0] = std::ssize(list) - 1;
    return list.data();
  }

  struct Sighting {
    std::optional<int64_t> value;
    bool varies = false;
  };

  const Model &model;
  Demand demand;
  Trial trial;
  std::vector<Slot> slots;
  const std::vector<Positions> *positions = nullptr;
  const std::vector<std::vector<int64_t>> *expectedSizes = nullptr;
  int64_t maxTicks = std::numeric_limits<int64_t>::max();

  int64_t ticks = 0;
  std::vector<Reference::Usage> usage;
  std::vector<Sighting> sightings;
  std::vector<std::vector<int64_t>> sizes;
  std::vector<Elements> elements;

  std::vector<int64_t> announced;
  RowSorter sorter;
  std::map<std::tuple<size_t, size_t, int64_t>, std::vector<int64_t>> lists;
  struct Allocation {
    size_t bytes;
    int64_t references = 0;
  };
  std::map<char *, Allocation, std::greater<>> allocations;
  /// These are freed at the next allocation, unless a loop or a branch has handed them on by then.
  std::vector<char *> unreferenced;
  std::jmp_buf exit;
};

thread_local Host *host = nullptr;

bool Host::run(void (*entry)()) {
  host = this;
  if (setjmp(exit)) // NOLINT(modernize-avoid-setjmp-longjmp)
    return false;
  entry();
  return true;
}

/// Runs a step that may fail to get memory.
template <typename Step>
void orAbandon(Step step) {
  bool failed = false;
  try {
    step();
  } catch (const std::exception &) {
    failed = true;
  }
  if (failed)
    host->abandon();
}

void countReference(char *address, int change) {
  auto entry = host->allocations.lower_bound(address);
  if (entry == host->allocations.end() || address > entry->first + entry->second.bytes)
    return;
  entry->second.references += change;
  if (entry->second.references == 0)
    host->unreferenced.push_back(entry->first);
}

void *allocate(size_t bytes) {
  for (char *memory : std::exchange(host->unreferenced, {}))
    if (auto entry = host->allocations.find(memory);
        entry != host->allocations.end() && entry->second.references == 0) {
      host->allocations.erase(entry);
      std::free(memory);
    }
  constexpr size_t slack = 64;
  auto *memory = static_cast<char *>(bytes >> 60 ? nullptr : std::calloc(bytes + slack, 1));
  if (!memory)
    host->abandon();
  if (host->trial.fill)
    std::memset(memory, host->trial.fill, bytes + slack);
  host->allocations[memory] = {bytes};
  return memory;
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base == 0)
    return host->trial.arbitrary;
  if (exponent < 0 && base == -1)
    return exponent % 2 ? -1 : 1;
  if (exponent < 0)
    return base == 1 ? 1 : 0;
  uint64_t result = 1;
  for (uint64_t square = base; exponent; exponent /= 2, square *= square)
    result *= exponent % 2 ? square : 1;
  return static_cast<int64_t>(result);
}

llvm::orc::SymbolMap hostFunctions(llvm::orc::MangleAndInterner intern) {
  llvm::orc::SymbolMap symbols;
  auto define = [&](const Twine &name, auto function) {
    symbols[intern(name.str())] = {llvm::orc::ExecutorAddr::fromPtr(+function),
                                   llvm::JITSymbolFlags::Exported};
  };
  define("_mlir_memref_to_llvm_alloc", allocate);

  auto add = [&](StringRef name, auto function) { define("tw_reference_" + name, function); };
  add("round", [](double value, int64_t kind, uint64_t site) {
    return roundResult(host->trial, value, static_cast<FloatKind>(kind), site);
  });
  add("approximate", [](double value, int64_t kind, uint64_t site) {
    return roundApproximation(host->trial, value, static_cast<FloatKind>(kind), site);
  });
  add("accumulate", [](double sum, double term, int64_t kind, int64_t narrowInputs) {
    return accumulate(host->trial, sum, term, static_cast<FloatKind>(kind), narrowInputs);
  });
  add("toBits",
      [](double value, int64_t kind) { return toBits(value, static_cast<FloatKind>(kind)); });
  add("fromBits",
      [](uint64_t bits, int64_t kind) { return fromBits(bits, static_cast<FloatKind>(kind)); });
  add("power", power);
  add("retain", [](char *address) { countReference(address, 1); });
  add("release", [](char *address) { countReference(address, -1); });
  add("arbitrary", [] { return host->trial.arbitrary; });
  add("tick", [] {
    if (++host->ticks > host->maxTicks)
      host->abandon();
  });
  add("observe", [](size_t number, int64_t value) {
    Host::Sighting &sighting = host->sightings[number];
    sighting = {value, sighting.varies || sighting.value.value_or(value) != value};
  });
  add("indices", [](size_t generic, size_t loop, int64_t extent) {
    const int64_t *list = nullptr;
    orAbandon([&] { list = host->indices(generic, loop, extent); });
    return list;
  });
  add("size", [](size_t slot, size_t dim) { return host->slots[slot].initial->dims()[dim]; });
  add("read", [](size_t slot, char *buffer) {
    if (const std::optional<Box> &box = host->demand.slots[slot])
      host->read(host->slots[slot], *box, buffer);
  });
  add("addReal", [](double element) { orAbandon([&] { host->sorter.add(element); }); });
  add("addInteger", [](int64_t element) { orAbandon([&] { host->sorter.add(element); }); });
  add("sort", [](size_t descending) { orAbandon([&] { host->sorter.sort(descending); }); });
  add("placeAt", [](size_t position) { return host->sorter.placeAt(position); });
  add("announce", [](int64_t size) { host->announced.push_back(size); });
  add("write",
      [](size_t slot, const char *buffer) { orAbandon([&] { host->write(slot, buffer); }); });
  return symbols;
}

template <typename T>
T orThrow(llvm::Expected<T> value) {
  if (!value)
    throw InternalError("the reference cannot be compiled: " + toString(value.takeError()));
  return std::move(*value);
}

[[noreturn]] void outOfMemory() {
  throw Error("", "the reference needs more memory than there is");
}

} // namespace

Reference::Reference(Model built) : model(std::move(built)), observations(model.observed.size()) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  OwningOpRef<ModuleOp> lowered = lower(model);
  ExecutionEngineOptions options;

  options.enableGDBNotificationListener = options.enablePerfNotificationListener = false;
  auto machine = orThrow(llvm::orc::JITTargetMachineBuilder::detectHost());
  machine.setCodeGenOptLevel(model.isLong() ? llvm::CodeGenOptLevel::None
                                            : llvm::CodeGenOptLevel::Less);
  engine =
      orThrow(ExecutionEngine::create(*lowered, options, orThrow(machine.createTargetMachine())));
  engine->registerSymbols(hostFunctions);
  entry = reinterpret_cast<void (*)()>(orThrow(engine->lookup(entryName)));

  std::vector<std::optional<Box>> nothing(model.results.size());
  Host shapes(model, findDemand(model, observations, nothing), trialNumber(0));
  if (!shapes.run(entry))
    outOfMemory();
  for (auto [observation, sighting] : llvm::zip(observations, shapes.sightings))
    if (!sighting.varies)
      observation = sighting.value;
  usage = std::move(shapes.usage);
  sizes = std::move(shapes.sizes);
}

Reference::~Reference() = default;

double Reference::work(const std::vector<std::optional<Box>> &results) const {
  Demand demand = findDemand(model, observations, results);
  double total = 0;
  for (auto [generic, used, box] : llvm::zip(model.generics, usage, demand.loops)) {
    if (!box)
      continue;
    double steps = static_cast<double>(used.runs);
    for (auto [extent, indices] : llvm::zip(used.extents, *box))
      steps *= static_cast<double>(indices ? std::ssize(*indices) : extent);
    // Calls, which do the rounding, outweigh everything else in a body.
    total +=
        steps * static_cast<double>(std::max<size_t>(collect<func::CallOp>(generic).size(), 1));
  }
  return total;
}

std::optional<std::vector<Elements>> Reference::run(int trial,
                                                    const std::vector<Positions> &positions) {
  std::vector<std::optional<Box>> boxes;
  for (auto [wanted, shape] : llvm::zip(positions, sizes))
    boxes.push_back(wanted.empty() ? std::optional<Box>() : enclose(wanted, shape));
  Host state(model, findDemand(model, observations, boxes), trialNumber(trial));
  state.positions = &positions;
  state.expectedSizes = &sizes;
  if (trial > 0)
    state.maxTicks = 4 * firstTrialTicks + 10000;
  bool finished = state.run(entry) && state.sizes == sizes;
  if (trial == 0 && !finished)
    outOfMemory();
  if (trial == 0)
    firstTrialTicks = state.ticks;
  return finished ? std::optional(std::move(state.elements)) : std::nullopt;
}

} // namespace tw::verify
