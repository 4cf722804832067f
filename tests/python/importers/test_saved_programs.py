"""`.pt2` archives, and exported programs that are saved to run without PyTorch."""

import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import tilewright as tw  # noqa: E402


class Decoder(torch.nn.Module):
    """Has tied weights, a transposed one, state, a constant, and an input that it writes."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(11, 8)
        self.head = torch.nn.Linear(8, 11, bias=False)
        self.head.weight = self.table.weight
        self.mix = torch.nn.Parameter(torch.randn(8, 8).t())
        self.register_buffer("calls", torch.zeros(()), persistent=False)
        self.register_buffer("keep", torch.arange(8) % 3 > 0, persistent=False)

    def forward(self, ids, factor, *, total):
        self.calls += 1
        x = torch.where(self.keep, self.table(ids) @ self.mix, 0) * self.calls * factor
        total += x.sum()
        return {"logits": self.head(x), "parts": (torch.heaviside(x, x).transpose(0, 2), None)}


def export(model):
    sizes = {"ids": {1: torch.export.Dim("tokens", max=20)}, "factor": None, "total": None}
    example = torch.ones(2, 5, dtype=torch.int64), 2
    return torch.export.export(model, example, {"total": torch.zeros(1)}, dynamic_shapes=sizes)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Decoder().requires_grad_(False)


def test_a_saved_program_keeps_its_names_state_and_checks(model, tmp_path):
    tw.compile(export(model)).save(tmp_path / "m.twm", parameters=tmp_path / "m.safetensors")
    saved = pytest.importorskip("safetensors.torch").load_file(tmp_path / "m.safetensors")
    assert set(saved) == {"mix", "table.weight"}
    assert torch.equal(saved["mix"], model.mix)

    for parameters in (tmp_path / "m.safetensors", model.state_dict()):
        module, total, wanted_total = (
            tw.load(tmp_path / "m.twm", parameters=parameters),
            np.zeros(1, "f"),
            torch.zeros(1),
        )
        model.calls.zero_()
        for tokens in (3, 7):
            ids = torch.randint(11, (2, tokens))
            logits, part = module(total=total, ids=ids.numpy())
            wanted = model(ids, 2, total=wanted_total)
            np.testing.assert_allclose(logits, wanted["logits"], rtol=1e-4, atol=1e-4)
            np.testing.assert_array_equal(part, wanted["parts"][0])
            np.testing.assert_allclose(total, wanted_total, rtol=1e-4)
    assert module["main"].result_names == ("logits", "parts.0")
    with pytest.raises(tw.Error, match="'ids' needs a size from 0 to 20"):
        module(np.zeros((2, 21), np.int64), total)


def test_an_archive_runs_in_the_commands_and_in_python(model, tilewright, tmp_path):
    torch.export.save(export(model), tmp_path / "m.pt2")
    ids = torch.randint(11, (2, 4))
    wanted = model(ids, 2, total=torch.zeros(1))["logits"]
    np.savez(tmp_path / "in.npz", ids=ids, total=np.zeros(1, "f"))
    np.savez(tmp_path / "out.npz", logits=wanted)
    tilewright("run", "m.pt2", "--input=@in.npz", "--expected_output=@out.npz", cwd=tmp_path)
    with torch.no_grad():
        got = tw.compile(tmp_path / "m.pt2")(ids, 2, total=torch.zeros(1))
    torch.testing.assert_close(got["logits"], wanted, rtol=1e-4, atol=1e-4)
    with pytest.raises(tw.CompileError, match="corrupt"):
        tw.compile((tmp_path / "m.pt2").read_bytes()[:-30])


def test_a_machine_without_the_gpu_saves_for_it(tilewright, tmp_path):
    tw.compile(
        torch.export.export(torch.nn.Linear(4, 4), (torch.ones(2, 4),)), target="sm_90"
    ).save(tmp_path / "m.twm")
    assert "compiled for sm_90" in tilewright.error("run", tmp_path / "m.twm", "--target=cpu")


def test_an_op_that_only_pytorch_has_cannot_be_saved(tmp_path):
    class Eigenvalues(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x) + 1

    with pytest.warns(RuntimeWarning):
        compiled = tw.compile(torch.export.export(Eigenvalues(), (torch.eye(3),)))
    with pytest.raises(tw.CompileError, match="eigh"):
        compiled.save(tmp_path / "m.twm")
    assert list(tmp_path.iterdir()) == []


def test_the_guide_goes_from_a_pretrained_model_to_c(
    repository, build, tilewright_runtime, tmp_path
):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=8000, num_hidden_layers=1, **sizes)
    ).eval()
    model.save_pretrained(tmp_path / "published", max_shard_size="100KB")
    (tmp_path / "examples").symlink_to(repository / "examples")
    guide = (repository / "docs/guides/deploy.md").read_text()
    script = "".join(block.partition("```")[0] for block in guide.split("```sh\n")[1:])
    flags = f"-I{repository}/runtime/c -L{build}/lib -Wl,-rpath,{build}/lib -ltilewright"
    for shown, here in {
        "python ": f"{sys.executable} ",
        "sentence-transformers/all-MiniLM-L6-v2": "published",
        "tilewright-runtime": str(tilewright_runtime.path),
        "$(pkg-config --cflags --libs tilewright)": flags,
    }.items():
        assert shown in script
        script = script.replace(shown, here)
    script += "./embed encoder.twm published 101 7592 2088 102"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr

    wanted = model(torch.tensor([[101, 7592, 2088, 102]])).last_hidden_state.detach()
    np.testing.assert_allclose(
        np.load(tmp_path / "results.npz")["last_hidden_state"], wanted, atol=1e-4
    )
    _, *printed = done.stdout.split("the mean of last_hidden_state:")
    np.testing.assert_allclose(
        [np.array(x.split(), float) for x in printed], [wanted[0].mean(0)] * 2, atol=1e-4
    )
