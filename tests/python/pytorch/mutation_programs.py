"""Random functions that write their inputs through views, and read them before and after.

All values are small integers, so every result is exact.
`python mutation_programs.py FIRST LAST [TARGET]` holds the functions of those seeds to PyTorch.
"""

import random
import sys
import warnings

import torch

SHAPE = 4, 6, 5


@torch.library.custom_op("mutation_programs::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).contiguous()


doubled.register_fake(lambda x: x.new_empty(x.shape))


def make_inputs(seed):
    """Three tensors of one shape, and the memory that they lie in."""
    choose, values = random.Random(seed), torch.Generator().manual_seed(seed)
    layouts = [
        *[(SHAPE, lambda x: x)] * 4,
        ((5, 4, 6), lambda x: x.permute(1, 2, 0)),
        ((6, *SHAPE[1:]), lambda x: x[1:5]),
        ((4, 6, 9), lambda x: x[..., 2:7]),
    ]
    chosen = [choose.choice(layouts) for _ in range(3)]
    storages = [torch.randint(-4, 5, shape, generator=values).float() for shape, _ in chosen]
    return [view(x) for x, (_, view) in zip(storages, chosen, strict=True)], storages


class Program:
    """Each line is run as it is written, which gives the shapes for the next one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_split = seed % 3 == 2
        self.values = dict(zip("abc", make_inputs(seed)[0], strict=True))
        self.lines = []
        for _ in range(self.random.randint(2, 6)):
            self.random.choice([self.write, self.write, self.read])(self.view())
        self.write(self.view())
        results = self.random.sample(sorted(self.values), self.random.randint(0, 3))
        body = [*self.lines, f"return [{', '.join(results)}]"]
        self.text = "\n    ".join(["def function(a, b, c, order):", *body])

    def function(self):
        names = {"torch": torch, "doubled": doubled}
        exec(self.text, names)
        return names["function"]

    def run(self, line):
        self.lines.append(line)
        exec(line, {"torch": torch, "doubled": doubled, "order": order()}, self.values)

    def define(self, expression):
        name = f"v{len(self.lines)}"
        self.run(f"{name} = {expression}")
        return name

    def view(self):
        name = self.random.choice([*"abc", *self.values])
        for _ in range(self.random.choice([0, 1, 1, 2, 3])):
            x = self.values[name]
            axis, other = (self.random.randrange(x.dim()) for _ in range(2))
            start = self.random.randrange(x.shape[axis])
            before = ":, " * axis
            forms = [f"[{before}{start}:]", f"[{before}::2]", f".transpose({axis}, {other})"]
            forms += [f"[{before}{start}]"] * 2 if x.dim() > 1 else [".unsqueeze(0)"]
            forms += [".view(-1)"] if x.is_contiguous() else []
            forms += [f".diagonal(0, {axis}, {other})"] if axis != other else []
            name = self.define(name + self.random.choice(forms))
        return name

    def like(self, expression):
        """A new tensor of that one's shape, made from it or from any other."""
        other = self.random.choice(sorted(self.values))
        forms = [
            f"{expression}.roll(1, 0)",
            f"{expression}.flip(-1)",
            f"({expression} + {other}.amax())",
            f"{other}.flatten()[0].expand_as({expression}).clone()",
        ]
        return self.random.choice(forms + [f"doubled({expression})"] * self.is_split)

    def write(self, x):
        shape = self.values[x].shape
        axis = self.random.randrange(len(shape))
        before, size = ":, " * axis, shape[axis]
        rows = f"((order[:{min(size, 2)}] + {self.random.randrange(size)}) % {size})"
        repeated = f"(order % {size})"
        forms = [
            f"{x}.add_({self.like(x)})",
            f"{x}.neg_()",
            f"{x}.copy_({self.like(x)})",
            f"{x}.fill_({self.random.randint(0, 3)})",
            f"{x}.masked_fill_({x} > 1, -2)",
            f"{x}[1:] = {x}[:-1].clone()",
            f"{x}[{before}{rows}] = {self.like(f'{x}[{before}{rows}]')}",
            f"{x}.index_copy_({axis}, {rows}, {self.like(f'{x}[{before}{rows}]')})",
            f"{x}.index_add_({axis}, {repeated}, {self.like(f'{x}[{before}{repeated}]')})",
            f"{x}.scatter_({axis}, ({x}.sum({axis}, True) % {size}).long(), 3)",
        ]
        self.run(self.random.choice(forms))

    def read(self, x):
        forms = [f"{x}.clone()", f"{x} * 2", f"{x}.cumsum(0)", f"{x}.sum(-1, True)"]
        self.define(self.random.choice(forms + [f"doubled({x})"] * 3 * self.is_split))


def order():
    return torch.tensor([1, 0, 7, 1, 3])


def check(seed, compile_function):
    """Holds results, inputs and the sharing of memory among them to PyTorch's, over two calls."""
    program = Program(seed)
    outcomes = []
    for prepare in (lambda function, _: function, compile_function):
        inputs, storages = make_inputs(seed)
        function = prepare(program.function(), (*inputs, order()))
        results = [x for _ in range(2) for x in function(*inputs, order())]
        sharing = [[torch._C._is_alias_of(x, y) for y in inputs] for x in results]
        outcomes.append(([x.tolist() for x in (*results, *storages)], sharing))
    assert outcomes[0] == outcomes[1], f"seed {seed}:\n{program.text}"


def with_dynamo(dynamic=False, **options):
    def compile_function(function, _):
        torch._dynamo.reset()
        chosen = {"strict": True, **options}
        return torch.compile(
            function, backend="tilewright", fullgraph=True, dynamic=dynamic, options=chosen
        )

    return compile_function


def with_export(**options):
    import tilewright

    def compile_function(function, inputs):
        module = torch.nn.Module()
        module.forward = function
        # Exporting may run the function on its examples.
        copies = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x) for x in inputs]
        return tilewright.compile(
            torch.export.export(module, tuple(copies)), strict=True, **options
        )

    return compile_function


def check_in_turn(seed, **options):
    """The seed also chooses the way in."""
    ways = with_dynamo(**options), with_export(**options), with_dynamo(**options)
    check(seed, [*ways, with_dynamo(True, **options)][seed % 4])


if __name__ == "__main__":
    target = {"target": sys.argv[3], "device": "emulator"} if len(sys.argv) > 3 else {}
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            with torch.no_grad(), warnings.catch_warnings(action="error", category=RuntimeWarning):
                check_in_turn(number, **target)
        except Exception as error:
            print(f"seed {number} failed: {str(error)[:600]}", flush=True)
