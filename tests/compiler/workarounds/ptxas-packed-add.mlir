// A workaround's test fails when its fault is gone. Then remove both.
// The last element has a pair to itself. CUDA 13.4 adds to it rightly.
// DEFINE: %{off} = --target=sm_90 --no-workaround=ptxas-packed-add
// RUN: rm -rf %t
// RUN: tilewright compile %s --target=sm_90 --dump-dir=%t/on -o %t/on.twm
// RUN: cat %t/on/*.ptx | not grep add.s16x2
// RUN: tilewright compile %s %{off} --dump-dir=%t/off -o %t/off.twm
// RUN: cat %t/off/*.ptx | grep add.s16x2
// RUN: %if hopper-gpu %{ tilewright verify %s --target=sm_90 %}
// RUN: %if hopper-gpu %{ not tilewright verify %s %{off} %}

func.func @odd_length(%x: tensor<21xi16>) -> tensor<21xi16> {
  %c = arith.constant dense<75> : tensor<21xi16>
  %y = arith.addi %x, %c : tensor<21xi16>
  return %y : tensor<21xi16>
}
