"""Random LLVM-dialect kernels. Each is free of undefined behaviour and of races."""

from kernel_text import (
    FLOATS,
    INTEGERS,
    ORDERS,
    SLOTS,
    TYPES,
    VECTORS,
    KernelText,
    element,
    lanes,
    shaped,
    width,
)

THREADS, WORKGROUPS, INPUT_BYTES = 128, 2, 4096


class Kernel(KernelText):
    def __init__(self, seed):
        super().__init__(seed)
        group = self.keep("rocdl.workgroup.id.x : i32", "i32")
        first = self.binary("mul", group, self.constant(THREADS, "i32"), "i32")
        own = self.binary("add", first, self.thread, "i32")
        self.out = self.emit(
            f"llvm.getelementptr %out[{own}] : (!G, i32) -> !G, !llvm.array<{SLOTS} x i64>"
        )
        self.private = None
        if self.random.random() < 0.2:
            self.private = self.emit(f"llvm.alloca {self.constant(8, 'i32')} x i32 : (i32) -> !P")
            self.lines.append(
                f"llvm.store {self.constant(5, 'vector<8xi32>')}, {self.private} "
                f"{{alignment = 4}} : vector<8xi32>, !P"
            )
        # Values that are all read at the end keep the pressure high throughout.
        held = [
            self.load(self.pick(TYPES[:-1]))
            for _ in range(self.pick([2, 2, 2, 4, 4, 8, 8, 24, 60]))
        ]
        self.block(self.random.randint(6, 16))
        for value, type in held + self.pool[-8:]:
            self.accumulate(value, type)
        self.text = (
            f"llvm.func @k{seed}(%in: !G {{llvm.noalias}}, %out: !G, %n: i32, %m: i64) "
            "attributes {rocdl.kernel"
            + self.pick(["", f", rocdl.reqd_work_group_size = array<i32: {THREADS}, 1, 1>"])
            + "} {\n"
            + "\n".join(self.lines)
            + "\nllvm.return\n}\n"
        )

    def integer(self, type):
        a, b = self.value(type), self.pick([self.value, self.value, self.any_constant])(type)
        op = self.pick(
            [
                "add",
                "add",
                "sub",
                "mul",
                "and",
                "or",
                "xor",
                "shl",
                "lshr",
                "ashr",
                "div",
                "div",
                "order",
                "count",
                "narrow",
                "checked",
            ]
        )
        if op in ("shl", "lshr", "ashr"):
            b = self.binary("urem", b, self.constant(width(type), type), type)
        elif op == "div":
            op = self.pick(["sdiv", "udiv", "srem", "urem"])
            # Neither 0 nor -1.
            b = self.binary("or", b, self.constant(self.pick([2, 4]), type), type)
            b = self.binary("and", b, self.constant(-2, type), type)
            if self.random.random() < 0.4:
                b = self.constant(
                    self.pick([2, 3, 4, 5, 7, -3, -4] + [813, 1024] * (width(type) > 8)), type
                )
        elif op == "checked" and lanes(type) == 1:
            name, pair = (
                self.pick("su") + self.pick(["add", "sub", "mul"]),
                f"!llvm.struct<({type}, i1)>",
            )
            both = self.emit(
                f'"llvm.intr.{name}.with.overflow"({a}, {b}) : ({type}, {type}) -> {pair}'
            )
            self.accumulate(self.keep(f"llvm.extractvalue {both}[1] : {pair}", "i1"), "i1")
            return self.keep(f"llvm.extractvalue {both}[0] : {pair}", type)
        elif op == "checked":
            return self.keep(self.intrinsic(self.pick(["scmp", "ucmp"]), type, a, b), type)
        elif op == "narrow":
            op, b = (
                "and",
                self.constant((1 << self.random.randint(1, min(width(type), 33))) - 1, type),
            )
        elif op == "order":
            name = self.pick(
                ["smin", "smax", "umin", "umax", "sadd.sat", "usub.sat", "uadd.sat", "ssub.sat"]
            )
            return self.keep(self.intrinsic(name, type, a, b), type)
        elif op == "count":
            name, flag = self.pick(
                [
                    ("ctlz", "is_zero_poison"),
                    ("cttz", "is_zero_poison"),
                    ("abs", "is_int_min_poison"),
                    ("ctpop", ""),
                    ("bitreverse", ""),
                ]
            )
            return self.keep(
                self.intrinsic(name, type, a, attributes=flag and f"<{{{flag} = false}}>"), type
            )
        return self.keep(f"llvm.{op} {a}, {b} : {type}", type)

    def real(self, type):
        a, b = self.value(type), self.pick([self.value, self.any_constant])(type)
        if self.random.random() < 0.3:
            a, b = b, a
        op = self.pick(
            [
                "fadd",
                "fsub",
                "fmul",
                "fdiv",
                "fneg",
                "fma",
                "fabs",
                "floor",
                "roundeven",
                "sqrt",
                "minimum",
                "maximum",
            ]
        )
        if op == "fneg":
            return self.keep(f"llvm.fneg {a} : {type}", type)
        if op in ("fadd", "fsub", "fmul", "fdiv"):
            return self.keep(f"llvm.{op} {a}, {b} : {type}", type)
        operands = [a, b, self.value(type)][: {"fma": 3, "minimum": 2, "maximum": 2}.get(op, 1)]
        return self.keep(self.intrinsic(op, type, *operands), type)

    def cast(self):
        source, target = self.pick(INTEGERS + FLOATS + ["i1"]), self.pick(INTEGERS + FLOATS)
        if source == target:
            return
        value, grows = self.value(source), width(target) > width(source)
        if source[0] == "f" and target[0] == "i":
            if width(target) < 32:
                return
            bound = {"f16": 6e4}.get(source, 1e9 if target == "i32" else 1e11)
            value = self.without_nan(value, source)
            for name, limit in (("minimum", bound), ("maximum", -bound)):
                value = self.emit(self.intrinsic(name, source, value, self.constant(limit, source)))
        op = {
            "ii": self.pick(["sext", "zext"]) if grows else "trunc",
            "if": self.pick(["sitofp", "uitofp"]),
            "fi": "fptosi",
            "ff": "fpext" if grows else "fptrunc",
        }[source[0] + target[0]]
        self.keep(f"llvm.{op} {value} : {source} to {target}", target)

    def rearrange(self):
        type = self.pick(VECTORS)
        a, scalar = self.value(type), element(type)
        index = self.pick(
            [self.masked(1, "i32"), self.constant(self.random.randrange(lanes(type)), "i32")]
        )
        kind = self.random.randrange(3)
        if kind == 0:
            mask = [self.random.randrange(2 * lanes(type)) for _ in range(lanes(type))]
            self.keep(f"llvm.shufflevector {a}, {self.value(type)} {mask} : {type}", type)
        elif kind == 1:
            self.keep(f"llvm.extractelement {a}[{index} : i32] : {type}", scalar)
        else:
            self.keep(f"llvm.insertelement {self.value(scalar)}, {a}[{index} : i32] : {type}", type)

    def exchange(self):
        """Through LDS, between the waves. Only where every work-item arrives."""
        type = self.pick(["i32", "i64", "vector<4xf32>", "i16"])
        base = self.emit("llvm.mlir.addressof @shared : !L")
        other = self.binary(
            "xor", self.thread, self.constant(self.random.randrange(THREADS), "i32"), "i32"
        )
        mine, theirs = (
            self.emit(f"llvm.getelementptr {base}[{i}] : (!L, i32) -> !L, {type}")
            for i in (self.thread, other)
        )
        self.lines += [f"llvm.store {self.value(type)}, {mine} : {type}, !L", "rocdl.barrier"]
        self.keep(f"llvm.load {theirs} : !L -> {type}", type)
        self.lines.append("rocdl.barrier")

    def wide(self):
        type = self.pick(["i65", "i96", "i128", "i128"])

        def operand():
            halves = [
                self.emit(f"llvm.{self.pick('sz')}ext {self.value('i64')} : i64 to {type}")
                for _ in range(2)
            ]
            return self.binary(self.pick(["mul", "add", "sub", "xor"]), *halves, type)

        def amount():
            variable = self.emit(
                f"llvm.zext {self.masked(64 if type == 'i65' else 95, 'i32')} : i32 to {type}"
            )
            return self.pick([variable, self.constant(self.random.randrange(width(type)), type)])

        a, b = operand(), self.binary(self.pick(["shl", "lshr", "ashr"]), operand(), amount(), type)
        self.accumulate(self.keep(f'llvm.icmp "{self.pick(ORDERS)}" {a}, {b} : {type}', "i1"), "i1")
        top = self.binary("lshr", self.binary("mul", a, b, type), amount(), type)
        self.keep(f"llvm.trunc {top} : {type} to i64", "i64")

    def buffer(self):
        """A load through a resource that may differ between lanes, and may be out of range."""
        type = self.pick(["i32", "i64", "vector<3xi32>", "i16"])
        start = self.pick([self.constant(0, "i32"), self.masked(0x30, "i32")])
        base = self.emit(f"llvm.getelementptr %in[{start}] : (!G, i32) -> !G, i8")
        fields = self.constant(0, "i16"), self.constant(1536, "i64"), self.constant(0x27000, "i32")
        resource = self.emit(f"rocdl.make.buffer.rsrc {base}, {', '.join(fields)} : !G to !R")
        offset = self.binary(
            "add", self.masked(0x7F0, "i32"), self.constant(self.pick([0, 16, 4112]), "i32"), "i32"
        )
        for counter, index in self.counters[-1:]:
            counter = counter if index == "i32" else self.emit(f"llvm.trunc {counter} : i64 to i32")
            step = self.binary("mul", counter, self.constant(self.pick([16, 256]), "i32"), "i32")
            start = self.binary("add", self.masked(0x1F0, "i32"), self.constant(256, "i32"), "i32")
            offset = self.binary("add", start, step, "i32")
        zero = self.constant(0, "i32")
        self.keep(f"rocdl.raw.ptr.buffer.load {resource}, {offset}, {zero}, {zero} : {type}", type)

    def remainder(self):
        """`c * (x mod d) + y`, as affine simplification writes it."""
        type = self.pick(["i32", "i64"])

        def times(value, factor):
            return self.binary("mul", value, self.constant(factor, type), type)

        x = self.pick([self.value(type), self.masked(1023, type)])
        if self.random.random() < 0.5:
            x = self.binary("add", x, times(self.masked(7, type), 32), type)
        d, c = self.pick([2, 16, 64, 3, 160]), self.pick([1, 2, 8, 5])
        op = self.pick(["sdiv", "udiv"])
        quotient = self.binary(op, x, self.constant(d, type), type)
        terms = [times(x, c), times(quotient, -c * d), self.value(type)]
        self.random.shuffle(terms)
        total = self.binary("add", terms[0], terms[1], type)
        self.accumulate(self.keep(f"llvm.add {total}, {terms[2]} : {type}", type), type)

    def extreme(self):
        type, name = self.pick(["f32", "f32", "f64"]), self.pick(["minimum", "maximum"])
        values = [self.value(type) for _ in range(self.random.randint(3, 7))]
        while len(values) > 1:
            self.random.shuffle(values)
            values.append(self.keep(self.intrinsic(name, type, values.pop(), values.pop()), type))
        self.accumulate(values[0], type)

    def masked_accesses(self):
        """Under two conditions in all, of the input and of the work-item's own output."""
        type = self.pick(["vector<4xi8>", "vector<3xi32>", "vector<2xi64>"])
        masks, conditions = shaped(type, "i1"), [self.value("i1"), self.value("i1")]
        for _ in range(self.random.randint(1, 4)):
            mask = self.emit(f"llvm.mlir.poison : {masks}")
            for lane in range(lanes(type)):
                at = self.constant(lane, "i32")
                mask = self.emit(
                    f"llvm.insertelement {self.pick(conditions)}, {mask}[{at} : i32] : {masks}"
                )
            base = self.pick(["%in", self.out])
            at = self.emit(
                f"llvm.getelementptr {base}[{self.random.randrange(3)}] : (!G) -> !G, i64"
            )
            other = self.pick([self.value, self.any_constant])(type)
            operands = f"{mask}, {other} {{alignment = 1 : i32}} : (!G, {masks}, {type})"
            if base == "%in" or self.random.random() < 0.5:
                self.keep(f"llvm.intr.masked.load {at}, {operands} -> {type}", type)
            else:
                self.lines.append(
                    f"llvm.intr.masked.store {other}, {at}, {mask} {{alignment = 1 : i32}} "
                    f": {type}, {masks} into !G"
                )

    def hint(self):
        kinds = self.pick([0, 1, 2, 4, 8, 0x10, 0x20, 0x40, 0x80, 0x100, 0x200, 0x2A])
        if self.random.random() < 0.3:
            self.lines.append(self.pick([f"rocdl.sched.barrier {kinds}", "rocdl.s.setprio 1"]))
            return
        for _ in range(self.random.randint(1, 6)):
            kinds, count = self.pick([2, 4, 8, 0x20, 0x40, 0x80]), self.random.randint(1, 3)
            self.lines.append(f"rocdl.sched.group.barrier {kinds}, {count}, {self.pick('001')}")

    def scratch(self):
        if self.private:
            to, source = (
                self.emit(
                    f"llvm.getelementptr {self.private}[{self.masked(7, 'i32')}] "
                    ": (!P, i32) -> !P, i32"
                )
                for _ in range(2)
            )
            self.lines.append(f"llvm.store {self.value('i32')}, {to} : i32, !P")
            self.keep(f"llvm.load {source} : !P -> i32", "i32")

    def across_lanes(self):
        value, kind = self.value("i32"), self.random.randrange(5)
        if kind == 0:
            self.keep(f"rocdl.ballot {self.value('i1')} : i64", "i64")
        elif kind == 1:
            self.keep(f"rocdl.readfirstlane {value} : i32", "i32")
        elif kind == 2:
            lane = self.binary("and", "%n", self.constant(63, "i32"), "i32")
            self.keep(f"rocdl.readlane {value}, {lane} : (i32, i32) -> i32", "i32")
        elif kind == 3:
            self.keep(
                f"rocdl.ds_bpermute {self.masked(252, 'i32')}, {value} : (i32, i32) -> i32", "i32"
            )
        else:
            control = self.pick([0x1B, 0x111, 0x128, 0x141, 0x142])
            self.keep(
                f"rocdl.update.dpp {self.value('i32')}, {value} with {control}, "
                f"{self.pick([15, 10])}, 15, {self.pick(['true', 'false'])} : i32",
                "i32",
            )

    def matrix(self):
        """A uniform loop over sums, perhaps too many for the VGPRs. One start is read again."""
        shape, type = self.pick([("16x16x16", "vector<4xf32>"), ("32x32x8", "vector<16xf32>")])
        half, count = "vector<4xf16>", self.pick([1, 1, 2, 3, 5, 17])
        starts = [self.constant(self.pick([0, 0, 2]), type) for _ in range(count)]
        names, results = ([self.name() for _ in starts] for _ in range(2))
        zero, one, counter = self.constant(0, "i32"), self.constant(1, "i32"), self.name()
        trips = self.binary("and", "%n", self.constant(3, "i32"), "i32")
        bindings = ", ".join(f"{name} = {start}" for name, start in zip(names, starts, strict=True))
        listed, outer = ", ".join([type] * count), list(self.pool)
        self.lines.append(
            f"{', '.join(results)} = scf.for {counter} = {zero} to {trips} step {one} "
            f"iter_args({bindings}) -> ({listed}) : i32 {{"
        )
        self.counters = [(counter, "i32")]
        inputs = [self.load(half)[0] for _ in range(4)]
        sums = [
            self.emit(
                f"rocdl.mfma.f32.{shape}f16 {self.pick(inputs)}, {self.pick(inputs)}, {name}, "
                f"{zero}, {zero}, {zero} : ({half}, {half}, {type}, i32, i32, i32) -> {type}"
            )
            for name in names
        ]
        if self.random.random() < 0.3:
            self.random.shuffle(sums)
        self.lines.append(f"scf.yield {', '.join(sums)} : {listed}\n}}")
        self.pool, self.counters = outer, []
        total = starts[0]
        for result in results:
            total = self.binary("fsub", result, total, type)
        self.accumulate(total, type)
        self.keep(
            f"llvm.shufflevector {total}, {results[0]} [0, 1, 3, 5] : {type}", "vector<4xf32>"
        )

    def region(self, arguments, types, finish):
        outer = list(self.pool)
        self.pool += arguments
        self.depth += 1
        self.block(self.random.randint(0, 5))
        finish([self.value(type) for type in types])
        self.depth -= 1
        self.pool = outer

    def control(self):
        types = [self.pick(TYPES) for _ in range(self.random.randint(1, 4))]
        types += [types[0]] * self.random.randrange(2)
        results, names = [self.name() for _ in types], [self.name() for _ in types]
        listed, carried = ", ".join(types), list(zip(names, types, strict=True))
        bindings = ", ".join(f"{name} = {self.value(type)}" for name, type in carried)
        kind, counter, index = (
            self.pick(["if", "if", "for", "for", "while"]),
            self.name(),
            self.pick(["i32", "i64"]),
        )

        def give(values):
            self.lines.append(f"scf.yield {', '.join(values)} : {listed}")

        if kind == "if":
            self.lines.append(f"{', '.join(results)} = scf.if {self.value('i1')} -> ({listed}) {{")
            self.region([], types, give)
            self.lines.append("} else {")
            self.region([], types, give)
        elif kind == "for":
            lower = self.pick([self.constant(self.pick([0, 0, -1]), index), self.masked(1, index)])
            upper = self.pick(
                [self.constant(self.pick([0, 1, 2, 3, 4, 4, 8]), index), self.masked(3, index)]
            )
            is_far, outer = self.random.random() < 0.3, self.counters
            if is_far:
                far = self.binary("ashr", self.value(index), self.constant(1, index), index)
                lower, upper = (self.binary("add", bound, far, index) for bound in (lower, upper))
            step = self.constant(self.pick([1, 1, 2]), index)
            self.lines.append(
                f"{', '.join(results)} = scf.for {counter} = {lower} to {upper} step {step} "
                f"iter_args({bindings}) -> ({listed}) : {index} {{"
            )
            self.counters = outer if is_far else [*outer, (counter, index)]
            self.region([(counter, index), *carried], types, give)
            self.counters = outer
        else:
            left, signature = self.masked(3, index), f"({index}, {listed})"
            self.lines.append(
                f"{self.name()}, {', '.join(results)} = scf.while ({counter} = {left}, {bindings}) "
                f": {signature} -> {signature} {{"
            )

            def test(values):
                more = self.emit(f'llvm.icmp "sgt" {counter}, {self.constant(0, index)} : {index}')
                self.lines.append(
                    f"scf.condition({more}) {counter}, {', '.join(values)} : {index}, {listed}"
                )

            def step(values):
                fewer = self.binary("sub", counter, self.constant(1, index), index)
                self.lines.append(f"scf.yield {fewer}, {', '.join(values)} : {index}, {listed}")

            self.region(carried, types, test)
            self.lines.append(
                f"}} do {{\n^bb0({counter}: {index}, {', '.join(f'{n}: {t}' for n, t in carried)}):"
            )
            self.region([(counter, index), *carried], types, step)
        self.lines.append("}")
        self.pool += zip(results, types, strict=True)

    def block(self, statements):
        for _ in range(statements):
            type, roll = self.pick(TYPES), self.random.random()
            if roll < 0.2 and self.depth < 3:
                self.control()
            elif roll < 0.28 and self.depth == 0:
                self.pick([self.exchange, self.matrix, self.across_lanes, self.across_lanes])()
            elif roll < 0.47:
                self.pick(
                    [self.cast] * 3
                    + [self.rearrange, self.compare, self.buffer, self.scratch, self.wide]
                    + [self.remainder, self.extreme, self.masked_accesses, self.hint]
                )()
            elif roll < 0.55:
                self.accumulate(*self.pick(self.pool[-4:]))
            elif roll < 0.62:
                self.keep(
                    f"llvm.select {self.value('i1')}, {self.value(type)}, {self.value(type)} "
                    f": i1, {type}",
                    type,
                )
            elif type == "i1":
                self.keep(
                    f"llvm.{self.pick(['and', 'or', 'xor'])} "
                    f"{self.value(type)}, {self.value(type)} : i1",
                    type,
                )
            else:
                result = (self.integer if element(type)[0] == "i" else self.real)(type)
                if self.random.random() < 0.3:
                    self.accumulate(result, type)


def module(seeds):
    text = (
        "llvm.mlir.global internal @shared() {addr_space = 3 : i32, alignment = 16} "
        ": !llvm.array<2048 x i8>\n" + "".join(Kernel(seed).text for seed in seeds)
    )
    for short, space in [("!G", 1), ("!L", 3), ("!P", 5), ("!R", 8)]:
        text = text.replace(short, f"!llvm.ptr<{space}>")
    return text
