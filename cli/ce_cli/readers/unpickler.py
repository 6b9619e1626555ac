"""An inert unpickler: it never imports or calls anything that a pickle names.

A pickle is a program for a stack machine. This machine implements only the opcodes that build
numbers, strings, lists, tuples and dictionaries. A global is looked up in the caller's table of
substitutes, so those are the only callables that can reach the stack.
"""

import pickletools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ce_cli.errors import quote_text
from ce_cli.limits import (
    MAX_HEADER_BYTES,
    MAX_NESTING_DEPTH,
    MAX_PICKLE_VALUES,
    MAX_RECORD_BYTES,
    MIB,
)
from ce_cli.readers.memory_map import contains_pattern
from ce_core.arrays import Array

_OPCODES_BY_BYTE = frozendict({ord(opcode.code): opcode for opcode in pickletools.opcodes})
# Opcodes whose argument is a byte string, and the size of its length field.
_BYTES_OPCODES = frozendict(SHORT_BINBYTES=1, BINBYTES=4, BINBYTES8=8, BYTEARRAY8=8)
# Before protocol 3, the data of a NumPy array is a string.
_STRING_OPCODES = frozenset({"UNICODE", "BINUNICODE", "STRING", "BINSTRING"})
# Opcodes that push their argument.
_LITERAL_OPCODES = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "FLOAT", "BINFLOAT"}
    | {"SHORT_BINUNICODE", "SHORT_BINSTRING", *_STRING_OPCODES, *_BYTES_OPCODES}
)
_CONSTANT_OPCODES = frozendict(
    NONE=None, NEWTRUE=True, NEWFALSE=False, EMPTY_TUPLE=(), EMPTY_SET=None
)
# Opcodes that pop a fixed number of operands. Others pop everything above the last mark.
_OPERAND_COUNTS = frozendict(
    TUPLE1=1, TUPLE2=2, TUPLE3=3, APPEND=1, SETITEM=2, STACK_GLOBAL=2, REDUCE=2, NEWOBJ=2
)
_SIZE_ERROR = f"exceeds the limit of {MAX_HEADER_BYTES // MIB} MiB without its arrays' data"
_STRING_SIZE_ERROR = (
    f"exceeds the limit of {MAX_RECORD_BYTES // MIB} MiB of strings, "
    "which include NumPy arrays before protocol 3"
)


class UnsupportedPickleError(Exception):
    """The pickle contains something other than plain data, or exceeds a limit."""


class UnsupportedGlobalError(UnsupportedPickleError):
    """The pickle refers to the global `dotted_name`, which has no substitute."""

    def __init__(self, dotted_name: str) -> None:
        super().__init__(f"refers to {quote_text(dotted_name)}")
        self.dotted_name = dotted_name


@dataclass(eq=False, repr=False)
class PickledBytes:
    """A byte string, as a uint8 view of the pickle."""

    data: Array


@dataclass(eq=False, repr=False)
class PendingObject:
    """A substitute's result that is replaced by `build(state)` once the pickle sets its state."""

    build: Callable[[Any], Any]
    value: Any = None


class _Cursor:
    """The file interface of `pickletools`' argument readers, for the uint8 array `data`."""

    def __init__(self, data: Array) -> None:
        self.view = data.data
        self.offset = 0

    def read(self, size: int) -> bytes:
        if MAX_RECORD_BYTES < size <= len(self.view):
            raise UnsupportedPickleError(_STRING_SIZE_ERROR)
        self.offset += size
        return self.view[self.offset - size : self.offset].tobytes()

    def readline(self) -> bytes:
        line_end = re.search(b"\n", self.view[self.offset :])
        return self.read(line_end.end() if line_end else 0)


def unpickle_inert(
    data: Array, substitutes: Mapping[str, Any], load_persistent: Callable[[Any], Any] | None
) -> Any:
    """Decode a pickle without importing or calling anything that it names.

    Args:
        data: The pickle, as a uint8 array.
        substitutes: The value to use for each permitted global, by a regular expression for its
            dotted name.
        load_persistent: Returns the value to use for a persistent id, if those are permitted.

    Raises:
        UnsupportedPickleError: For any other global, an unsupported opcode or an exceeded limit.
        ValueError, TypeError, LookupError: If the pickle is corrupt.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}
    get_substitute = cache(partial(_get_substitute, substitutes))

    def pop_operands(opcode_name: str) -> list[Any]:
        operand_count = _OPERAND_COUNTS.get(opcode_name)
        start = marks.pop() if operand_count is None else len(stack) - operand_count
        operands = stack[start:]
        del stack[start:]
        return operands

    for opcode_name, argument in _iter_opcodes(data):
        match opcode_name:
            case _ if opcode_name in _LITERAL_OPCODES:
                stack.append(argument)
            case _ if opcode_name in _CONSTANT_OPCODES:
                stack.append(_CONSTANT_OPCODES[opcode_name])
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                value = memo[argument]
                stack.append(value.value if type(value) is PendingObject else value)
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "LIST":
                stack.append(pop_operands(opcode_name))
            case "DICT":
                stack.append(_to_dictionary(pop_operands(opcode_name)))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop_operands(opcode_name)))
            case "APPEND" | "APPENDS":
                items = pop_operands(opcode_name)
                list.extend(stack[-1], items)  # the unbound method rejects any other type
            case "SETITEM" | "SETITEMS":
                entries = _to_dictionary(pop_operands(opcode_name))
                dict.update(stack[-1], entries)
            case "ADDITEMS":  # a set has no order, so it cannot be a column
                pop_operands(opcode_name)
            case "GLOBAL":
                stack.append(get_substitute(argument.replace(" ", ".", 1)))
            case "STACK_GLOBAL":
                stack.append(get_substitute(".".join(pop_operands(opcode_name))))
            case "REDUCE" | "NEWOBJ":
                substitute, arguments = pop_operands(opcode_name)
                stack.append(substitute(*arguments))
            case "BUILD":  # other objects' attributes, such as a state dict's metadata, are unused
                state = stack.pop()
                if type(pending := stack[-1]) is PendingObject:
                    stack[-1] = pending.value = pending.build(state)
            case "BINPERSID" if load_persistent:
                stack.append(load_persistent(stack.pop()))
            case _:
                raise UnsupportedPickleError(f"uses the opcode {opcode_name}")
    (value,) = stack
    _validate_expanded_size(value)
    return value


def _iter_opcodes(data: Array) -> Iterator[tuple[str, Any]]:
    """Yield the name and the argument of each opcode before STOP, which must end `data`.

    Unlike `pickletools.genops`, this does not copy byte strings, so arrays stay memory-mapped.
    """
    if len(data) > MAX_HEADER_BYTES and not contains_pattern(data[:MAX_HEADER_BYTES], b"numpy"):
        raise UnsupportedPickleError(_SIZE_ERROR)
    cursor: Any = _Cursor(data)
    payload_bytes = string_bytes = 0
    while True:
        if cursor.offset - payload_bytes > MAX_HEADER_BYTES:
            raise UnsupportedPickleError(_SIZE_ERROR)
        if cursor.offset >= len(data):
            raise ValueError("the pickle has no STOP opcode")
        if (opcode := _OPCODES_BY_BYTE.get(cursor.view[cursor.offset])) is None:
            raise ValueError(f"there is no opcode at byte {cursor.offset}")
        start = cursor.offset = cursor.offset + 1
        if opcode.name == "STOP":
            break
        if opcode.name in _BYTES_OPCODES:
            length = int.from_bytes(cursor.read(_BYTES_OPCODES[opcode.name]), "little")
            argument: Any = PickledBytes(data[cursor.offset : cursor.offset + length])
            cursor.offset += length
            payload_bytes += length
        else:
            argument = opcode.arg and opcode.arg.reader(cursor)
        if opcode.name in _STRING_OPCODES:
            payload_bytes += cursor.offset - start
            string_bytes += cursor.offset - start
            if string_bytes > MAX_RECORD_BYTES:
                raise UnsupportedPickleError(_STRING_SIZE_ERROR)
        yield opcode.name, argument
    if contains_pattern(data[cursor.offset :], rb"[^\0]"):
        raise UnsupportedPickleError("is followed by more data, as after several calls of dump")


def _to_dictionary(operands: list[Any]) -> dict[str | int, Any]:
    """Convert `operands`, in which keys and values alternate, to a dictionary."""
    keys, values = operands[::2], operands[1::2]
    if not all(isinstance(key, str | int) for key in keys):
        raise UnsupportedPickleError("has a key that is not a string or an integer")
    return dict(zip(keys, values))


def _get_substitute(substitutes: Mapping[str, Any], dotted_name: str) -> Any:
    """Return the first entry of `substitutes` whose pattern matches `dotted_name`."""
    for pattern, substitute in substitutes.items():
        if re.fullmatch(pattern, dotted_name):
            return substitute
    raise UnsupportedGlobalError(dotted_name)


def _validate_expanded_size(value: Any) -> None:
    """Check the depth and the size of `value`, counting a shared object once per reference.

    With references, a small pickle can be cyclic, or expand beyond the available memory.
    """
    level_values = [value]
    value_count = 0
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [item for item in level_values if type(item) in (dict, list, tuple)]
        if not containers:
            return
        value_count += sum(map(len, containers))
        if value_count > MAX_PICKLE_VALUES:
            raise UnsupportedPickleError(f"exceeds the limit of {MAX_PICKLE_VALUES:,} values")
        level_values = [
            item
            for container in containers
            for item in (container.values() if type(container) is dict else container)
        ]
    raise UnsupportedPickleError(f"is nested deeper than the limit of {MAX_NESTING_DEPTH}")
