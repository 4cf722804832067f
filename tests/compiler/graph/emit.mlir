// tw-emit-kernels writes each distinct kernel's code once, and makes each use a launch.
// tw-allocate-buffers then gives the temporaries places in one arena.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-plan-kernels --tw-emit-kernels | FileCheck %s
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-plan-kernels --tw-emit-kernels --tw-allocate-buffers \
// RUN:   | FileCheck %s --check-prefix=ARENA

// Nothing is fused here, and the three exponentials differ only in their operands.
// CHECK-COUNT-3: host.launch @k0_vector
// CHECK: host.launch @k1_vector
// CHECK: gpu.module @k0_vector
// CHECK:   math.exp
// CHECK: gpu.module @k1_vector
// CHECK-NOT: gpu.module
//
// The third temporary takes the place of the first, which is dead by then. The result gets a buffer
// of its own.
// ARENA: @chain{{.*}}host.arena_bytes = 2048
// ARENA: host.launch {{.*}} at [0]
// ARENA: host.launch {{.*}} at [1024]
// ARENA: host.launch {{.*}} at [0]
// ARENA: host.launch {{.*}} bytes(%{{[^)]*}}) -> tensor
func.func @chain(%a: tensor<256xf32>) -> tensor<256xf32> {
  %b = math.exp %a : tensor<256xf32>
  %c = math.exp %b : tensor<256xf32>
  %d = math.exp %c : tensor<256xf32>
  %e = arith.negf %d : tensor<256xf32>
  return %e : tensor<256xf32>
}
