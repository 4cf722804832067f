"""Writers of the two formats of parameter file."""

import json
import struct


def irpa(entries, chained=False, described=None):
    """Each entry is a name and bytes, (pattern, length) for a splat, or None if it is erased.

    `described` gives some names the dtype and shape that PyTorch's exporters store.
    """
    table = names = storage = b""
    for name, value in entries:
        if isinstance(value, bytes):
            kind, payload = 2, struct.pack("<QQ", len(storage), len(value))
            storage += value
        elif value:
            kind, payload = 1, struct.pack("<Q16sB", value[1], value[0], len(value[0]))
        else:
            kind, payload = 0, b""
        blob = b""
        if described and name in described:
            blob = b"PYTORCH:" + json.dumps(described[name]).encode()
        spans = len(names), len(name), len(names) + len(name) if blob else 0, len(blob)
        row = struct.pack("<QI6Q", 60 + len(payload), kind, 0, *spans, 0)
        table += row + payload + bytes(-len(row + payload) % 16)
        names += name.encode() + blob
    ranges, size = [], 96
    for segment in (table, names, storage):
        ranges += [size, len(segment)]
        size += len(segment)
    padding = bytes(-size % 16 if chained else 0)
    following = size + len(padding) if chained else 0
    header = struct.pack("<4sHH10Q8x", b"IRPA", 0, 0, 88, following, 0, len(entries), *ranges)
    return header + table + names + storage + padding


def safetensors(**arrays):
    """Each array is a dtype, bytes, and any sizes."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, content, *shape) in arrays.items():
        header[name] = {"dtype": dtype, "data_offsets": [len(data), len(data + content)]}
        header[name] |= {"shape": shape} if shape else {}
        data += content
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data
