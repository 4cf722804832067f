"""Imports a `.pt2` archive, by the same decompositions and rules as `torch.compile`."""

from tilewright._errors import Error
from tilewright._importers.program import Program, Refusal, Request
from tilewright._torch import archive, exported


def convert(request: Request) -> Program:
    try:
        program = archive.load(request.content, request.name)
        return exported.standalone_program(program, request.name, request.scope)
    except Error as error:
        raise Refusal(str(error).removeprefix(f"{request.name}: error: ")) from None
