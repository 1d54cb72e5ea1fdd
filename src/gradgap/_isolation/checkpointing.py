"""Keeps a model's activation checkpointing on in eval mode.

Models write ``if self.training and self.use_checkpoint``, often beside dropout that reads the same
flag. So the flag cannot be set. Instead it reads as true only where the source shows that it
decides no more than whether a block is checkpointed, which changes the memory and no number.
"""

import ast
import linecache
import re
import sys
import types
from collections.abc import Iterator, Sequence
from functools import lru_cache

import torch
from torch import nn

from gradgap._isolation.patches import Patches

# What models call checkpointing. A name that is about a checkpoint on disk does not count.
_CHECKPOINTING_NAME = re.compile(
    r"^(?!.*(path|dir|file|save|load|resume|every|interval|freq|step|epoch))"
    r".*(checkpoint|ckpt|(recompute|remat|memory_efficient|(with|use|grad)_cp)$)",
    re.IGNORECASE,
)

_Branch = Sequence[ast.AST]


def keep_checkpointing_on(patches: Patches) -> None:
    """Make every module's ``training`` a property that looks at the code which reads it."""
    patches.replace(nn.Module, "training", property(_get_training, _set_training, _del_training))


def _get_training(module: nn.Module) -> bool:
    attributes = vars(module)
    if "training" not in attributes:  # TorchScript keeps it elsewhere
        raise AttributeError("training")
    training: bool = attributes["training"]
    if training or not torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling():
        return training
    reader = sys._getframe(1)
    return reader.f_lasti in _switch_offsets(reader.f_code, reader.f_code.co_filename)


def _set_training(module: nn.Module, training: bool) -> None:
    vars(module)["training"] = training


def _del_training(module: nn.Module) -> None:
    del vars(module)["training"]


@lru_cache(maxsize=4096)
def _switch_offsets(code: types.CodeType, file: str) -> frozenset[int]:
    """Return the bytecode offsets at which ``.training`` only switches checkpointing on.

    ``file`` is an argument for the cache's sake: equal code in two files compares as equal.
    """
    names = (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_consts)
    if not any(isinstance(name, str) and _CHECKPOINTING_NAME.search(name) for name in names):
        return frozenset()
    ends = _switch_ends("".join(linecache.getlines(file)))
    offsets = set()
    for index, (_, end_line, _, end_column) in enumerate(code.co_positions()):
        if (end_line, end_column) in ends:
            offsets.add(2 * index)  # each instruction takes two bytes
    return frozenset(offsets)


@lru_cache(maxsize=16)
def _switch_ends(source: str) -> set[tuple[int | None, int | None]]:
    """Return the line and column at which each such ``.training`` ends in a file."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return set()
    reads: list[ast.expr] = []
    for node in ast.walk(tree):
        reads += _reads_beside_a_flag(node)
        reads += _reads_that_choose_a_checkpoint(node)
    return {(read.end_lineno, read.end_col_offset) for read in reads}


def _reads_beside_a_flag(node: ast.AST) -> list[ast.expr]:
    """Find ``.training`` in ``training and use_checkpoint``, or in its negation with ``or``."""
    if not isinstance(node, ast.BoolOp):
        return []
    if isinstance(node.op, ast.And):
        operands = [value for value in node.values if _negated(value) is None]
    else:
        operands = [operand for operand in map(_negated, node.values) if operand is not None]
    if not any(map(_names_checkpointing, operands)):
        return []
    return [operand for operand in operands if _is_training(operand)]


def _negated(node: ast.expr) -> ast.expr | None:
    """Return the ``x`` of ``not x``, or ``None`` for any other expression."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return node.operand
    return None


def _reads_that_choose_a_checkpoint(node: ast.AST) -> Iterator[ast.expr]:
    """Find ``.training`` in ``checkpoint(block, x) if self.training else block(x)`` or its like."""
    for test, first, second in _choices(node):
        if _only_checkpoints(first, second) or _only_checkpoints(second, first):
            for part in ast.walk(test):
                if isinstance(part, ast.expr) and _is_training(part):
                    yield part


def _choices(node: ast.AST) -> Iterator[tuple[ast.expr, _Branch, _Branch]]:
    """Yield each ``if`` directly in this node: its test, and what is run in either case."""
    if isinstance(node, ast.IfExp):
        yield node.test, [node.body], [node.orelse]
    body = getattr(node, "body", None)
    if not isinstance(body, list):
        return
    statements = [*body, *getattr(node, "orelse", ())]
    for index, statement in enumerate(statements):
        if not isinstance(statement, ast.If):
            continue
        otherwise = statement.orelse
        if not otherwise and isinstance(statement.body[-1], ast.Return | ast.Continue):
            otherwise = statements[index + 1 :]
        yield statement.test, statement.body, otherwise


def _only_checkpoints(branch: _Branch, other: _Branch) -> bool:
    """Return whether a branch only checkpoints the block that the other runs, on the same input."""
    steps = [step for step in branch if not isinstance(step, ast.FunctionDef | ast.Continue)]
    if len(steps) != 1 or not other:
        return False
    call = steps[0] if isinstance(steps[0], ast.Call) else getattr(steps[0], "value", None)
    if not (isinstance(call, ast.Call) and _names_checkpointing(call.func)):
        return False
    if any(isinstance(part, ast.BinOp) for part in ast.walk(call)):
        return False
    arguments = call.args
    if "sequential" in ast.unparse(call.func):
        arguments = arguments[::2]  # a number of segments stands between the blocks and the input

    allowed = {"partial", "__call__"}
    allowed.update(step.name for step in branch if isinstance(step, ast.FunctionDef))
    for step in other:
        allowed.update(_names_in(step))
    return all(allowed.issuperset(_names_in(argument)) for argument in arguments)


def _is_training(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "training"


def _names_checkpointing(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return False
    return any(_CHECKPOINTING_NAME.search(name) for name in _names_in(node))


def _names_in(node: ast.AST) -> Iterator[str]:
    """Yield the variables, attributes and strings in a piece of code."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Attribute):
            yield part.attr
        elif isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
