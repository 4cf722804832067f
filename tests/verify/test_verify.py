"""`tilewright verify` as a user runs it."""

import re

import pytest
from built_tools import built


def verify(source, *flags):
    output = built("bin/tilewright")("verify", "-", *flags, input=source).stdout
    assert "[SUCCESS]" in output
    return output


MATMUL = """!m = tensor<?x?xf32>
func.func @f(%a: !m, %b: !m, %c: !m) -> !m {
  %m = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  %r = math.tanh %m : !m
  return %r : !m
}"""


def test_dynamic_sizes_are_odd_distinct_and_consistent():
    shapes = re.search(r"@f\((\d+)x(\d+)xf32, \2x(\d+)xf32, \1x\3xf32\)", verify(MATMUL))
    sizes = set(map(int, shapes.groups()))
    assert len(sizes) == 3
    assert all(size % 2 for size in sizes)


def test_given_and_empty_inputs():
    output = verify(MATMUL, "--input=3x0xf32", "--input=0x2xf32", "--input=3x2xf32=0.5")
    assert "compared all 6 elements" in output


def test_sizes_are_found_for_a_convolution():
    output = verify("""!t = tensor<?x?xf32>
    func.func @f(%x: !t, %w: !t, %y: !t) -> !t {
      %r = linalg.conv_2d ins(%x, %w : !t, !t) outs(%y : !t) -> !t
      return %r : !t
    }""")
    assert "compared all" in output


@pytest.mark.parametrize(
    "result, ending",
    [
        ("-> !m", "return %m : !m"),
        (
            "-> tensor<490000xf32>",
            "%r = tensor.collapse_shape %m [[0, 1]] : !m into tensor<490000xf32>"
            " return %r : tensor<490000xf32>",
        ),
        (
            "-> tensor<44x88x16x8xf32>",
            "%e = tensor.empty() : tensor<44x88x16x8xf32> %p = arith.constant 1.0 : f32"
            " %r = linalg.pack %m padding_value(%p : f32) inner_dims_pos = [0, 1]"
            " inner_tiles = [16, 8] into %e : !m -> tensor<44x88x16x8xf32>"
            " return %r : tensor<44x88x16x8xf32>",
        ),
        (
            "-> tensor<700x1000xf32>",
            "%s = tensor.extract_slice %m[0, 50] [700, 300] [1, 2] : !m to tensor<700x300xf32>"
            " %r = tensor.concat dim(1) %s, %m : (tensor<700x300xf32>, !m) -> tensor<700x1000xf32>"
            " return %r : tensor<700x1000xf32>",
        ),
    ],
    ids=["plain", "collapsed", "packed", "sliced"],
)
def test_a_large_matmul_is_sampled_through_what_follows_it(result, ending):
    output = verify(f"""!m = tensor<700x700xf32>
    func.func @f(%a: !m, %b: !m) {result} {{
      %m = linalg.matmul ins(%a, %b : !m, !m) outs(%a : !m) -> !m
      {ending}
    }}""")
    assert re.search(r"sampled \d{3,} of \d+ elements, edges included", output)


def test_random_divisors_and_shifts_neither_trap_nor_fail():
    output = verify("""!t = tensor<4099xi8>
    func.func @f(%a: !t, %b: !t) -> (!t, !t, !t) {
      %q = arith.divsi %a, %b : !t
      %r = arith.remui %a, %b : !t
      %s = arith.shli %a, %b : !t
      return %q, %r, %s : !t, !t, !t
    }""")
    assert output.count("compared all 4099 elements") == 3
    assert "within rounding" not in output


SMALL_FLOATS = [
    "f8E5M2",
    "f8E4M3",
    "f8E4M3FN",
    "f8E5M2FNUZ",
    "f8E4M3FNUZ",
    "f8E4M3B11FNUZ",
    "f8E3M4",
    "f8E8M0FNU",
    "f6E2M3FN",
    "f6E3M2FN",
    "f4E2M1FN",
]


def test_small_floats_convert_as_apfloat_does():
    """Widens every bit pattern and narrows every bf16 that is not NaN, from f32 and from f64."""
    functions = []
    for small in SMALL_FLOATS:
        bits = f"i{small[1]}"
        functions.append(f"""
        func.func @{small}() -> (tensor<256xf32>, tensor<65536xi16>) {{
          %wide = tensor.generate {{
          ^bb0(%i: index):
            %b = arith.index_cast %i : index to {bits}
            %s = arith.bitcast %b : {bits} to {small}
            %w = arith.extf %s : {small} to f32
            tensor.yield %w : f32
          }} : tensor<256xf32>
          %narrow = tensor.generate {{
          ^bb0(%i: index):
            %b = arith.index_cast %i : index to i16
            %h = arith.bitcast %b : i16 to bf16
            %any = arith.extf %h : bf16 to f32
            %one = arith.constant 1.0 : f32
            %nan = math.isnan %any : f32
            %f = arith.select %nan, %one, %any : f32
            %d = arith.extf %f : f32 to f64
            %s = arith.truncf %f : f32 to {small}
            %t = arith.truncf %d : f64 to {small}
            %sb = arith.bitcast %s : {small} to {bits}
            %tb = arith.bitcast %t : {small} to {bits}
            %low = arith.extui %sb : {bits} to i16
            %tw = arith.extui %tb : {bits} to i16
            %eight = arith.constant 8 : i16
            %high = arith.shli %tw, %eight : i16
            %both = arith.ori %low, %high : i16
            tensor.yield %both : i16
          }} : tensor<65536xi16>
          return %wide, %narrow : tensor<256xf32>, tensor<65536xi16>
        }}""")
    assert verify("".join(functions)).count("elements; equal") == 2 * len(SMALL_FLOATS)


def test_a_dynamic_slice_is_returned_without_its_gaps():
    output = verify(
        """!t = tensor<?x?xf32>
        func.func @f(%x: tensor<?x?x4x8xf32>, %y: !t) -> (!t, !t) {
          %u = linalg.unpack %x inner_dims_pos = [0, 1] inner_tiles = [4, 8] into %y
              : tensor<?x?x4x8xf32> -> !t
          %c0 = arith.constant 0 : index
          %n = tensor.dim %y, %c0 : !t
          %s = tensor.extract_slice %y[0, 1] [%n, %n] [1, 1] : !t to !t
          return %u, %s : !t, !t
        }""",
        "--input=2x3x4x8xf32=random",
        "--input=7x19xf32=random",
    )
    assert "compared all 133 elements; equal" in output
    assert "compared all 49 elements; equal" in output


def test_a_dynamic_tensor_is_compared_with_itself():
    output = verify("""func.func @f(%a: tensor<?xi32>) -> tensor<?xi1> {
      %r = arith.cmpi sle, %a, %a : tensor<?xi32>
      return %r : tensor<?xi1>
    }""")
    assert "elements; equal" in output


def test_a_tensor_is_made_of_float_constants():
    output = verify("""func.func @f(%a: tensor<2xf32>) -> tensor<2xf32> {
      %c = arith.constant 1.5 : f32
      %t = tensor.from_elements %c, %c : tensor<2xf32>
      %r = arith.mulf %a, %t : tensor<2xf32>
      return %r : tensor<2xf32>
    }""")
    assert "compared all 2 elements; equal" in output


def test_no_chip_may_flush_f16_factors():
    matmul = """func.func @f(%a: tensor<32x32xf16>, %c: tensor<32x32xf32>) -> tensor<32x32xf32> {
      %r = linalg.matmul ins(%a, %a : tensor<32x32xf16>, tensor<32x32xf16>)
          outs(%c : tensor<32x32xf32>) -> tensor<32x32xf32>
      return %r : tensor<32x32xf32>
    }"""
    denormals = ["--input=32x32xf16=3.0517578125e-5", "--input=32x32xf32"]
    assert "; equal" in verify(matmul, "--target=gfx90a", *denormals)
    assert "; equal" in verify(matmul, "--target=gfx942", *denormals)


def test_a_matmul_that_overflows_verifies_and_says_so():
    source = """!m = tensor<40x40xf32>
    func.func @f(%a: !m, %b: !m, %c: !m) -> !m {
      %k = arith.constant dense<2.0e19> : !m
      %x = arith.mulf %a, %k : !m
      %y = arith.mulf %b, %k : !m
      %r = linalg.matmul ins(%x, %y : !m, !m) outs(%c : !m) -> !m
      return %r : !m
    }"""
    for target in ["cpu", "gfx942"]:
        assert "of them infinite or NaN" in verify(source, f"--target={target}")


@pytest.mark.parametrize("amount", [0, 3, 12])
def test_padding_by_a_negative_amount_crops(amount):
    source = """!t = tensor<?x?xf32>
    func.func @f(%x: !t, %n: index) -> !t {
      %r = tensor.pad %x low[-6, %n] high[%n, -5] {
      ^bb0(%i: index, %j: index):
        %both = arith.subi %i, %j : index
        %number = arith.index_cast %both : index to i32
        %value = arith.sitofp %number : i32 to f32
        tensor.yield %value : f32
      } : !t to !t
      return %r : !t
    }"""
    size = 4 if amount else 9
    output = verify(source, f"--input={size}x{size}xf32=random", f"--input={amount}")
    count = (size - 6 + amount) * (size - 5 + amount)
    assert f"compared all {count} elements; equal" in output
