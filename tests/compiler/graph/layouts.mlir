// tw-choose-layouts: a temporary that a convolution reads is stored with its channels last.
//
// RUN: tilewright-opt %s --tw-set-target=target=gfx942 --tw-input --tw-form-kernels \
// RUN:   --tw-fuse-kernels --tw-choose-layouts | FileCheck %s

// The argument keeps its layout, but the first convolution stores [n, h, w, c].
// CHECK: kernel.load %{{.*}} of "1, 16, 12, 12"
// CHECK: kernel.store %{{.*}}["0, d2, d3, d1"] of "1, 10, 10, 16"
//
// The second one's filter is copied to match, and its channels become its innermost K loop.
// CHECK: %[[FILTER:.*]] = kernel.run {{.*}} shaped ["16, 3, 3, 16"]
// CHECK: kernel.run {{.*}} ins(%{{.*}}, %[[FILTER]] :
// CHECK:   kernel.reduce "arith.addf" over "r1 < 3, r2 < 3, r0 < 16"
// CHECK:     kernel.load %{{.*}}["0, d2 + r1, d3 + r2, r0"] of "1, 10, 10, 16"
//
// The result keeps its layout too.
// CHECK:   kernel.store %{{.*}} of "1, 16, 8, 8"
!filter = tensor<16x16x3x3xf16>
func.func @two_convolutions(%image: tensor<1x16x12x12xf16>, %f: !filter, %g: !filter)
    -> tensor<1x16x8x8xf16> {
  %zero1 = arith.constant dense<0.0> : tensor<1x16x10x10xf16>
  %between = linalg.conv_2d_nchw_fchw ins(%image, %f : tensor<1x16x12x12xf16>, !filter)
             outs(%zero1 : tensor<1x16x10x10xf16>) -> tensor<1x16x10x10xf16>
  %zero2 = arith.constant dense<0.0> : tensor<1x16x8x8xf16>
  %result = linalg.conv_2d_nchw_fchw ins(%between, %g : tensor<1x16x10x10xf16>, !filter)
            outs(%zero2 : tensor<1x16x8x8xf16>) -> tensor<1x16x8x8xf16>
  return %result : tensor<1x16x8x8xf16>
}
