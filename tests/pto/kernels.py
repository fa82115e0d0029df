"""Small .pto kernels for tests, written in a shorthand of one instruction a line."""

from pathlib import Path

from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.record.ir.sweep import record_text
from tracefleet_worker.pto.request import Request

EXAMPLES = Path(__file__).parents[2] / "examples" / "pto"

HEAD = """\
!T = !pto.tile_buf<vec, 1x256xf32>
!G = memref<1x256xf32, #pto.address_space<gm>>
func.func @kernel(%src: !G, %dst: !G, %n: index, %flag: i1) {
%c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index  %c2 = arith.constant 2 : index
%one = arith.constant 1.0 : f32
%x = pto.alloc_tile addr = 0 : !T  %y = pto.alloc_tile addr = 1024 : !T
%z = pto.alloc_tile addr = 2048 : !T  %xy = pto.alloc_tile addr = 512 : !T
"""
FIRST_LINE = HEAD.count("\n") + 1
_FLAG = "pto.{verb}_flag[<PIPE_{{0}}>, <PIPE_{{1}}>, <EVENT_ID{{2}}>]"
_FORMS = {
    "load": "pto.tload ins(%src : !G) outs(%{0} : !T)",
    "reload": "pto.tload ins(%dst : !G) outs(%{0} : !T)",
    "store": "pto.tstore ins(%{0} : !T) outs(%dst : !G)",
    "exp": "pto.texp ins(%{0} : !T) outs(%{1} : !T)",
    "poke": "pto.tsetval ins(%c0, %one : index, f32) outs(%{0} : !T)",
    "set": _FLAG.format(verb="set"),
    "wait": _FLAG.format(verb="wait"),
    "pass": _FLAG.format(verb="set") + " " + _FLAG.format(verb="wait"),
    "barrier": "pto.barrier <PIPE_{0}>",
    "get": "pto.get_buf[#pto.pipe_event_type<{0}>, {1}]",
    "rls": "pto.rls_buf[#pto.pipe_event_type<{0}>, {1}]",
    "loop": "scf.for %{0} = %c0 to %n step %c1 {{",
    "if": "scf.if %{0} {{",
    "else": "}} else {{",
    "end": "}}",
}


def kernel(body: str) -> str:
    """Instructions are separated by ';' or lines. What is no shorthand stays as it is."""
    lines = []
    for line in filter(str.strip, body.replace(";", "\n").split("\n")):
        word, *rest = line.split()
        lines.append(_FORMS[word].format(*rest, 0) if word in _FORMS else line.strip())
    return HEAD + "\n".join(lines) + "\nreturn\n}\n"


def trace_of(text: str, arch="a2a3", **args):
    request = Request(Path("k.pto"), arch, args={name: str(value) for name, value in args.items()})
    return record_text(text, request)


def checked(body: str, arch="a2a3", **args):
    return check(trace_of(kernel(body), arch, **args))


def kinds(findings) -> set[str]:
    return {finding.kind for finding in findings}


def lines(finding) -> list[int]:
    """A finding's lines, counted from the body's first instruction as 0."""
    return [location.line - FIRST_LINE for location in finding.locations]
