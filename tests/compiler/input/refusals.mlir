// RUN: tilewright-opt %s --split-input-file --verify-diagnostics --tw-import --tw-lower-tosa \
// RUN:   --tw-structure-control-flow --tw-inline --tw-generalize --tw-legalize-types \
// RUN:   --tw-check-core-form

func.func @recursive() {
  // expected-error @below {{'func.call' calls @recursive recursively}}
  call @recursive() : () -> ()
  return
}

// -----

func.func private @elsewhere()
func.func @imports() {
  // expected-error @below {{'util.call' calls @elsewhere, which has no body in this file}}
  util.call @elsewhere() : () -> ()
  return
}

// -----

// expected-error @below {{'func.func' uses the type tensor<2xcomplex<f32>>, which is not supported}}
func.func @complex(%a: tensor<2xcomplex<f32>>) {
  return
}

// -----

// expected-error @below {{uses the type tensor<*xf32>}}
func.func @unranked(%a: tensor<*xf32>) {
  return
}

// -----

// expected-error @below {{cannot take or return tensor<2xf8E3M4>}}
func.func @small_float_argument(%a: tensor<2xf8E3M4>) {
  return
}

// -----

func.func @odd_width(%a: tensor<2xi32>) -> tensor<2xi32> {
  // expected-error @below {{'arith.trunci' uses the type tensor<2xi7>}}
  %n = arith.trunci %a : tensor<2xi32> to tensor<2xi7>
  %w = arith.extsi %n : tensor<2xi7> to tensor<2xi32>
  return %w : tensor<2xi32>
}

// -----

func.func @affine_loop(%x: f32) -> f32 {
  // expected-error @below {{'affine.for' is not supported}}
  %r = affine.for %i = 0 to 4 iter_args(%s = %x) -> f32 {
    affine.yield %s : f32
  }
  return %r : f32
}

// -----

func.func @tensor_in_a_body(%x: f32) -> tensor<2xf32> {
  %r = tensor.generate {
  ^bb0(%i: index):
    // expected-error @below {{'tensor.from_elements' is not supported inside a body}}
    %t = tensor.from_elements %x, %x : tensor<2xf32>
    %y = tensor.extract %t[%i] : tensor<2xf32>
    tensor.yield %y : f32
  } : tensor<2xf32>
  return %r : tensor<2xf32>
}

// -----

func.func @elided() -> tensor<2xf32> {
  // expected-error @below {{uses the resource '__elided__', whose data is not in the file}}
  %c = arith.constant dense_resource<__elided__> : tensor<2xf32>
  return %c : tensor<2xf32>
}

// -----

func.func @no_such_dimension(%a: tensor<?xf32>) -> index {
  %c3 = arith.constant 3 : index
  // expected-error @below {{'tensor.dim' asks for dimension 3 of a tensor of rank 1}}
  %d = tensor.dim %a, %c3 : tensor<?xf32>
  return %d : index
}

// -----

func.func @bitcast_of_another_size(%a: tensor<3xi8>) -> tensor<1xf32> {
  // expected-error @below {{cannot turn tensor<3xi8> into tensor<1xf32> of another size}}
  %r = flow.tensor.bitcast %a : tensor<3xi8> -> tensor<1xf32>
  return %r : tensor<1xf32>
}

// -----

func.func @custom(%a: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{'tosa.custom' has no lowering}}
  %r = tosa.custom %a {operator_name = "x", domain_name = "y", implementation_attrs = ""} : (tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
