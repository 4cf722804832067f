"""Runs IREE's end-to-end tests of StableHLO and linalg_ext ops, from a checkout of IREE.

    python tests/python/importers/iree_suites.py IREE/tests/e2e/{stablehlo,linalg_ext}_ops/*.mlir

The importer cannot parse the custom syntax of IREE's ops, so around StableHLO they are rewritten
in the generic one.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

TILEWRIGHT = Path(__file__).parents[3] / "build/bin/tilewright"
TYPE = r"tensor ?<(?:[^<>]|<[^<>]*>)*>"
DENSE = rf"dense<[^>]*>\s*:\s*({TYPE})"


def generic_check(found):
    name, operands, constant, tolerances, type_ = found.group(
        "name", "operands", "constant", "tolerances", "type"
    )
    attributes = [f"{x} = {y}" for x, y in re.findall(r"([ar]tol)\s+([\w.+-]+)", tolerances)]
    attributes += [f"value = {constant}"] if constant else []
    types = ", ".join([type_] * operands.count("%"))
    return f'"{name}"({operands}) {{{", ".join(attributes)}}} : ({types}) -> ()'


def in_generic_syntax(text):
    text = re.sub(r"//.*", "", text)
    text = re.sub(
        rf"(util.unfoldable_constant|flow.tensor.dynamic_constant)\s+({DENSE})(?:\s*->\s*({TYPE}))?",
        lambda x: f'"{x[1]}"() {{value = {x[2]}}} : () -> {x[4] or x[3]}',
        text,
    )
    text = re.sub(
        rf"(util.optimization_barrier) (%[\w#]+) : ({TYPE})", r'"\1"(\2) : (\3) -> \3', text
    )
    return re.sub(
        rf"(?P<name>check\.\w+)\s*\(\s*(?P<operands>%[\w#]+(?:\s*,\s*%[\w#]+)?)(?:\s*,\s*(?P<constant>{DENSE}))?"
        rf"(?P<tolerances>[^)]*)\)\s*:\s*(?P<type>{TYPE})",
        generic_check,
        text,
    )


def main(paths):
    failed = 0
    for path in paths:
        text = Path(path).read_text()
        done = subprocess.run(
            [TILEWRIGHT, "test", "-"],
            input=in_generic_syntax(text) if "stablehlo." in text else text,
            env={"TILEWRIGHT_PYTHON": sys.executable} | os.environ,
            capture_output=True,
            text=True,
            check=False,
        )
        failed += done.returncode != 0
        print(f"{path}: {(done.stderr or done.stdout).strip().splitlines()[-1]}", flush=True)
    print(f"{len(paths) - failed} files passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
