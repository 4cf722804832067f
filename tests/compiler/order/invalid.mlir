// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{'tw.sort' runs along dimension 1, which 'tensor<4xf32>' does not have}}
  %r:2 = tw.sort %x along 1 : tensor<4xf32> -> tensor<4xf32>, tensor<4xi64>
  return
}

// -----

func.func @f(%x: tensor<4xui8>) {
  // expected-error @below {{'tw.sort' orders signless integers and floats of 16 to 64 bits, not 'ui8'}}
  %r:2 = tw.sort %x along 0 : tensor<4xui8> -> tensor<4xui8>, tensor<4xi64>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{'tw.sort' gives a 'tensor<4xi64>', not a 'tensor<4xi32>'}}
  %r:2 = tw.sort %x along 0 : tensor<4xf32> -> tensor<4xf32>, tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  %k = arith.constant 5 : index
  // expected-error @below {{'tw.topk' cannot take 5 elements along dimension 0 of 'tensor<4xf32>'}}
  %r:2 = tw.topk %k of %x along 0 : tensor<4xf32> -> tensor<5xf32>, tensor<5xi64>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %zero: f32) {
  // expected-error @below {{'tw.scan' needs at least one input, and an identity and a result for each}}
  %r = tw.scan(%x : tensor<4xf32>) along 0 identity(%zero, %zero : f32, f32) -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tw.yield %b : f32
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %y: tensor<5xf32>, %zero: f32) {
  // expected-error @below {{'tw.scan' needs inputs of one shape, not 'tensor<4xf32>' and 'tensor<5xf32>'}}
  %r:2 = tw.scan(%x, %y : tensor<4xf32>, tensor<5xf32>) along 0 identity(%zero, %zero : f32, f32)
      -> tensor<4xf32>, tensor<5xf32> {
  ^bb0(%a: f32, %b: f32, %c: f32, %d: f32):
    tw.yield %c, %d : f32, f32
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %zero: f64) {
  // expected-error @below {{'tw.scan' needs an identity of 'f32' for 'tensor<4xf32>', not of 'f64'}}
  %r = tw.scan(%x : tensor<4xf32>) along 0 identity(%zero : f64) -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tw.yield %b : f32
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %zero: f32) {
  // expected-error @below {{'tw.scan' needs a region whose arguments are ('f32', 'f32')}}
  %r = tw.scan(%x : tensor<4xf32>) along 0 identity(%zero : f32) -> tensor<4xf32> {
  ^bb0(%a: f32):
    tw.yield %a : f32
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %zero: f32) {
  // expected-error @below {{'tw.scan' needs a region that ends in a 'tw.yield' of ('f32')}}
  %r = tw.scan(%x : tensor<4xf32>) along 0 identity(%zero : f32) -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    tw.yield %a, %b : f32, f32
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %zero: f32) {
  %r = tw.scan(%x : tensor<4xf32>) along 0 identity(%zero : f32) -> tensor<4xf32> {
  ^bb0(%a: f32, %b: f32):
    // expected-error @below {{'scf.execute_region' cannot be part of a scan's region}}
    %c = scf.execute_region -> f32 {
      scf.yield %b : f32
    }
    tw.yield %c : f32
  }
  return
}
