"""Where the scheduler puts accesses among matrix instructions, and the hints that it follows."""

import re

import numpy as np
import pytest
from direct_harness import device, direct, disassembled, kernel

HALF, SUM = "vector<8xf16>", "vector<4xf32>"
LETTERS = {
    "v_mfma": "M",
    "ds_read": "r",
    "ds_write": "w",
    "global_load": "L",
    "s_barrier": "|",
    "s_setprio": "P",
    "s_waitcnt vmcnt": "v",
}
SHARED = (
    "llvm.mlir.global internal @lds() {addr_space = 3 : i32, alignment = 16} "
    ": !llvm.array<65536 x i8>\n"
)


class Steps:
    """A kernel of reads, loads and products of ones, with its instructions in the order given."""

    def __init__(self):
        self.lines, self.sums, self.products = [], ["%zero"] * 4, 0

    def emit(self, text):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def at(self, base, space, row):
        return self.emit(f"llvm.getelementptr {base}[{64 * row}] : ({space}) -> {space}, {HALF}")

    def load(self, row):
        return self.emit(f"llvm.load {self.at('%from', '!G', row)} : !G -> {HALF}")

    def read(self, row):
        return self.emit(f"llvm.load {self.at('%own', '!L', row)} : !L -> {HALF}")

    def write(self, row, value):
        self.lines.append(f"llvm.store {value}, {self.at('%own', '!L', row)} : {HALF}, !L")

    def multiply(self, a, count=1):
        for _ in range(count):
            i, self.products = self.products % len(self.sums), self.products + 1
            self.sums[i] = self.emit(
                f"rocdl.mfma.f32.16x16x32.f16 {a}, %ones, {self.sums[i]}, %c0, %c0, %c0 "
                f": ({HALF}, {HALF}, {SUM}, i32, i32, i32) -> {SUM}"
            )

    def schedule(self):
        """A letter for each instruction of note after the first barrier. Also checks the sums."""
        before = f"""%zero = llvm.mlir.constant(dense<0.0> : {SUM}) : {SUM}
            %ones = llvm.mlir.constant(dense<1.0> : {HALF}) : {HALF}
            %lds = llvm.mlir.addressof @lds : !L
            %own = llvm.getelementptr %lds[%id] : (!L, i32) -> !L, {HALF}
            %from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, {HALF}"""
        given = len(self.lines)
        for row in range(16):
            self.write(row, "%ones")
        filling, self.lines = self.lines[given:], self.lines[:given]
        after = [
            f"""%to{i} = llvm.getelementptr %out[%id, {i}] : (!G, i32) -> !G, !llvm.array<4 x {SUM}>
            llvm.store {total}, %to{i} : {SUM}, !G"""
            for i, total in enumerate(self.sums)
        ]
        start = ["rocdl.barrier", "rocdl.sched.barrier 0"]
        body = "\n".join([before, *filling, *start, *self.lines, *after])
        image, out = direct(SHARED + kernel("k", body), "gfx950"), np.zeros((64, 4, 4), np.float32)
        device("gfx950").run(image, "k", 1, 64, np.ones((16, 64, 8), np.float16), out)
        assert (out.sum(1) == 32 * self.products).all()
        found = re.findall("|".join(LETTERS), disassembled(image))
        return "".join(LETTERS[name] for name in found).partition("|")[2]


def test_accesses_are_dealt_between_matrix_instructions():
    steps = Steps()
    loaded = [steps.load(row) for row in range(8)]
    for value in [steps.read(row) for row in range(16)]:
        steps.multiply(value, 8)
    steps.lines.append("rocdl.barrier")
    for row, value in enumerate(loaded):
        steps.write(row, value)
    order = steps.schedule()
    assert order.count("M") == 128
    # Few loads go before the first product, and the writes come late but still under products.
    assert order.partition("M")[0].count("L") <= 3
    assert order[: order.rindex("L")].count("M") < 64 < order[: order.index("w")].count("M")
    assert order[order.index("w") : order.rindex("w")].count("M") >= 4
    assert order.count("v") < 8


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([(0x100, 1), (0x8, 2)] * 4 + [(0x20, 2)], "rMMrMMrMMrMMLL"),
        ([(0x80, 4), (0x8, 7), (0x20, 1), (0x8, 1), (0x10, 1)], "rrrrMMMMMMMLML"),
        # No product can go before its read.
        ([(0x8, 2), (0x20, 2), (0x100, 3), (0x8, 6)], "rMMLLrrrMMMMMM"),
    ],
)
def test_groups_come_in_their_order(groups, expected):
    steps = Steps()
    loaded = [steps.load(row) for row in range(2)]
    for value in [steps.read(row) for row in range(4)]:
        steps.multiply(value, 2)
    steps.lines += [f"rocdl.sched.group.barrier {kinds}, {count}, 0" for kinds, count in groups]
    steps.lines.append("rocdl.sched.barrier 0")
    for row, value in enumerate(loaded):
        steps.write(row, value)
    order = steps.schedule().replace("v", "").removesuffix("ww")
    assert order == expected


@pytest.mark.parametrize(("passing", "crosses"), [(0, ""), (0x100, "r"), (0x20, "L"), (0x90, "rL")])
def test_only_the_kinds_named_cross_a_scheduling_barrier(passing, crosses):
    steps = Steps()
    steps.multiply("%ones", 8)
    steps.lines.append(f"rocdl.sched.barrier {passing}")
    steps.multiply(steps.read(0))
    steps.multiply(steps.load(0))
    early = re.match("([^M]*M){8}", steps.schedule())[0]
    assert set(early) - {"M"} == set(crosses)


def test_a_priority_covers_what_is_written_under_it():
    steps = Steps()
    steps.multiply("%ones", 2)
    value = steps.read(0)
    steps.lines.append("rocdl.s.setprio 1")
    steps.multiply(value, 8)
    steps.lines.append("rocdl.s.setprio 0")
    steps.multiply(steps.read(1), 2)
    assert steps.schedule().split("P")[1] == "M" * 8


def fence(ordering):
    tag = '{llvm.mmra = #llvm.mmra_tag<"amdgpu-synchronize-as":"local">}'
    return f'llvm.fence syncscope("workgroup") {ordering} {tag}'


@pytest.mark.parametrize(
    ("barrier", "passes"),
    [
        ([fence("release"), "rocdl.s.barrier", fence("acquire")], True),
        ([fence("release"), "rocdl.s.waitcnt 0", "rocdl.s.barrier", fence("acquire")], False),
        (["rocdl.s.barrier"], False),
        (["rocdl.barrier"], False),
    ],
)
def test_a_load_passes_only_a_barrier_that_is_for_lds(barrier, passes):
    steps = Steps()
    steps.multiply(steps.read(0), 4)
    steps.lines += barrier
    steps.write(0, steps.load(0))
    order = steps.schedule()
    assert (order.index("L") < order.index("|")) == passes


SCOPE = '[#llvm.alias_scope<id = "copies", domain = <id = "lds">>]'


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_read_waits_for_a_load_to_lds_unless_scopes_set_them_apart(is_apart):
    steps = Steps()
    first = steps.emit("llvm.getelementptr %lds[16384] : (!L) -> !L, i8")
    steps.lines.append(
        f"rocdl.load.to.lds %from, {first}, 16, 0, 0 {{alias_scopes = {SCOPE}}} : <1>"
    )
    scopes = f"{{noalias_scopes = {SCOPE}}}" * is_apart
    steps.multiply(steps.emit(f"llvm.load %own {scopes} : !L -> {HALF}"), 4)
    steps.lines.append("rocdl.s.waitcnt 0")
    assert ("v" in steps.schedule().partition("r")[0]) != is_apart
