// Depthwise convolutions, and those whose groups have only a few channels. A matrix instruction
// would be nearly empty for them, and joining groups with zeros between them would spread a NaN or
// an infinity from one group to the others. So each thread computes a few channels of a few
// neighbouring outputs with plain multiply-adds. Those outputs share most of their inputs:
//
//   inputs     0 1 2 3 4 5      4 outputs of 3 taps need 6 loads, and not 12
//   output 0   a b c
//   output 1     a b c
//   output 2       a b c
//   output 3         a b c
//
// A workgroup first widens its channels' filters into shared memory, from whatever order they lie
// in.
#pragma once

#include "compiler/gpu/GpuTarget.h"

namespace tw::gpu {

/// A convolution's loops, by their part in this method.
struct Stencil {
  kernel::Expr accumulator, image, filter;
  /// The groups, and then the output channels of a group: all that the filter varies with but K.
  kernel::Loops channels;
  /// The loop along which a thread's outputs lie, and the image's other loops, slowest first.
  kernel::Loop slide;
  kernel::Loops positions;
  /// In the filter's order.
  kernel::Loops k;
  /// The loop of K that moves along `slide`.
  kernel::Loop tap;
  /// The loop of K along which the image is contiguous, if any: the input channels of a group.
  std::optional<kernel::Loop> depth;
  bool hasChannelsLast;
};
std::optional<Stencil> matchStencil(const kernel::Kernel &kernel);

struct StencilPlan {
  /// Only so that the plan shows this choice.
  int64_t isChosen = 1;
  /// A thread's channels, and its outputs in each.
  int64_t width = 1, outputs = 1;
  /// The input channels that it loads at once.
  int64_t depth = 1;
  /// The threads of a workgroup, and how many of them lie along the channels.
  int64_t threads = smallWorkgroup, channelThreads = 1;

  static constexpr llvm::StringLiteral kind = "stencil";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("stencil", self.isChosen);
    field("width", self.width);
    field("outputs", self.outputs);
    field("depth", self.depth);
    field("threads", self.threads);
    field("channel_threads", self.channelThreads);
  }
};

/// Returns whether it has given the kernel a plan.
bool planStencil(kernel::Kernel &kernel, const GpuTarget &target);
void emitStencil(const kernel::Kernel &kernel, const StencilPlan &plan, Emission &emission);

} // namespace tw::gpu
