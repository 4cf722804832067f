// The programs in Inputs give the results that they state, and the reference agrees.
// RUN: tilewright test %S/Inputs/older.mlir | FileCheck %s
// RUN: tilewright verify %S/Inputs/older.mlir
// RUN: tilewright test %S/Inputs/iree.mlir | FileCheck %s
// RUN: tilewright verify %S/Inputs/iree.mlir
// RUN: tilewright test %S/Inputs/upstream.mlir | FileCheck %s
// RUN: tilewright verify %S/Inputs/upstream.mlir
// RUN: tilewright test %S/Inputs/tosa.mlir | FileCheck %s
// RUN: tilewright verify %S/Inputs/tosa.mlir
// CHECK: {{[1-9][0-9]*}} passed, 0 failed
