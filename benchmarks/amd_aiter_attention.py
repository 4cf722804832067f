"""Problems for aiter's forward attention kernels, in the layouts and with the arguments they take.

Tensors are [batch, sequence, head, channel]. Operands are small integers and scales are powers of
two, so the errors come from the kernels' exponentials and from rounding the probabilities.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from amd_launch import Argument, Array, Case, Launch, encode, fp8_of

HEADS = 2
# Queries and keys: whole tiles, and then ragged ones.
LENGTHS = [(256, 768), (300, 333)]
# By the type of the probabilities.
BF16, FP8 = 0.01, 0.04


@dataclass
class Tensor:
    data: Array
    # In bytes: of a token, a head and a batch.
    strides: tuple[int, int, int]
    # What the data and the scales stand for.
    values: Array
    scales: Array | None = None
    # In bytes: of a batch and a head.
    scale_strides: tuple[int, int] = (0, 0)


def integers(shape: tuple[int, ...], seed: int, most: int = 3) -> Array:
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(np.float32)


def plain(values: Array, kind: str, scale: float | None = None) -> Tensor:
    data = encode(values, kind)
    strides = (data.strides[1], data.strides[2], data.strides[0])
    if scale is None:
        return Tensor(data, strides, values)
    return Tensor(data, strides, values * scale, np.full(1, scale, np.float32))


def attend(q: Array, k: Array, v: Array, scale: float, causal: bool) -> Array:
    """A causal mask is aligned with the last query and the last key."""
    k, v = (x.repeat(q.shape[2] // k.shape[2], 2) for x in (k, v))
    scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) * scale
    queries, keys = scores.shape[2:]
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    terms = np.exp(scores - scores.max(3, keepdims=True))
    sums: Array = terms / terms.sum(3, keepdims=True) @ v.transpose(0, 2, 1, 3)
    return sums.transpose(0, 2, 1, 3)


def arguments(
    result: Array, q: Tensor, k: Tensor, v: Tensor, scale: float, tile: int, option: int
) -> list[Argument]:
    """With tables of where sequences start, which only the kernels for ragged batches read."""
    batch, queries, heads, channels = q.values.shape
    _, keys, key_heads, value_channels = v.values.shape
    starts = [np.arange(batch + 1, dtype=np.int32) * length for length in (queries, keys)]
    fields: list[Argument] = [result, q.data, k.data, v.data, None, scale, queries, q.strides[0]]
    fields += [tile * q.strides[0], *q.strides[1:], heads // key_heads, *k.strides, option, 0]
    fields += [keys, channels, value_channels, heads, *v.strides]
    fields += [result.strides[1], result.strides[2], result.strides[0] if q.strides[2] else 0]
    fields += [*starts, 0, *starts]
    fields += [q.scales, k.scales, v.scales, *q.scale_strides, *k.scale_strides, *v.scale_strides]
    return fields


def version3(chip: str, path: Path, row: dict[str, str]) -> Iterator[Case]:
    channels, value_channels, tile = (int(row[name]) for name in ("hdim_q", "hdim_v", "ts_qo"))
    causal, ragged, narrow = row["mask"] != "0", row["mode"] == "1", row["dtype"] != "bf16"
    heads_first = chip == "gfx942" and channels == 192
    for batch, (queries, keys) in enumerate(LENGTHS, 1):
        # gfx942's causal fp8 kernels apply Q's and K's scales twice to a second tile of queries.
        key_scale = 2.0 if chip == "gfx942" and causal and queries > tile else 0.25
        kind, scales = (fp8_of(chip), [0.5, key_scale, 0.5]) if narrow else ("bf16", [None] * 3)
        scale = 0.5 * channels**-0.5 / (0.5 * key_scale if narrow else 1)
        q = plain(integers((batch, queries, HEADS, channels), 0), kind, scales[0])
        k = plain(integers((batch, keys, batch, channels), 1), kind, scales[1])
        v = plain(integers((batch, keys, batch, value_channels), 2), kind, scales[2])
        for tensor in (q, k, v) if ragged else ():
            tensor.strides = (*tensor.strides[:2], 0)
        # A causal workgroup takes a tile from each end of the sequence.
        blocks = -(-queries // (tile * (2 if causal and not heads_first else 1)))
        grid = (HEADS, blocks, batch) if heads_first else (blocks, HEADS, batch)
        grid = (HEADS, batch, blocks) if ragged else grid
        result = np.zeros((batch, queries, HEADS, value_channels), np.uint16)
        fields = arguments(result, q, k, v, scale, tile, 0 if heads_first else 3 if causal else 5)
        launch = Launch(
            path, row["knl_name"], grid, 256 if channels == 192 else 512, fields, result
        )
        wanted = attend(q.values, k.values, v.values, scale, causal)
        yield Case(launch, wanted, FP8 if narrow else BF16)


def block_scaled(values: Array, kind: str, seed: int) -> Tensor:
    """An E8M0 scale for each 32 channels."""
    powers = integers((*values.shape[:3], 4), seed, 1) - 1
    tensor = plain(values / 2 ** powers.repeat(32, 3), kind)
    scales = (powers + 127).astype(np.uint8)
    scale_strides = (scales.strides[0], scales.strides[2])
    return Tensor(tensor.data, tensor.strides, values, scales, scale_strides)


def key_tiles(array: Array) -> Array:
    """[batch, head, tile, 128 tokens, the rest], padded with zeros."""
    padded = np.pad(array, [(0, 0), (0, -array.shape[1] % 128), (0, 0), (0, 0)])
    batch, _, heads, rest = array.shape
    return padded.transpose(0, 2, 1, 3).reshape(batch, heads, -1, 128, rest)


def tiled(records: Array, slack: int) -> tuple[Array, tuple[int, int, int]]:
    """The bytes and the strides of records that begin [batch, head, tile]."""
    _, heads, count = records.shape[:3]
    size = records[0, 0, 0].size
    return np.pad(records.ravel(), (0, slack)), (size // 128, count * size, heads * count * size)


def tile_keys(k: Tensor, kind: str) -> None:
    """Into the order in which the kernels hold a tile of K in LDS."""
    data = key_tiles(k.data)
    lead = data.shape[:3]
    if kind == "e2m1":
        k.data, k.strides = tiled(data.reshape(*lead, 128, 4, 16).swapaxes(3, 4), 0)
        return
    assert k.scales is not None
    blocks = data.reshape(*lead, 4, 32, 4, 24).swapaxes(4, 5)
    scales = key_tiles(k.scales)
    # A second copy of the scales begins one byte later.
    later = np.pad(scales.reshape(*lead[:2], -1)[..., 1:], [(0, 0), (0, 0), (0, 1)])
    copies = [copy.reshape(*lead, 4, 32, 4).swapaxes(3, 4) for copy in (scales, later)]
    parts = [blocks[..., :16], blocks[..., 16:], np.zeros((*lead, 4096), np.uint8), *copies]
    k.data, k.strides = tiled(np.concatenate([part.reshape(*lead, -1) for part in parts], 3), 256)
    k.scales = np.pad(k.scales.ravel(), (0, 64))


def block_scaled_values(values: Array, kind: str) -> Tensor:
    """A scale for each channel and 32 tokens, which are in the order of an MFMA's result."""
    tiles = key_tiles(values)
    lead = tiles.shape[:3]
    # Token 8a + 4b + c of each 32 takes place 16b + 4a + c.
    order = np.arange(128).reshape(4, 4, 2, 4).swapaxes(1, 2).ravel()
    # Half of the tile, block of tokens, token, block of channels, channel.
    blocks = tiles[:, :, :, order].reshape(*lead, 2, 2, 32, 4, 32)
    powers = integers((*lead, 2, 2, 1, 4, 32), 4, 1)
    scaled = (blocks * 2**powers).reshape(tiles.shape)[:, :, :, np.argsort(order)]
    scaled = scaled.reshape(*lead[:2], -1, 128).transpose(0, 2, 1, 3)[:, : values.shape[1]]
    axes = (6, 3, 4, 5, 7) if kind == "e2m1" else (6, 3, 4, 7, 5)
    records = encode(blocks.transpose(0, 1, 2, *axes), kind)
    scales = np.ascontiguousarray((powers + 127).swapaxes(6, 7), np.uint8)
    data, strides = tiled(records, 64 if kind == "e2m1" else 256)
    return Tensor(data, strides, scaled, scales, (scales.strides[0], scales.strides[1]))


def version4(chip: str, path: Path, row: dict[str, str]) -> Iterator[Case]:
    kinds = {"3": "e4m3", "4": "e4m3fnuz", "7": "e2m3", "9": "e2m1", "10": "i8"}
    kind, value_kind = kinds[row["q_format"]], kinds[row["v_format"]]
    per_channel, per_block = "4", "5"
    for batch, (queries, keys) in enumerate(LENGTHS, 1):
        # With V in tiles, the kernels' own descriptor cuts a partial tile short.
        padded = keys + (-keys % 128 if row["v_scale_mode"] == per_block else 0)
        # These kernels approximate 2^x between whole numbers, and some drop what is below 2^-6.
        # So the scores are whole numbers from -3 to 3.
        shape, scale = (batch, queries, HEADS, 128), float(np.log(2))
        sparse = np.random.default_rng(5).random(shape).argsort(3) < 3
        drawn = [integers(shape, 0, 1) * sparse]
        drawn += [
            integers((batch, padded, HEADS, 128), seed, most) for seed, most in [(1, 1), (2, 3)]
        ]
        if row["q_scale_mode"] == per_block:
            q, k = block_scaled(drawn[0], kind, 6), block_scaled(drawn[1], kind, 7)
        else:
            q, k = plain(2 * drawn[0], kind, 0.5), plain(4 * drawn[1], kind, 0.25)
        if kind in ("e2m3", "e2m1"):
            tile_keys(k, kind)
        if row["v_scale_mode"] == per_block:
            v = block_scaled_values(drawn[2], value_kind)
        elif row["v_scale_mode"] == per_channel:
            v, scales = plain(drawn[2], value_kind), 2 ** integers((batch, HEADS, 128), 4, 1)
            v = Tensor(v.data, v.strides, v.values * scales[:, None], scales, (HEADS * 512, 512))
        else:
            v = plain(drawn[2], value_kind, 0.5)
        result = np.zeros((batch, queries, HEADS, 128), np.uint16)
        fields = arguments(result, q, k, v, scale, 256, 5)
        grid = (-(-queries // 256), HEADS, batch)
        launch = Launch(path, row["knl_name"], grid, 512, fields, result)
        wanted = attend(q.values, k.values, v.values, scale, causal=False)
        # With 4 or 6 bits, the kernels weight the first or last tile of keys one fp8 step more.
        yield Case(launch, wanted, 2 * FP8 if kind in ("e2m3", "e2m1") else FP8)
