// tw-update-through-views and tw-reuse-buffers: kernels that write an argument where it lies.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-update-through-views --tw-fuse-kernels --tw-reuse-buffers | FileCheck %s

// One element of a transposed slice is stored straight into the argument.
// CHECK-LABEL: @through_views(
// CHECK-SAME: %[[X:[^:]*]]:
// CHECK-NEXT: %[[NEW:.*]] = kernel.run "" {{.*}} inits(%[[X]] :
// CHECK:   kernel.store %{{.*}}["2, 5, 3"] of "4, 8, 16"
// CHECK-NOT: kernel.run
// CHECK: host.store_argument 0(%[[NEW]]
func.func @through_views(%x: tensor<4x8x16xf32>, %v: f32) -> (tensor<4x8x16xf32> {tw.updates = 0}) {
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %layer = tensor.extract_slice %x[2, 0, 0] [1, 8, 16] [1, 1, 1]
      : tensor<4x8x16xf32> to tensor<8x16xf32>
  %empty = tensor.empty() : tensor<16x8xf32>
  %t = linalg.transpose ins(%layer : tensor<8x16xf32>) outs(%empty : tensor<16x8xf32>)
       permutation = [1, 0]
  %set = tensor.insert %v into %t[%c3, %c5] : tensor<16x8xf32>
  %back = linalg.transpose ins(%set : tensor<16x8xf32>) outs(%layer : tensor<8x16xf32>)
          permutation = [1, 0]
  %new = tensor.insert_slice %back into %x[2, 0, 0] [1, 8, 16] [1, 1, 1]
      : tensor<8x16xf32> into tensor<4x8x16xf32>
  return %new : tensor<4x8x16xf32>
}

// Both tensors of an optimiser's step are updated by one kernel, each from itself.
// CHECK-LABEL: @momentum(
// CHECK-SAME: %[[P:[^:]*]]: {{[^,]*}}, %[[M:[^:]*]]: {{[^,]*}}, %[[G:[^:]*]]:
// CHECK-NEXT: kernel.run {{.*}} ins(%[[G]] : {{[^,]*}}) inits(%[[P]], %[[M]] :
// CHECK-NOT: kernel.run
func.func @momentum(%p: tensor<99xf32>, %m: tensor<99xf32>, %g: tensor<99xf32>)
    -> (tensor<99xf32> {tw.updates = 0}, tensor<99xf32> {tw.updates = 1}) {
  %m1 = arith.addf %m, %g : tensor<99xf32>
  %p1 = arith.subf %p, %m1 : tensor<99xf32>
  return %p1, %m1 : tensor<99xf32>, tensor<99xf32>
}

// The old row is read before the update, and so does not fuse into the kernel after it.
// CHECK-LABEL: @old_row(
// CHECK-SAME: %[[X:[^:]*]]:
// CHECK-NEXT: %[[OLD:.*]] = kernel.run {{.*}} ins(%[[X]] :
// CHECK: %[[NEW:.*]] = kernel.run {{.*}} inits(%[[X]] :
// CHECK: kernel.run "d0 < 16" ins(%[[OLD]], %[[NEW]] :
func.func @old_row(%x: tensor<8x16xf32>, %v: tensor<16xf32>)
    -> (tensor<16xf32>, tensor<8x16xf32> {tw.updates = 0}) {
  %new = tensor.insert_slice %v into %x[2, 0] [1, 16] [1, 1] : tensor<16xf32> into tensor<8x16xf32>
  %old = tensor.extract_slice %x[2, 0] [1, 16] [1, 1] : tensor<8x16xf32> to tensor<16xf32>
  %now = tensor.extract_slice %new[2, 0] [1, 16] [1, 1] : tensor<8x16xf32> to tensor<16xf32>
  %change = arith.subf %old, %now : tensor<16xf32>
  return %change, %new : tensor<16xf32>, tensor<8x16xf32>
}

// A shift reads elements that other points write, so they pass through a temporary.
// CHECK-LABEL: @shift(
// CHECK-SAME: %[[X:[^:]*]]:
// CHECK-NEXT: %[[PART:.*]] = kernel.run "d0 < 7" ins(%[[X]] :
// CHECK: kernel.run "d0 < 7" ins(%[[PART]] : {{[^,]*}}) inits(%[[X]] :
func.func @shift(%x: tensor<8xf32>) -> (tensor<8xf32> {tw.updates = 0}) {
  %part = tensor.extract_slice %x[0] [7] [1] : tensor<8xf32> to tensor<7xf32>
  %new = tensor.insert_slice %part into %x[1] [7] [1] : tensor<7xf32> into tensor<8xf32>
  return %new : tensor<8xf32>
}
