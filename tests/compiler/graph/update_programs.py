"""Random functions that update arguments and globals, in branches and loops too.

Any earlier value may be read at any time, so old values are often needed after their update.
`python update_programs.py FIRST LAST` prints the functions of those seeds, for `tilewright verify`.
"""

import random
import sys

ROWS, COLUMNS = 5, 13
ROW = f"tensor<1x{COLUMNS}xi32>"
SAME = "affine_map<(i, j) -> (i, j)>"
MIRRORED = f"affine_map<(i, j) -> (i, {COLUMNS - 1} - j)>"


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.name = f"p{seed}"
        self.static = f"tensor<{ROWS}x{COLUMNS}xi32>"
        self.is_dynamic = seed % 4 == 3
        self.type = f"tensor<?x{COLUMNS}xi32>" if self.is_dynamic else self.static
        self.globals = [] if self.is_dynamic else [f"@{self.name}_{i}" for i in range(seed % 3)]
        self.lines = []
        self.count = 0

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        name = self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def pick(self, values):
        """Mostly a recent one, which makes chains."""
        return values[-1] if self.random.random() < 0.5 else self.random.choice(values)

    def row_number(self):
        return self.random.choice(["0", "%last", "%row", *self.counters])

    def row_of(self, value, row):
        place = f"[{row}, 0] [1, {COLUMNS}] [1, 1]"
        return self.emit(f"tensor.extract_slice {value}{place} : {self.type} to {ROW}")

    def with_row(self, value, row, part):
        place = f"[{row}, 0] [1, {COLUMNS}] [1, 1]"
        return self.emit(f"tensor.insert_slice {part} into {value}{place} : {ROW} into {self.type}")

    def copy_row(self, value, values):
        part = self.row_of(self.random.choice(values), self.row_number())
        return self.with_row(value, self.row_number(), part)

    def add_to_row(self, value, values):
        row = self.row_number()
        other = self.row_of(self.random.choice(values), self.row_number())
        total = self.emit(f"arith.addi {self.row_of(value, row)}, {other} : {ROW}")
        return self.with_row(value, row, total)

    def set_through_row(self, value, values):
        row = self.row_number()
        element = self.emit(f"tensor.extract {self.random.choice(values)}[%row, %c1] : {self.type}")
        part = self.emit(
            f"tensor.insert {element} into {self.row_of(value, row)}[%c0, %row] : {ROW}"
        )
        back = row if self.random.random() < 0.8 else self.row_number()
        return self.with_row(value if self.random.random() < 0.8 else self.pick(values), back, part)

    def elementwise(self, value, values):
        op = self.random.choice(["addi", "subi", "muli"])
        return self.emit(f"arith.{op} {value}, {self.random.choice(values)} : {self.type}")

    def mirror(self, value, _):
        return self.emit(
            f"linalg.generic {{indexing_maps = [{MIRRORED}, {SAME}], "
            f'iterator_types = ["parallel", "parallel"]}} ins({value} : {self.type}) '
            f"outs({value} : {self.type}) {{ ^body(%in: i32, %out: i32): linalg.yield %in : i32 }} "
            f"-> {self.type}"
        )

    def through_global(self, value, _):
        if not self.globals:
            return value
        if self.random.random() < 0.5:
            self.lines.append(
                f"util.global.store {value}, {self.random.choice(self.globals)} : {self.type}"
            )
        return self.emit(f"util.global.load {self.random.choice(self.globals)} : {self.type}")

    def region(self, values):
        values = self.steps(list(values), self.random.randint(0, 2))
        self.lines.append(f"scf.yield {values[-1]} : {self.type}")

    def branch(self, value, values):
        condition = self.random.choice(["%yes", "%no"])
        result = self.emit(f"scf.if {condition} -> {self.type} {{")
        self.region([*values, value])
        self.lines.append("} else {")
        self.region([*values, value])
        self.lines.append("}")
        return result

    def loop(self, value, values):
        counter, carried = self.fresh(), self.fresh()
        end = self.random.choice(["%rows", "%row"])
        result = self.emit(
            f"scf.for {counter} = %c0 to {end} step %c1 iter_args({carried} = {value}) "
            f"-> {self.type} {{"
        )
        self.counters.append(counter)
        self.region([*values, carried])
        self.counters.pop()
        self.lines.append("}")
        return result

    def steps(self, values, count):
        kinds = [self.copy_row, self.add_to_row, self.set_through_row, self.elementwise] * 2
        kinds += [self.mirror, self.through_global, self.branch, self.loop]
        for _ in range(count):
            values.append(self.random.choice(kinds)(self.pick(values), values))
        return values

    def text(self):
        self.counters = []
        arguments = [f"%a{i}" for i in range(3)]
        loaded = [self.emit(f"util.global.load {name} : {self.type}") for name in self.globals]
        values, latest = [*arguments, *loaded], {}
        for start in self.random.sample(values, len(values)):
            values = self.steps([*values, start], self.random.randint(0, 3))
            latest[start] = self.pick(values) if self.random.random() < 0.3 else values[-1]
        for name, old in zip(self.globals, loaded, strict=True):
            self.lines.append(f"util.global.store {latest[old]}, {name} : {self.type}")
        results = self.random.sample(values, self.random.randint(0, 2))
        types = [self.type] * len(results)
        for position in sorted(self.random.sample(range(3), self.random.randint(1, 3))):
            results.append(latest[arguments[position]])
            types.append(f"{self.type} {{tw.updates = {position}}}")

        initial = [[(7 * i + j) % 11 for j in range(COLUMNS)] for i in range(ROWS)]
        declared = [
            f"util.global private mutable {name} = dense<{value}> : {self.type}"
            for name, value in zip(self.globals, (3, initial), strict=False)
        ]
        signature = ", ".join(f"{name}: {self.type}" for name in arguments)
        head = f"""func.func @{self.name}({signature}) -> ({", ".join(types)}) {{
            %c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            %rows = tensor.dim %a0, %c0 : {self.type}
            %last = arith.subi %rows, %c1 : index
            %first = tensor.extract %a0[%c0, %c0] : {self.type}
            %number = arith.index_castui %first : i32 to index
            %any = arith.remui %number, %rows : index
            %c4 = arith.constant 4 : index
            %row = arith.minui %any, %c4 : index
            %yes = arith.cmpi ult, %row, %rows : index
            %no = arith.cmpi uge, %row, %rows : index"""
        end = f"return {', '.join(results)} : {', '.join([self.type] * len(results))}"
        return "\n".join([*declared, head, *self.lines, end, "}"])


def programs(seeds):
    return "\n".join(Program(seed).text() for seed in seeds)


if __name__ == "__main__":
    print(programs(range(int(sys.argv[1]), int(sys.argv[2]))))
