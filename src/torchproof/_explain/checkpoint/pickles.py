"""Walks a pickle's opcodes, and notes what it names. No object is built.

pickletools supplies the opcode table. Its own walker reads every argument whole, however long.
"""

import pickletools
from typing import IO, NamedTuple

from torchproof._errors import InputError
from torchproof._explain.checkpoint.formats import DamagedError, TruncatedError

MAX_OPCODES = 5_000_000  # a model of 100,000 tensors has about 4 million
_LONGEST_KEPT = 256  # longer arguments are data, not names
_SKIP_BYTES = 2**20

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_TEXTS = {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "SHORT_BINSTRING", "BINSTRING"}
_NUMBERS = {"BININT", "BININT1", "BININT2", "LONG1"}
_PUTS = {"BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"}
_GETS = {"BINGET", "LONG_BINGET", "GET"}
_STORAGE_ID_LENGTH = 6


class Storage(NamedTuple):
    type: str
    device: str
    elements: int


class Pickle:
    """Reads one pickle from `file`, and leaves the file just past it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.names: set[str] = set()  # the classes and functions that loading would import
        self.opcodes: set[str] = set()
        self.storages: dict[str, Storage] = {}
        self.holds_source = False  # the legacy format keeps a module's source code
        self.protocol = 0
        self._file = file
        # Only texts, numbers and short tuples are followed; all else is None.
        self._stack: list[object] = []
        self._marks: list[int] = []
        self._memo: dict[int, str] = {}
        self._memo_size = 0
        self._walk()

    def _walk(self) -> None:
        for _ in range(MAX_OPCODES):
            code = self._read(1)
            if not (opcode := _OPCODES.get(code)):
                raise DamagedError(f"its pickle holds the byte {code!r}, which is no opcode")
            self.opcodes.add(opcode.name)
            if opcode.name == "STOP":
                return
            try:
                self._step(opcode, self._argument(opcode))
            except (IndexError, ValueError):
                raise DamagedError(f"its pickle has a misplaced {opcode.name}") from None
        raise InputError(
            f"its pickle is longer than the limit of {MAX_OPCODES:,} opcodes",
            remedy="It holds Python objects in bulk, not just tensors; explain can't judge it.",
        )

    def _step(self, opcode: pickletools.OpcodeInfo, argument: bytes) -> None:
        name = opcode.name
        if name in _PUTS or name in _GETS:
            self._use_memo(name, argument)
        elif name in _TEXTS:
            self._stack.append(argument.decode(errors="replace"))
        elif name in _NUMBERS:
            self._stack.append(int.from_bytes(argument, "little"))
        elif name == "MARK":
            self._marks.append(len(self._stack))
        elif name == "PROTO":
            self.protocol = argument[0]
        else:
            result = self._result(name, argument, self._pop(opcode))
            self._stack += [result] * len(opcode.stack_after)

    def _result(self, name: str, argument: bytes, operands: list[object]) -> object:
        if name in ("GLOBAL", "INST", "STACK_GLOBAL"):
            parts = argument.decode(errors="replace").split() or map(str, operands)
            self.names.add(dotted := ".".join(parts))
            return dotted
        if name.startswith("TUPLE") and len(operands) <= _STORAGE_ID_LENGTH:
            return tuple(item if isinstance(item, str | int) else None for item in operands)
        if name == "BINPERSID":
            match operands[0]:
                case ("storage", str(type), str(key), str(device), int(elements), *_):
                    self.storages.setdefault(key, Storage(type, device, elements))
                case ("module", *_):
                    self.holds_source = True
        return None

    def _pop(self, opcode: pickletools.OpcodeInfo) -> list[object]:
        wanted = opcode.stack_before
        if pickletools.markobject in wanted:
            start = self._marks.pop() - wanted.index(pickletools.markobject)
        else:
            start = len(self._stack) - len(wanted)
        if start < 0:
            raise IndexError
        operands = self._stack[start:]
        del self._stack[start:]
        return operands

    def _use_memo(self, name: str, argument: bytes) -> None:
        if name == "MEMOIZE":
            slot = self._memo_size
        else:
            slot = int(argument) if name in ("PUT", "GET") else int.from_bytes(argument, "little")
        if name in _GETS:
            self._stack.append(self._memo.get(slot))
            return
        self._memo_size += 1
        if isinstance(top := self._stack[-1], str):
            self._memo[slot] = top

    def _argument(self, opcode: pickletools.OpcodeInfo) -> bytes:
        if opcode.arg is None:
            return b""
        if opcode.arg.n == pickletools.UP_TO_NEWLINE:
            pair = opcode.arg is pickletools.stringnl_noescape_pair
            return self._line() + (self._line() if pair else b"")
        if opcode.arg.n >= 0:
            return self._read(opcode.arg.n)
        length = int.from_bytes(self._read(_LENGTH_BYTES[opcode.arg.n]), "little")
        if length <= _LONGEST_KEPT:
            return self._read(length)
        while length:
            length -= len(self._read(min(length, _SKIP_BYTES)))
        return b""

    def _line(self) -> bytes:
        line = rest = self._file.readline(_LONGEST_KEPT)
        while not rest.endswith(b"\n"):
            rest = self._read(1)
            rest += b"" if rest == b"\n" else self._file.readline(_SKIP_BYTES)
        return line

    def _read(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise TruncatedError("it ends in the middle of its pickle")
        return data
