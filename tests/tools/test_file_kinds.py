"""A file of another kind is named for what it is, and weights are read as they are published."""

import gzip
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from parameter_files import safetensors


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "x")
    return content.getvalue()


def weights(**values):
    return safetensors(**{name: ("F32", np.float32(x).tobytes(), 1) for name, x in values.items()})


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (archive("m/data.pkl", "m/constants.pkl"), "a TorchScript archive"),
        (archive("m/data.pkl"), "a PyTorch checkpoint"),
        (archive("module.fb"), "a module of IREE's"),
        (archive("x.npy"), "an archive of NumPy arrays"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "a TensorFlow Lite model"),
        (gzip.compress(b"module {}"), "a gzip archive"),
        (pickle.dumps([1]), "a Python pickle"),
        (weights(w=1), "a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "a web page"),
        (b'{\n  "model_type": "bert"}', "JSON"),
        (bytes(range(9, 256)) * 9, "a binary file of an unknown kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_source_of_another_kind_is_named(tilewright, tilewright_runtime, write, content, kind):
    path = write("model", content)
    assert f"{path}: error: this is {kind}, not MLIR" in tilewright.error("run", path)
    assert f"this is {kind}, not a compiled module" in tilewright_runtime.error("run", path)


@pytest.mark.parametrize(
    ("content", "extra"),
    [
        (b"\x08\x09\x12\x07pytorch", "onnx"),
        (b'%0 = torch.operator "onnx.Relu"(%x)', "onnx"),
        (b"%0 = stablehlo.negate %x", "stablehlo"),
        (archive("m/archive_format"), "torch"),
    ],
    ids=["onnx", "onnx dialect", "stablehlo", "pt2"],
)
def test_without_its_importer_one_line_says_what_to_install(tilewright, write, content, extra):
    environment = os.environ | {"TILEWRIGHT_PYTHON": "no-such-python"}
    line = tilewright.error("run", write("model", content), env=environment)
    assert f"pip install 'tilewright[{extra}]'" in line


def reading(*names):
    lines = [
        f'util.global private @g{i} = #flow.parameter.named<"m"::"{x}"> : tensor<1xf32>'
        for i, x in enumerate(names)
    ]
    types = ", ".join(["tensor<1xf32>"] * len(names))
    loads = [f"%{i} = util.global.load @g{i} : tensor<1xf32>" for i in range(len(names))]
    values = ", ".join(f"%{i}" for i in range(len(names)))
    # An op of StableHLO's in a comment does not make it StableHLO.
    head = f"func.func @main() -> ({types}) {{ // %y = stablehlo.abs %x"
    return "\n".join([*lines, head, *loads, f"return {values} : {types} }}"])


@pytest.fixture
def checkpoint(write, tmp_path):
    homes = {"model.embed_tokens.weight": "one.safetensors", "norm": "two.safetensors"}
    write("one.safetensors", weights(**{"model.embed_tokens.weight": 1}))
    write("two.safetensors", weights(norm=2))
    write("model.safetensors.index.json", json.dumps({"weight_map": homes}))
    write("model.fp16.safetensors", weights(norm=9))
    write("config.json", "{}")
    return tmp_path


@pytest.mark.parametrize("part", ["", "model.safetensors.index.json"])
def test_a_checkpoint_has_its_shards_and_its_tied_weights(tilewright, write, checkpoint, part):
    source = write("p.mlir", reading("model.embed_tokens.weight", "norm", "lm_head.weight"))
    expected = [f"--expected_output=1xf32={value}" for value in (1, 2, 1)]
    tilewright("run", source, f"--parameters={checkpoint / part}", *expected)


def test_what_is_wrong_with_a_checkpoint_is_named(tilewright, write, checkpoint):
    command = "run", write("p.mlir", reading("lm_head.weight")), f"--parameters={checkpoint}"
    write("config.json", '{"tie_word_embeddings": false}')
    assert '"lm_head.weight" is missing' in tilewright.error(*command)
    write("two.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    assert "two.safetensors: error: this is a Git LFS pointer" in tilewright.error(*command)
    (checkpoint / "model.safetensors.index.json").unlink()
    assert "several checkpoints" in tilewright.error(*command)


def test_a_shared_tensor_is_found_under_the_name_that_was_dropped(tilewright, write):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = json.dumps({"__metadata__": {"b": "a", "format": "pt"}, "a": entry}).encode()
    file = write(
        "w.safetensors", len(header).to_bytes(8, "little") + header + np.float32(5).tobytes()
    )
    tilewright(
        "run", write("p.mlir", reading("b")), f"--parameters={file}", "--expected_output=1xf32=5"
    )
