// CLI11 cannot parse these: it has no short flags such as -! and -#, and reads `-S -1` as two.
#include "conv/Flags.h"

#include "support/Error.h"
#include "support/Text.h"

#include <charconv>

namespace tw::conv {
namespace {

struct Flag {
  char letter;
  std::string_view name, fallback, help;
};

constexpr Flag flagTable[] = {
    {'n', "batchsize", "100", "Images"},
    {'c', "in_channels", "3", "Input channels, over all groups"},
    {'k', "out_channels", "32", "Output channels, over all groups"},
    {'_', "spatial_dim", "2", "1 (width), 2 (height and width) or 3"},
    {'!', "in_d", "32", "Input depth"},
    {'H', "in_h", "32", "Input height"},
    {'W', "in_w", "32", "Input width"},
    {'@', "fil_d", "3", "Filter depth"},
    {'y', "fil_h", "3", "Filter height"},
    {'x', "fil_w", "3", "Filter width"},
    {'#', "conv_stride_d", "1", "Stride in depth"},
    {'u', "conv_stride_h", "1", "Stride in height"},
    {'v', "conv_stride_w", "1", "Stride in width"},
    {'$', "pad_d", "0", "Padding at both ends of the depth"},
    {'p', "pad_h", "0", "Padding at both ends of the height"},
    {'q', "pad_w", "0", "Padding at both ends of the width"},
    {'^', "dilation_d", "1", "Dilation in depth"},
    {'l', "dilation_h", "1", "Dilation in height"},
    {'j', "dilation_w", "1", "Dilation in width"},
    {'%', "trans_output_pad_d", "0", "Extra output depth in transposed mode"},
    {'Y', "trans_output_pad_h", "0", "Extra output height in transposed mode"},
    {'X', "trans_output_pad_w", "0", "Extra output width in transposed mode"},
    {'g', "group_count", "1", "Groups"},
    {'m', "mode", "conv", "conv or trans"},
    {'z', "pad_mode", "default", "default, same or valid"},
    {'I', "in_layout", "NCHW", "NCHW, NHWC, CHWN, NCDHW, NDHWC, NCW or NWC"},
    {'f', "fil_layout", "NCHW", "The filter's layout"},
    {'O', "out_layout", "NCHW", "The output's layout"},
    {'b', "bias", "0", "1 adds a bias, and computes its gradient going backward"},
    {'F', "forw", "0", "A sum of 1 forward, 2 data gradient, 4 weight gradient; 0 is all"},
    {'i', "iter", "10", "Runs; the emulator makes one"},
    {'t', "time", "0", "1 prints the time and statistics"},
    {'w', "wall", "0", "With -t 1: 1 prints the wall time too, 2 after a warm-up"},
    {'V', "verify", "1", "1 compares with the reference"},
    {'d', "in_data", "", "A raw file for the input"},
    {'e', "weights", "", "A raw file for the filter"},
    {'a', "in_bias", "", "A raw file for the bias"},
    {'D', "dout_data", "", "A raw file for the output gradient"},
    {'o', "dump_output", "0", "1 writes every tensor to dump_*.bin"},
    {'G', "gpualloc", "0", "1 needs -V 0; the data is still made on the host"},
    {'r', "pad_val", "0", "Changes nothing"},
    {'P', "printconv", "1", "Changes nothing"},
    {'M', "math_type", "-1", "0 lets a GPU round f32 operands to tf32"},
    {'N', "init_output_nan", "0", "Changes nothing: no kernel reads what its result held"},
    {'J', "use_hip_graph", "0", "Changes nothing; also -Q"},
    {'~', "gpubuffer_check", "0", "Changes nothing; --device=emulator checks every access"},
    {'S', "solution", "-1", "Changes nothing: MIOpen's solvers do not exist here"},
    {'s', "search", "0", "Changes nothing; see `tilewright tune`"},
    {'&', "tuning_policy", "0", "Changes nothing; see `tilewright tune`"},
    {'C', "verification_cache", "", "Changes nothing: the reference is computed each time"},
    {'Z', "tensor_vect", "0", "Only 0"},
    {'L', "vector_length", "1", "Only 1"},
    {'U', "in_cast_type", "-1",
     "Rounds the input to fp32, fp16, bf16, fp8 or bf8 before it is multiplied"},
    {'R', "wei_cast_type", "-1", "The same for the filter"},
    {'T', "out_cast_type", "-1", "The same for the output gradient"},
};

constexpr int64_t mostInt = std::numeric_limits<int32_t>::max();

/// `names` are further ones to suggest.
const Flag &flagNamed(const std::string &word, std::vector<std::string> names = {}) {
  // MIOpenDriver has had both letters for one flag.
  if (word == "-Q")
    return flagNamed("-J");
  for (const Flag &flag : flagTable) {
    names.push_back("--" + std::string(flag.name));
    if (word == names.back() || word == std::string{'-', flag.letter})
      return flag;
  }
  if (!word.starts_with('-'))
    throw UsageError("expected a flag, but got '" + excerpt(word) +
                     "'; a file of command lines is given with --commands");
  std::optional<std::string> meant = word.size() > 4 ? nearest(word, names, 2) : std::nullopt;
  throw UsageError("unknown flag " + excerpt(word) + "; " +
                   (meant ? "did you mean " + *meant + "?" : "see `tilewright conv --help`"));
}

class Flags {
public:
  explicit Flags(std::span<const std::string> words, const std::vector<std::string> &others = {}) {
    for (const Flag &flag : flagTable)
      values[flag.letter] = flag.fallback;
    for (size_t i = 0; i < words.size(); ++i) {
      size_t equals = words[i].starts_with("--") ? words[i].find('=') : std::string::npos;
      char letter = flagNamed(words[i].substr(0, equals), others).letter;
      if (equals == std::string::npos && i + 1 == words.size())
        throw UsageError(name(letter) + " needs a value");
      values[letter] = equals == std::string::npos ? words[++i] : words[i].substr(equals + 1);
    }
  }

  static std::string name(char letter) {
    std::string word{'-', letter};
    return word + " (--" + std::string(flagNamed(word).name) + ")";
  }

  const std::string &text(char letter) const { return values.at(letter); }

  std::optional<int64_t> tryInteger(char letter) const {
    const std::string &digits = text(letter);
    int64_t value = 0;
    auto [end, fault] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (fault != std::errc() || end != digits.data() + digits.size())
      return std::nullopt;
    return value;
  }

  int64_t integer(char letter, int64_t least, int64_t most = mostInt) const {
    std::optional<int64_t> value = tryInteger(letter);
    if (!value || *value < least || *value > most)
      reject(letter, "an integer from " + std::to_string(least) + " to " + std::to_string(most));
    return *value;
  }

  bool isOn(char letter) const { return integer(letter, 0) != 0; }

  const std::string &choice(char letter, const std::vector<std::string> &choices) const {
    if (std::ranges::count(choices, text(letter)) == 0)
      reject(letter, "one of " + join(choices, ", "));
    return text(letter);
  }

  Layout layout(char letter) const {
    std::string upper = text(letter);
    for (char &character : upper)
      character = static_cast<char>(std::toupper(static_cast<unsigned char>(character)));
    if (upper == "NCW" || upper == "NCHW" || upper == "NCDHW")
      return Layout::ChannelsFirst;
    if (upper == "NWC" || upper == "NHWC" || upper == "NDHWC")
      return Layout::ChannelsLast;
    if (upper != "CHWN")
      reject(letter, "one of NCHW, NHWC, CHWN, NCDHW, NDHWC, NCW, NWC");
    return Layout::BatchLast;
  }

  [[noreturn]] void refuse(char letter, const std::string &reason) const {
    throw UsageError(name(letter) + " " + excerpt(text(letter)) + " is not supported: " + reason);
  }

private:
  [[noreturn]] void reject(char letter, const std::string &wanted) const {
    throw UsageError(name(letter) + " must be " + wanted + ", not '" + excerpt(text(letter)) + "'");
  }

  std::map<char, std::string> values;
};

Element elementOf(const std::string &base) {
  static const std::map<std::string, Element> elements{{"conv", Element::F32},
                                                       {"convfp16", Element::F16},
                                                       {"convbfp16", Element::BF16},
                                                       {"convfp8", Element::F8E4M3FNUZ},
                                                       {"convbfp8", Element::F8E5M2FNUZ},
                                                       {"convint8", Element::I8}};
  if (!elements.contains(base))
    throw UsageError(
        "'" + excerpt(base) +
        "' is not supported; use conv, convfp16, convbfp16, convfp8, convbfp8 or convint8");
  return elements.at(base);
}

std::vector<std::string> notesOnIgnoredFlags(const Flags &flags) {
  std::vector<std::string> notes;
  auto noteIf = [&](bool isGiven, char letter, const std::string &reason) {
    if (isGiven)
      notes.push_back(Flags::name(letter) + " does nothing: " + reason);
  };
  const std::string untuned = "`tilewright tune` finds plans, and --tuning takes them";
  noteIf(flags.tryInteger('S').value_or(1) > 0, 'S',
         "MIOpen's solvers do not exist here; --plan forces a plan");
  noteIf(flags.isOn('s'), 's', untuned);
  noteIf(flags.isOn('&'), '&', untuned);
  noteIf(!flags.text('C').empty(), 'C', "the reference is computed each time");
  noteIf(flags.integer('~', 0, 2) != 0, '~', "--device=emulator checks every access");
  noteIf(flags.integer('w', 0, 2) != 0 && !flags.isOn('t'), 'w', "it needs -t 1");
  // These allow something, or ask for what holds anyway.
  flags.integer('N', 0, 1);
  flags.integer('J', 0, 1);
  return notes;
}

void refuseWhatWeLack(const Flags &flags) {
  if (flags.isOn('Z'))
    flags.refuse('Z', "there are no channel-vectorised layouts");
  if (flags.integer('L', 0) != 1)
    flags.refuse('L', "there are no channel-vectorised layouts");
  if (flags.isOn('G') && flags.isOn('V'))
    flags.refuse('G', "it needs -V 0");
}

std::map<Operand, Element> readCasts(const Flags &flags, Element own) {
  static const std::map<std::string, Element> types{{"fp32", Element::F32},
                                                    {"fp16", Element::F16},
                                                    {"bf16", Element::BF16},
                                                    {"fp8", Element::F8E4M3FNUZ},
                                                    {"bf8", Element::F8E5M2FNUZ}};
  std::map<Operand, Element> casts;
  for (auto [letter, operand] :
       {std::pair{'U', Operand::Input}, {'R', Operand::Filter}, {'T', Operand::OutputGradient}}) {
    if (flags.text(letter) == "-1")
      continue;
    if (own == Element::I8)
      flags.refuse(letter, "convint8 multiplies integers");
    Element type = types.at(flags.choice(letter, {"fp32", "fp16", "bf16", "fp8", "bf8"}));
    if (type != own && type != Element::F32)
      casts[operand] = type;
  }
  return casts;
}

struct AxisFlags {
  const char *name;
  char input, filter, stride, pad, dilation, outputPad;
};

std::vector<Axis> readAxes(const Flags &flags, bool transposed) {
  static constexpr AxisFlags all[] = {{"depth", '!', '@', '#', '$', '^', '%'},
                                      {"height", 'H', 'y', 'u', 'p', 'l', 'Y'},
                                      {"width", 'W', 'x', 'v', 'q', 'j', 'X'}};
  std::span<const AxisFlags> used = std::span(all).last(flags.integer('_', 1, 3));
  auto allOne = [&](char AxisFlags::*letter) {
    return std::ranges::all_of(used, [&](auto &of) { return flags.integer(of.*letter, 1) == 1; });
  };
  std::string padMode = flags.choice('z', {"default", "same", "valid"});
  if (transposed || !(allOne(&AxisFlags::dilation) || allOne(&AxisFlags::filter)))
    padMode = "default";

  std::vector<Axis> axes;
  for (const AxisFlags &of : used) {
    int64_t input = flags.integer(of.input, 1), filter = flags.integer(of.filter, 1);
    int64_t stride = flags.integer(of.stride, 1), dilation = flags.integer(of.dilation, 1);
    int64_t pad = padMode == "default" ? flags.integer(of.pad, 0) : 0;
    if (padMode == "same")
      pad = std::max<int64_t>(0, filter - ((input - 1) % stride + 1)) / 2;
    int64_t span = (filter - 1) * dilation + 1;
    if (!transposed && span > input + 2 * pad)
      throw UsageError(Flags::name(of.filter) + " makes a filter that spans " +
                       std::to_string(span) + ", but the padded input's " + of.name + " is " +
                       std::to_string(input + 2 * pad));
    int64_t output = transposed
                         ? (input - 1) * stride + span - 2 * pad + flags.integer(of.outputPad, 0)
                         : (input + 2 * pad - span) / stride + 1;
    if (output < 1)
      throw UsageError(Flags::name(of.pad) + " leaves the output no " + of.name);
    axes.push_back(
        {transposed ? output : input, filter, transposed ? input : output, stride, pad, dilation});
  }
  return axes;
}

/// Keeps every count and offset, those of padded tensors too, well within 64 bits.
void checkSizes(const Problem &problem) {
  double image = double(problem.batch) * double(problem.imageChannels);
  double features = double(problem.batch) * double(problem.featureChannels);
  double filter = double(problem.featureChannels) * double(problem.filter().channels);
  for (const Axis &axis : problem.axes) {
    image *= double(axis.image) + 2 * double(axis.pad);
    features *= double(axis.features);
    filter *= double(axis.filter);
    if (axis.filter > 1 << 20)
      throw UsageError("the filter is longer than 2^20 along an axis");
  }
  for (auto [name, count] : {std::pair{problem.transposed ? "output" : "input", image},
                             {"filter", filter},
                             {problem.transposed ? "input" : "output", features}})
    if (count > 0x1p44)
      throw UsageError(std::string("the ") + name + " would have more than 2^44 elements");
}

Problem readProblem(const Flags &flags, Element element) {
  Problem problem{.element = element, .batch = flags.integer('n', 1)};
  problem.transposed = flags.choice('m', {"conv", "trans"}) == "trans";
  problem.bias = flags.isOn('b');
  problem.casts = readCasts(flags, element);
  problem.allowsTf32 = flags.integer('M', -1, 1) == 0;
  problem.groups = std::max<int64_t>(1, flags.integer('g', -mostInt));
  for (char letter : {'c', 'k'})
    if (flags.integer(letter, 1) % problem.groups != 0)
      throw UsageError(Flags::name('g') + " " + flags.text('g') + " does not divide " +
                       Flags::name(letter) + " " + flags.text(letter));
  problem.imageChannels = flags.integer(problem.transposed ? 'k' : 'c', 1);
  problem.featureChannels = flags.integer(problem.transposed ? 'c' : 'k', 1);
  problem.imageLayout = flags.layout(problem.transposed ? 'O' : 'I');
  problem.featureLayout = flags.layout(problem.transposed ? 'I' : 'O');
  problem.filterLayout = flags.layout('f');
  problem.axes = readAxes(flags, problem.transposed);
  checkSizes(problem);
  return problem;
}

} // namespace

Request parseRequest(const std::vector<std::string> &words) {
  Element element = elementOf(words.front());
  Flags flags(std::span(words).subspan(1));
  refuseWhatWeLack(flags);
  Request request{readProblem(flags, element)};

  int64_t bits = flags.integer('F', 0, 7);
  if (request.problem.isInteger() && bits > 1)
    flags.refuse('F', "convint8 is forward only");
  if (bits == 0)
    bits = request.problem.isInteger() ? 1 : 7;
  for (Direction direction : {Direction::Forward, Direction::Data, Direction::Weights})
    if ((bits >> static_cast<int>(direction) & 1) != 0)
      request.directions.push_back(direction);
  if (request.problem.bias && bits > 1)
    request.directions.push_back(Direction::Bias);

  request.iterations = flags.integer('i', 1);
  request.time = flags.isOn('t');
  request.verify = flags.isOn('V');
  request.dump = flags.isOn('o');
  request.wall = request.time ? static_cast<int>(flags.integer('w', 0, 2)) : 0;
  request.notes = notesOnIgnoredFlags(flags);
  if (!flags.text('a').empty() && !request.problem.bias)
    flags.refuse('a', "it needs -b 1");
  for (auto [letter, operand] : {std::pair{'d', Operand::Input},
                                 {'e', Operand::Filter},
                                 {'a', Operand::Bias},
                                 {'D', Operand::OutputGradient}})
    if (!flags.text(letter).empty())
      request.files[operand] = flags.text(letter);
  return request;
}

void checkFlagNames(std::span<const std::string> flags, const std::vector<std::string> &others) {
  Flags parsed(flags, others);
}

bool takesPath(std::string_view flag) {
  return std::ranges::any_of(flagTable, [&](const Flag &known) {
    return known.fallback.empty() &&
           (flag == std::string{'-', known.letter} || flag == "--" + std::string(known.name));
  });
}

std::string flagsHelp() {
  std::string text = "MIOpenDriver's flags, each followed by its value:";
  for (const Flag &flag : flagTable) {
    std::string names = std::string{'-', flag.letter} + ",--" + std::string(flag.name);
    names.resize(30, ' ');
    text += "\n  " + names + std::string(flag.help) +
            (flag.fallback.empty() ? "" : "; default " + std::string(flag.fallback));
  }
  return text;
}

} // namespace tw::conv
