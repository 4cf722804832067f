// tw-lower-target-ops replaces `simt` ops by the instructions in the chip's table. A `simt.mma` takes
// 16 bytes of each operand from each lane, however many instructions that needs.
//
// RUN: tilewright-opt %s --split-input-file --tw-lower-target-ops | FileCheck %s

// gfx942's MFMA takes half of that, so two follow each other along K. The accumulator's length picks
// the shape.
// CHECK-LABEL: @two_along_k
// CHECK: %[[FIRST:.*]] = rocdl.mfma.f32.16x16x16f16
// CHECK: rocdl.mfma.f32.16x16x16f16 %{{.*}}, %{{.*}}, %[[FIRST]],
// CHECK-COUNT-2: rocdl.mfma.f32.32x32x8f16
// CHECK-NOT: rocdl.mfma
module attributes {kernel.target = #kernel.target<amd, {chip = "gfx942"}>} {
  gpu.module @kernel {
    llvm.func @two_along_k(%a: vector<8xf16>, %small: vector<4xf32>, %large: vector<16xf32>) {
      %0 = simt.mma %a, %a, %small : vector<8xf16>, vector<8xf16>, vector<4xf32>
      %1 = simt.mma %a, %a, %large : vector<8xf16>, vector<8xf16>, vector<16xf32>
      llvm.return
    }
  }
}

// -----

// gfx950's takes it all. The operands are swapped, so that a lane's results are neighbours along N.
// CHECK-LABEL: @just_one
// CHECK-SAME: (%[[A:.*]]: vector<8xf16>, %[[B:.*]]: vector<8xf16>, %[[C:.*]]: vector<4xf32>)
// CHECK: rocdl.mfma.f32.16x16x32.f16 %[[B]], %[[A]], %[[C]],
// CHECK-NOT: rocdl.mfma
module attributes {kernel.target = #kernel.target<amd, {chip = "gfx950"}>} {
  gpu.module @kernel {
    llvm.func @just_one(%a: vector<8xf16>, %b: vector<8xf16>, %c: vector<4xf32>) {
      %0 = simt.mma %a, %b, %c : vector<8xf16>, vector<8xf16>, vector<4xf32>
      llvm.return
    }
  }
}

// -----

// A masked buffer load gets an offset that is out of range.
// CHECK-LABEL: @masked_load
// CHECK: %[[FAR:.*]] = arith.constant -2147483648
// CHECK: %[[OFFSET:.*]] = arith.select %{{.*}}, %{{.*}}, %[[FAR]]
// CHECK: rocdl.raw.ptr.buffer.load %{{.*}}, %[[OFFSET]],
module attributes {kernel.target = #kernel.target<amd, {chip = "gfx90a"}>} {
  gpu.module @kernel {
    llvm.func @masked_load(%base: !llvm.ptr<1>, %offset: i32, %guard: i1) {
      %0 = simt.load %base[%offset + 0] if %guard : !llvm.ptr<1> -> vector<8xf16>
      llvm.return
    }
  }
}

// -----

// NVIDIA's instruction is 8 columns wide, so two lie side by side and share the left operand.
// CHECK-LABEL: @two_along_n
// CHECK: "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
// CHECK: "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{.*}}" %[[A:[0-9]+]],
// CHECK: "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{.*}}" %[[A]],
module attributes {kernel.target = #kernel.target<nvidia, {chip = "sm_80"}>} {
  gpu.module @kernel {
    llvm.func @two_along_n(%a: vector<8xf16>, %row: !llvm.ptr<3>, %c: vector<8xf32>) {
      %b = simt.load_matrices %row transposed : !llvm.ptr<3> -> vector<8xf16>
      %0 = simt.mma %a, %b, %c : vector<8xf16>, vector<8xf16>, vector<8xf32>
      llvm.return
    }
  }
}
