"""The whole text of a kernel: where each array lives, and the entry point.

CUDA reserves a thread's frame for every thread that a card can hold, so only the smallest arrays go
there. The rest of the state is updated where it lies, and other temporaries go to a scratch buffer.
"""

from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from imedrl_jax._kernels.arrays import Array, Buffer
from imedrl_jax._kernels.graph import Block
from imedrl_jax._kernels.rules import RULES
from imedrl_jax._kernels.scalars import type_of
from imedrl_jax._kernels.scope import Scope
from imedrl_jax._kernels.text import Text, declaration

_FRAME_BYTES = 4096
"""For state and large temporaries. Small temporaries and spilled registers come on top."""


class Source(NamedTuple):
    """Its `kernel` takes the addresses of the arguments and the scratch, and the number of rows."""

    text: str
    scratch_bytes: int  # for each row


def translate(program: Block, batched: Sequence[bool]) -> Source:
    """The program's results replace its first arguments. Those that are `batched` have rows."""
    text, count = Text(), len(program.results)
    buffers = [Buffer(f"a{i}", x.size, x.dtype) for i, x in enumerate(program.arguments)]
    arrays = {x: Array.of(y, x.shape) for x, y in zip(program.arguments, buffers, strict=True)}
    Scope(text, RULES).run(program, arrays, list(arrays.values())[:count])

    framed = {x for x in buffers if x.size <= 1} | _smallest([*buffers[:count], *text.slots])
    outside = sorted((x for x in text.slots if x not in framed), key=lambda x: -x.dtype.itemsize)
    words = max(1, -(-sum(map(_bytes, outside)) // 16)) * 2
    pointers = [
        f"{'const ' * (i >= count)}{type_of(x.dtype)}* __restrict__ {'p' * (x in framed)}{x.name}"
        for i, x in enumerate(buffers)
    ]
    rows = [
        f"{'p' * (x in framed)}{x.name} + row * {x.size * own}"
        for x, own in zip(buffers, batched, strict=True)
    ]
    lines = [
        (files(__package__) / "prelude.h").read_text(),
        *text.tables,
        f"struct Scratch {{ {' '.join(map(declaration, outside))} }};",
        f"INLINE void one_row({', '.join(pointers)}, Scratch* __restrict__ scratch) {{",
        *(f"  auto& {x.name} = scratch->{x.name};" for x in outside),
        *(f"  {declaration(x)}" for x in (*buffers, *text.slots) if x in framed),
        *_copies([x for x in buffers if x in framed], "{0} = {1};"),
        *text.lines,
        *_copies([x for x in buffers[:count] if x in framed], "{1} = {0};"),
        "}",
        f"ENTRY void kernel({', '.join(pointers)}, u64* scratch, i64 rows) {{",
        "  for (i64 row = FIRST_ROW; row < rows; row += ROW_STEP)",
        f"    one_row({', '.join(rows)}, (Scratch*)(scratch + row * {words}));",
        "}\n",
    ]
    return Source("\n".join(lines), 8 * words)


def _smallest(buffers: Sequence[Buffer]) -> set[Buffer]:
    """As many as the frame has room for."""
    total = 0
    return {x for x in sorted(buffers, key=_bytes) if (total := total + _bytes(x)) <= _FRAME_BYTES}


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize


def _copies(buffers: Sequence[Buffer], statement: str) -> list[str]:
    """Between each buffer in the frame and the argument that it stands for."""
    text = Text()
    for x in buffers:
        with text.loops([x.size]) as (i,):
            text.write(statement.format(Array.of(x, [x.size])[[i]], f"p{x.name}[{i}]"))
    return text.lines
