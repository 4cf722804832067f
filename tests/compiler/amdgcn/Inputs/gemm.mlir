// C += A * B^T, all 64 x 64. Each of 2 x 2 workgroups has 2 x 2 waves, and each wave one MFMA tile.
!lds = !llvm.ptr<3>
!global = !llvm.ptr<1>
// 32 rows of 16, padded.
!tile = !llvm.array<32 x array<20 x f16>>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    llvm.mlir.global private @left() {addr_space = 3 : i32, alignment = 8} : !tile
    llvm.mlir.global private @right() {addr_space = 3 : i32, alignment = 8} : !tile

    llvm.func @gemm(%a: !global, %b: !global, %c: !global)
        attributes {gpu.kernel, gpu.known_block_size = array<i32: 128, 2, 1>} {
      %c0 = llvm.mlir.constant(0 : i32) : i32
      %c1 = llvm.mlir.constant(1 : i32) : i32
      %c2 = llvm.mlir.constant(2 : i32) : i32
      %c4 = llvm.mlir.constant(4 : i32) : i32
      %c8 = llvm.mlir.constant(8 : i32) : i32
      %c16 = llvm.mlir.constant(16 : i32) : i32
      %c32 = llvm.mlir.constant(32 : i32) : i32
      %c64 = llvm.mlir.constant(64 : i32) : i32
      %zeros = llvm.mlir.constant(dense<0.0> : vector<4xf32>) : vector<4xf32>
      %left = llvm.mlir.addressof @left : !lds
      %right = llvm.mlir.addressof @right : !lds
      %x = rocdl.workitem.id.x : i32
      %y = rocdl.workitem.id.y : i32
      %groupX = rocdl.workgroup.id.x : i32
      %groupY = rocdl.workgroup.id.y : i32
      %firstRow = llvm.mul %groupX, %c32 : i32
      %firstColumn = llvm.mul %groupY, %c32 : i32

      // Each work-item stages two elements of each input.
      %waveColumn = llvm.mul %y, %c16 : i32
      %eighth = llvm.sdiv %x, %c8 : i32
      %line = llvm.add %waveColumn, %eighth : i32
      %pair = llvm.srem %x, %c8 : i32
      %depth = llvm.mul %pair, %c2 : i32
      %aLine = llvm.add %firstRow, %line : i32
      %bLine = llvm.add %firstColumn, %line : i32
      %aStart = llvm.getelementptr %a[%aLine, %depth] : (!global, i32, i32) -> !global, !llvm.array<64 x f16>
      %bStart = llvm.getelementptr %b[%bLine, %depth] : (!global, i32, i32) -> !global, !llvm.array<64 x f16>
      %aStaged = llvm.getelementptr %left[0, %line, %depth] : (!lds, i32, i32) -> !lds, !tile
      %bStaged = llvm.getelementptr %right[0, %line, %depth] : (!lds, i32, i32) -> !lds, !tile

      %wave = llvm.sdiv %x, %c64 : i32
      %lane = llvm.srem %x, %c64 : i32
      %waveRow = llvm.mul %wave, %c16 : i32
      %within = llvm.srem %lane, %c16 : i32
      %quarter = llvm.sdiv %lane, %c16 : i32
      %run = llvm.mul %quarter, %c4 : i32
      %aRow = llvm.add %waveRow, %within : i32
      %bRow = llvm.add %waveColumn, %within : i32
      %aFragment = llvm.getelementptr %left[0, %aRow, %run] : (!lds, i32, i32) -> !lds, !tile
      %bFragment = llvm.getelementptr %right[0, %bRow, %run] : (!lds, i32, i32) -> !lds, !tile

      %sums = scf.for %k = %c0 to %c64 step %c16 iter_args(%sum = %zeros) -> vector<4xf32> : i32 {
        %aAt = llvm.getelementptr %aStart[%k] : (!global, i32) -> !global, f16
        %bAt = llvm.getelementptr %bStart[%k] : (!global, i32) -> !global, f16
        %aPair = llvm.load %aAt : !global -> vector<2xf16>
        %bPair = llvm.load %bAt : !global -> vector<2xf16>
        rocdl.barrier
        llvm.store %aPair, %aStaged : vector<2xf16>, !lds
        llvm.store %bPair, %bStaged : vector<2xf16>, !lds
        llvm.fence syncscope("workgroup") release
        rocdl.s.barrier
        llvm.fence syncscope("workgroup") acquire
        %lhs = llvm.load %aFragment : !lds -> vector<4xf16>
        %rhs = llvm.load %bFragment : !lds -> vector<4xf16>
        %next = rocdl.mfma.f32.16x16x16f16 %lhs, %rhs, %sum, %c0, %c0, %c0
            : (vector<4xf16>, vector<4xf16>, vector<4xf32>, i32, i32, i32) -> vector<4xf32>
        scf.yield %next : vector<4xf32>
      }

      %tileRow = llvm.add %firstRow, %waveRow : i32
      %topRow = llvm.add %tileRow, %run : i32
      %column = llvm.add %firstColumn, %bRow : i32
      scf.for %item = %c0 to %c4 step %c1 : i32 {
        %row = llvm.add %topRow, %item : i32
        %at = llvm.getelementptr %c[%row, %column] : (!global, i32, i32) -> !global, !llvm.array<64 x f32>
        %old = llvm.load %at : !global -> f32
        %own = llvm.extractelement %sums[%item : i32] : vector<4xf32>
        %new = llvm.fadd %old, %own : f32
        llvm.store %new, %at : f32, !global
      }
      llvm.return
    }
  }

  func.func @main(%a: memref<64x64xf16>, %b: memref<64x64xf16>, %c: memref<64x64xf32>)
      -> memref<64x64xf32> {
    %one = arith.constant 1 : index
    %two = arith.constant 2 : index
    %lanes = arith.constant 128 : index
    gpu.launch_func @kernels::@gemm blocks in (%two, %two, %one) threads in (%lanes, %two, %one)
        args(%a : memref<64x64xf16>, %b : memref<64x64xf16>, %c : memref<64x64xf32>)
    return %c : memref<64x64xf32>
  }
}
