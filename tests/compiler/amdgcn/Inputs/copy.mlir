// Copies a matrix of f16, a row for each workgroup: once with sizes that are constants, through
// buffer resources, and once with sizes that are arguments.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    llvm.func @fixed(%from: !llvm.ptr, %to: !llvm.ptr) attributes {gpu.kernel} {
      %zero = llvm.mlir.constant(0 : i32) : i32
      %two = llvm.mlir.constant(2 : i32) : i32
      %width = llvm.mlir.constant(813 : i32) : i32
      %step = llvm.mlir.constant(64 : i32) : i32
      %stride = llvm.mlir.constant(0 : i16) : i16
      %bytes = llvm.mlir.constant(1626 : i64) : i64
      %flags = llvm.mlir.constant(0x27000 : i32) : i32
      %lane = rocdl.workitem.id.x range <i32, 0, 64> : i32
      %row = rocdl.workgroup.id.y : i32
      %first = llvm.mul %row, %width : i32
      // Each resource ends with its row, which drops the lanes past the end.
      %fromRow = llvm.getelementptr %from[%first] : (!llvm.ptr, i32) -> !llvm.ptr, f16
      %toRow = llvm.getelementptr %to[%first] : (!llvm.ptr, i32) -> !llvm.ptr, f16
      %source = rocdl.make.buffer.rsrc %fromRow, %stride, %bytes, %flags : !llvm.ptr to !llvm.ptr<7>
      %target = rocdl.make.buffer.rsrc %toRow, %stride, %bytes, %flags : !llvm.ptr to !llvm.ptr<7>
      scf.for %start = %zero to %width step %step : i32 {
        %column = llvm.add %start, %lane : i32
        %offset = llvm.mul %column, %two : i32
        %in = llvm.getelementptr %source[%offset] : (!llvm.ptr<7>, i32) -> !llvm.ptr<7>, i8
        %out = llvm.getelementptr %target[%column] : (!llvm.ptr<7>, i32) -> !llvm.ptr<7>, f16
        %value = llvm.load %in : !llvm.ptr<7> -> vector<1xf16>
        llvm.store %value, %out : vector<1xf16>, !llvm.ptr<7>
      }
      llvm.return
    }

    llvm.func @sized(%from: !llvm.ptr<1>, %to: !llvm.ptr<1>, %width: i64) attributes {gpu.kernel} {
      %step = llvm.mlir.constant(128 : i64) : i64
      %item = rocdl.workitem.id.x : i32
      %group = rocdl.workgroup.id.x : i32
      %lane = llvm.zext %item : i32 to i64
      %row = llvm.zext %group : i32 to i64
      %first = llvm.mul %row, %width : i64
      scf.for %column = %lane to %width step %step : i64 {
        %at = llvm.add %first, %column : i64
        %in = llvm.getelementptr %from[%at] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f16
        %out = llvm.getelementptr %to[%at] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f16
        %value = llvm.load %in : !llvm.ptr<1> -> f16
        llvm.store %value, %out : f16, !llvm.ptr<1>
      }
      llvm.return
    }
  }

  func.func @static(%from: memref<111x813xf16>) -> memref<111x813xf16> {
    %one = arith.constant 1 : index
    %rows = arith.constant 111 : index
    %lanes = arith.constant 64 : index
    %to = memref.alloc() : memref<111x813xf16>
    gpu.launch_func @kernels::@fixed blocks in (%one, %rows, %one) threads in (%lanes, %one, %one)
        args(%from : memref<111x813xf16>, %to : memref<111x813xf16>)
    return %to : memref<111x813xf16>
  }

  func.func @dynamic(%from: memref<?x?xf16>) -> memref<?x?xf16> {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %lanes = arith.constant 128 : index
    %rows = memref.dim %from, %zero : memref<?x?xf16>
    %width = memref.dim %from, %one : memref<?x?xf16>
    %to = memref.alloc(%rows, %width) : memref<?x?xf16>
    gpu.launch_func @kernels::@sized blocks in (%rows, %one, %one) threads in (%lanes, %one, %one)
        args(%from : memref<?x?xf16>, %to : memref<?x?xf16>, %width : index)
    return %to : memref<?x?xf16>
  }
}
