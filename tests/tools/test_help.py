"""Each command's examples, and what a mistyped word is answered with."""

import re

import pytest


@pytest.mark.parametrize("name", ["tilewright", "tilewright_runtime"])
def test_every_command_has_examples_and_suggests(request, name):
    tool = request.getfixturevalue(name)
    listed = tool("--help").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listed, re.M)
    assert "run" in commands
    for command in commands:
        assert f"Examples:\n  {tool.path.name} {command} " in tool(command, "--help").stdout
        assert "did you mean --threads?" in tool.error(command, "--thraeds=2", code=2)
        assert f"did you mean '{command}'?" in tool.error(command + "x", code=2)
    assert "did you mean --version?" in tool.error("--verison", code=2)


def test_the_pass_runner_has_examples_and_suggests(tilewright_opt):
    assert "Examples:\n  tilewright-opt " in tilewright_opt("--help").stdout
    assert "'--tw-import'?" in tilewright_opt("--tw-imprt", code=1, input="").stderr
