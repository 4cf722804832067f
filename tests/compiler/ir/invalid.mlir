// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{a global of type 'f32' cannot start as a 'i32'}}
tw.global @g : f32 = 1 : i32

// -----

// expected-error @below {{a global starts as a constant or a named parameter}}
tw.global @g : f32 = "text"

// -----

// expected-error @below {{a parameter must be a tensor of static shape}}
tw.global @g : tensor<?xf32> = #tw.parameter<"model", "w">

// -----

func.func @f() {
  // expected-error @below {{there is no global @g}}
  %v = tw.global_load @g : f32
  return
}

// -----

tw.global @g : f32
func.func @f() {
  // expected-error @below {{global @g has type 'f32', not 'f64'}}
  %v = tw.global_load @g : f64
  return
}

// -----

tw.global @g : f32
func.func @start() attributes {tw.initializer} {
  %v = arith.constant 1.0 : f32
  tw.global_store %v, @g : f32
  return
}
func.func @f(%v: f32) {
  // expected-error @below {{global @g is not mutable}}
  tw.global_store %v, @g : f32
  return
}

// -----

func.func @f(%v: i1) {
  // expected-error @below {{has the unknown kind 'odd'}}
  tw.check "odd" %v : i1
  return
}

// -----

func.func @f(%v: i1) {
  // expected-error @below {{of kind 'equal' takes 2 values}}
  tw.check "equal" %v : i1
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @below {{only an integer is true or false}}
  tw.check "true" %v : f32
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{cannot compare 'tensor<2xf32>' with 'tensor<3xf32>'}}
  tw.check "equal" %a : tensor<2xf32>, %b : tensor<3xf32>
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @below {{a tolerance cannot be negative}}
  tw.check "almost_equal" %v : f32, %v : f32 {atol = -1.0}
  return
}
