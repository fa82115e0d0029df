"""Declarations from the vendor's headers, added when g++ reports a name as undeclared.

Many kernels define some of these for themselves, so the record-only header cannot always have them.
"""

import re

from tracefleet_worker.pto.machine import Arch, Space, capacity

_CEILING = "template <class A, class B> constexpr A {}(A a, B b) {{ return b ? {} : 0; }}"
_NUMBERS = {
    "BLOCK_SIZE": 32,
    "BLOCK_MAX_PER_REPEAT": 8,
    "CCE_VL": 256,
    "MASK_LEN": 64,
    "SHIFT_BLOCK_BYTE": 5,
    "SHIFT_BLOCK_LEN": 4,
    "SHIFT_FRACTAL_BYTE": 9,
    "SYNCALL_SOFT_WORKSPACE_INT32": 16,
    "kCvMaxCores": 25,
}
_LIBRARY = {
    **{name: f"constexpr int {name} = {value};" for name, value in _NUMBERS.items()},
    "CeilDivision": _CEILING.format("CeilDivision", "(a + b - 1) / b"),
    "CeilAlignment": _CEILING.format("CeilAlignment", "(a + b - 1) / b * b"),
    "PTO_PREFETCH": "template <auto..., class... A> void PTO_PREFETCH(A&&...) {}",
    "SetContinuousMask": "PTOREC_IGNORED(SetContinuousMask)",
    "TMovToVecNd2Nz": "template <class T, class To, class From, class... A> "
    "void TMovToVecNd2Nz(T* to, T* from, A...) { To a; From b; a.data_ = to, b.data_ = from; "
    'a.identity_ = b.identity_ = 0; ptorec::op("TMOV", false, 0, a, b); }',
    "SetFullVecMaskByDType": "template <class T> void SetFullVecMaskByDType() {}",
}
_MEMORIES: dict[str, Space] = {
    "UBUF": "vec",
    "CBUF": "mat",
    "L0A": "left",
    "L0B": "right",
    "L0C": "acc",
    "BIAS": "bias",
    "FBUF": "scaling",
}
_MALLOC = (
    "template <class... A> int aclrtMalloc(void** to, A...) "
    '{ *to = ptorec::fresh("aclrtMalloc"); return 0; }'
)


def declaration(name: str, arch: Arch) -> str | None:
    if name in _LIBRARY:
        return f"namespace pto {{ {_LIBRARY[name]} }}"
    if (size := re.fullmatch(r"PTO_(\w+)_SIZE_BYTES", name)) and size[1] in _MEMORIES:
        return f"constexpr unsigned {name} = {capacity(arch, _MEMORIES[size[1]])};"
    # The device has no such id, which the verdict explains better than g++ does.
    if ident := re.fullmatch(r"EVENT_ID([1-9]\d{0,3})", name):
        return f"constexpr event_t {name} = event_t({ident[1]});"
    if name == "aclrtMalloc":
        return _MALLOC
    # The host's runtime, which a launcher in the kernel's file calls.
    if re.fullmatch(r"(rt|acl|aclrt)[A-Z]\w+", name):
        return f"PTOREC_IGNORED({name})"
    return f"constexpr int {name} = 0;" if name.startswith("ACL_") else None
