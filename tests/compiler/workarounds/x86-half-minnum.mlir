// A workaround's test fails when its fault is gone. Then remove both.
// RUN: rm -rf %t
// RUN: tilewright compile %s --triple=x86_64-linux-gnu --cpu=x86-64-v3 --dump-dir=%t/on -o %t/on.twm
// RUN: cat %t/on/*.s | not grep fminf
// RUN: tilewright compile %s --triple=x86_64-linux-gnu --cpu=x86-64-v3 --dump-dir=%t/off \
// RUN:   -o %t/off.twm --no-workaround=x86-half-minnum
// RUN: cat %t/off/*.s | grep 'call.*fminf'

func.func @f(%x: tensor<67xf16>, %y: tensor<67xf16>) -> tensor<67xf16> {
  %r = arith.minnumf %x, %y : tensor<67xf16>
  return %r : tensor<67xf16>
}
