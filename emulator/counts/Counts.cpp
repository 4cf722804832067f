#include "emulator/counts/Counts.h"

#include "emulator/counts/IssueModel.h"
#include "emulator/counts/Occupancy.h"

#include <nlohmann/json.hpp>

namespace tw::emulator {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char *kStallNames[kStallCount] = {"vmem", "lds", "smem", "barrier", "mfma", "valu"};

double rounded(double value) { return std::round(value * 100) / 100; }

/// Exact for a kernel; for a loop, each instruction's events are averaged over its executions.
template <typename Number>
struct Totals {
  Number instructions[kUnitCount] = {};
  Number all = 0, mfmaCycles = 0, ldsCycles = 0, conflictCycles = 0;
  Number bytesRead = 0, bytesWritten = 0, transactions = 0;

  void add(const Instruction &inst, const Profile &profile, Number divisor) {
    const Profile::Events &events = profile.events[inst.index];
    Number executions = profile.executions[inst.index] / divisor;
    instructions[static_cast<unsigned>(inst.unit)] += executions;
    all += executions;
    mfmaCycles += executions * inst.passes * 4;
    ldsCycles += events.ldsCycles / divisor;
    conflictCycles += events.conflictCycles / divisor;
    Number &bytes = inst.is(Load) ? bytesRead : bytesWritten;
    bytes += events.globalBytes / divisor;
    transactions += events.transactions / divisor;
  }

  void writeTo(Json &json) const {
    auto number = [](Number value) {
      return value == static_cast<u64>(value) ? Json(static_cast<u64>(value))
                                              : Json(rounded(value));
    };
    json["instructions"]["total"] = number(all);
    for (unsigned unit = 0; unit < kUnitCount; ++unit)
      json["instructions"][kUnitNames[unit]] = number(instructions[unit]);
    json["mfma_cycles"] = number(mfmaCycles);
    json["lds_cycles"] = number(ldsCycles);
    json["lds_bank_conflict_cycles"] = number(conflictCycles);
    json["global_bytes_read"] = number(bytesRead);
    json["global_bytes_written"] = number(bytesWritten);
    json["global_transactions"] = number(transactions);
  }
};

Json describeModel(const Loop &loop, const Counts::Entry &entry, u64 workgroups,
                   double mfmaCycles) {
  unsigned waves = workgroups * entry.shape.waves();
  Sharing sharing{static_cast<unsigned>(divideUp(waves, kSimdsPerComputeUnit)),
                  static_cast<unsigned>(divideUp(entry.shape.waves(), kSimdsPerComputeUnit)),
                  std::min(waves, kSimdsPerComputeUnit)};
  ModelledIteration model = modelLoop(loop, entry.profile, sharing);
  Json json;
  json["waves_per_simd"] = sharing.waves;
  json["cycles_per_iteration"] = rounded(model.cycles);
  json["simd_cycles_per_iteration"] = rounded(model.cycles / sharing.waves);
  json["mfma_utilisation"] = rounded(mfmaCycles * sharing.waves / model.cycles);
  json["issue_cycles"] = rounded(model.issue);
  json["stall_cycles"]["total"] = rounded(model.cycles - model.issue);
  for (unsigned stall = 0; stall < kStallCount; ++stall)
    json["stall_cycles"][kStallNames[stall]] = rounded(model.stalls[stall]);
  return json;
}

Json describeLoop(const Loop &loop, const Counts::Entry &entry, const Occupancy &occupancy) {
  const Program &program = *entry.program;
  Json json;
  json["begin"] = program.place(*loop.path.front());
  json["end"] = program.place(*loop.path.back());
  json["iterations"] = loop.iterations;
  Totals<double> totals;
  for (const Instruction *inst : loop.path)
    totals.add(*inst, entry.profile, entry.profile.executions[inst->index]);
  totals.writeTo(json["per_iteration"]);
  u64 fit = std::max(occupancy.workgroups, 1u);
  u64 launched = divideUp(entry.shape.groupCount(), program.object.chip->computeUnits);
  json["modelled"] = describeModel(loop, entry, std::min(fit, launched), totals.mfmaCycles);
  json["modelled_at_full_occupancy"] = describeModel(loop, entry, fit, totals.mfmaCycles);
  return json;
}

Json describePrediction(const Counts::Entry &entry, bool withWorkload) {
  Json json;
  json["microseconds"] = std::round(entry.microseconds * 1000) / 1000;
  json["limited_by"] = entry.longest.limit;
  json["gigahertz"] = rounded(entry.longest.gigahertz);
  if (withWorkload)
    json["workload"] =
        std::bit_cast<std::array<double, sizeof(Workload) / sizeof(double)>>(entry.workload);
  return json;
}

Json describeKernel(const Counts::Entry &entry, const Options &options, bool forProgram) {
  const Program &program = *entry.program;
  const Kernel &kernel = program.kernel;
  Json json;
  json["name"] = kernel.name;
  json["launches"] = entry.launches;
  json["workgroups"] = entry.workgroups;
  // The kernel's own fields are exact. What was scaled from samples stands apart from them.
  auto counted = [&]() -> Json & { return entry.sampled ? json["estimated"] : json; };
  counted()["waves"] = entry.waves;
  Totals<u64> totals;
  for (const Instruction &inst : program.code)
    totals.add(inst, entry.profile, 1);
  totals.writeTo(counted());
  json["registers"]["sgprs"] = kernel.usedSgprs;
  json["registers"]["vgprs"] = kernel.usedVgprs;
  json["registers"]["agprs"] = kernel.usedAgprs;
  json["lds_bytes"] = kernel.ldsBytes + entry.shape.dynamicLdsBytes;
  json["scratch_bytes"] = kernel.scratchBytes;
  Occupancy occupancy = occupancyOf(kernel, *program.object.chip, entry.shape.workgroupSize(),
                                    entry.shape.dynamicLdsBytes);
  json["occupancy"]["waves_per_simd"] = occupancy.wavesPerSimd;
  json["occupancy"]["workgroups_per_cu"] = occupancy.workgroups;
  json["occupancy"]["limited_by"] = occupancy.limit;
  if (options.product)
    json["predicted"] = describePrediction(entry, entry.sampled && forProgram);
  std::optional<Loop> loop = findHottestLoop(program, entry.profile);
  counted()["hottest_loop"] = loop ? describeLoop(*loop, entry, occupancy) : Json();
  return json;
}

std::string textOf(const Json &value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "none" : value.dump();
}

std::string labelOf(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

/// The table is the JSON with one row for each field, so that the two cannot differ. An object of
/// plain values makes one row, without its zeros.
void appendRows(const Json &object, size_t indent, std::string &table) {
  constexpr size_t kValueColumn = 34;
  for (const auto &[key, value] : object.items()) {
    if (key == "name")
      continue;
    std::string row = std::string(indent, ' ') + labelOf(key);
    if (value.is_object() && std::ranges::any_of(value, &Json::is_object)) {
      table += row + "\n";
      appendRows(value, indent + 2, table);
      continue;
    }
    row.resize(std::max(row.size() + 1, kValueColumn), ' ');
    if (!value.is_object()) {
      row += textOf(value);
    } else {
      for (const auto &[part, number] : value.items())
        if (number != 0 || part == "total")
          row += (row.back() == ' ' ? "" : ", ") + labelOf(part) + " " + textOf(number);
    }
    table += row + "\n";
  }
}

} // namespace

void Counts::record(const std::shared_ptr<const Program> &program, const Dispatch &dispatch,
                    const Profile &profile) {
  const LaunchShape &shape = dispatch.shape;
  Workload workload;
  Prediction predicted;
  if (const Product *product = dispatch.options.product) {
    workload = workloadOf(dispatch);
    predicted = predict(workload, *product, modelOf(*product).constants);
  }
  std::lock_guard lock(mutex);
  auto entry = std::ranges::find(entries, program, &Entry::program);
  if (entry == entries.end())
    entry = entries.insert(entry, {program, shape, Profile(program->code.size())});
  if (shape.groupCount() > entry->shape.groupCount())
    entry->shape = shape;
  entry->profile.add(profile);
  entry->microseconds += predicted.microseconds;
  if (predicted.microseconds > entry->longest.microseconds) {
    entry->longest = predicted;
    entry->workload = workload;
  }
  entry->sampled |= dispatch.options.samplesOnly;
  entry->launches += 1;
  entry->workgroups += shape.groupCount();
  entry->waves += profile.waves;
}

void Counts::recordOmission() {
  std::lock_guard lock(mutex);
  ++omittedLaunches;
}

std::string Counts::take(const Options &options, bool isSampling, bool json) {
  const Chip &chip = *options.chip;
  std::vector<Entry> taken;
  u64 omitted = 0;
  {
    std::lock_guard lock(mutex);
    taken.swap(entries);
    std::swap(omitted, omittedLaunches);
  }
  Json all;
  all["chip"] = chip.name;
  all["emulated"] = true;
  std::string headline;
  if (isSampling || std::ranges::any_of(taken, &Entry::sampled)) {
    all["sampled"] = true;
    headline =
        "Only a few workgroups ran, with no checks. What is 'estimated' is scaled from their "
        "counts.\n";
  }
  if (omitted) {
    all["omitted_launches"] = omitted;
    headline += "Launches that were left out: " + std::to_string(omitted) + ".\n";
  }
  if (const Product *product = options.product) {
    double microseconds = 0;
    for (const Entry &entry : taken)
      microseconds += entry.microseconds;
    const Model &model = modelOf(*product);
    all["predicted"] = {{"product", product->name},
                        {"microseconds", rounded(microseconds)},
                        {"median_error_percent", model.medianError},
                        {"p90_error_percent", model.errorAt90}};
    headline += "Predicted for an " + std::string(product->name) + ": " +
                Json(rounded(microseconds)).dump() +
                " us. On AMD's GEMMs the model's median error is " +
                std::to_string(model.medianError) + "%, and " + std::to_string(model.errorAt90) +
                "% at the 90th percentile.\n";
  }
  all["kernels"] = Json::array();
  for (const Entry &entry : taken)
    all["kernels"].push_back(describeKernel(entry, options, json));
  if (json)
    return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  std::string table =
      std::string("Counts from the ") + chip.name +
      " emulator. What is 'predicted' or 'modelled' comes from its models, not a GPU.\n" + headline;
  for (const Json &kernel : all["kernels"]) {
    table += "\nkernel " + textOf(kernel["name"]) + "\n";
    appendRows(kernel, 2, table);
  }
  return table;
}

} // namespace tw::emulator
