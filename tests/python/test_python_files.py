"""A loaded module owes nothing to the files that it came from."""

import pytest
from built_tools import unsanitized
from parameter_files import irpa, safetensors
from python_helpers import run, small_integers

# The function reads @b as it is, and the initializer packs @w.
LAYER = """
util.global private @w = #stream.parameter.named<"model"::"w"> : tensor<{k}x512xf32>
util.global private @b = #stream.parameter.named<"model"::"b"> : tensor<8x512xf32>
func.func @main(%x: tensor<8x{k}xf32>) -> tensor<8x512xf32> {{
  %w = util.global.load @w : tensor<{k}x512xf32>
  %b = util.global.load @b : tensor<8x512xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x{k}xf32>, tensor<{k}x512xf32>)
    outs(%b : tensor<8x512xf32>) -> tensor<8x512xf32>
  return %y : tensor<8x512xf32>
}}"""

WRITERS = {
    "irpa": lambda **data: irpa(data.items()),
    "safetensors": lambda **data: safetensors(**{k: ("F32", v) for k, v in data.items()}),
}


@pytest.mark.parametrize("depth", [16, 2560], ids=["read", "mapped"])
@pytest.mark.parametrize("kind", WRITERS)
def test_files_that_are_overwritten_and_cut_short(write, tmp_path, kind, depth):
    w, b = small_integers(depth, 512).tobytes(), small_integers(8, 512).tobytes()
    # On this boundary, kernels could read the tensors in the file.
    files = (WRITERS[kind](**{"_" * n: bytes(256), "w": w, "b": b}) for n in range(1, 257))
    content = next(each for each in files if len(each) % 256 == 0)
    run(
        f"""
        source, weights, saved = sys.argv[1:]
        x, w, b = small_integers(8, {depth}), small_integers({depth}, 512), small_integers(8, 512)
        modules = [tw.compile(source, parameters=weights, opt_level=level) for level in (0, 3)]
        modules[1].save(saved)
        modules.append(tw.load(saved, parameters=weights))
        for size in ({len(content)}, 0):
            for path in (weights, saved):
                with open(path, "wb") as file:
                    file.write(b"\\xff" * size)
            for module in modules:
                assert np.array_equal(module(x), x @ w + b)
        """,
        write("layer.mlir", LAYER.format(k=depth)),
        write(f"weights.{kind}", content),
        tmp_path / "layer.twm",
    )


@unsanitized("it holds freed memory back")
def test_weights_that_are_packed_are_not_in_memory_twice(write):
    count, type_ = 16, "tensor<960x960xf32>"
    names, row = [f"w{i}" for i in range(count)], "tensor<8x960xf32>"
    source = "".join(
        f'util.global private @{name} = #stream.parameter.named<"m"::"{name}"> : {type_}\n'
        for name in names
    )
    source += f"func.func @main(%x0: {row}) -> {row} {{\n"
    for i, name in enumerate(names):
        source += f"""%{name} = util.global.load @{name} : {type_}
          %x{i + 1} = linalg.matmul ins(%x{i}, %{name} : {row}, {type_})
            outs(%x0 : {row}) -> {row}\n"""
    source += f"return %x{count} : {row} }}"
    growth = run(
        """
        def peak():
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

        before = peak()
        module = tw.compile(sys.argv[1], parameters=sys.argv[2])
        print((peak() - before) // 1024)
        """,
        write("model.mlir", source),
        write("model.irpa", irpa([(name, bytes(4 * 960 * 960)) for name in names])),
    )
    # Each weight takes two huge pages, which is 4 MB.
    assert int(growth) < 1.5 * 4 * count
