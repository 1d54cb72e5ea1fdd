"""Keeps a model's activation checkpointing on in eval mode.

Models write ``if self.training and self.use_checkpoint``, often beside dropout that reads the same
flag. So the flag cannot be set. It reads as true only where the source shows that it decides no
more than whether a block is checkpointed, which changes the memory and no number.
"""

import ast
import linecache
import re
import sys
import types
from collections.abc import Iterator
from functools import lru_cache

import torch
from torch import nn

# What models call it. A name that is about a checkpoint on disk does not count.
_CHECKPOINTING = re.compile(
    r"^(?!.*(path|dir|file|save|load|resume|every|interval|freq|step|epoch))"
    r".*(checkpoint|ckpt|(recompute|remat|memory_efficient|(with|use|grad)_cp)$)",
    re.IGNORECASE,
)


class Checkpointing:
    """``restore`` may be called any number of times."""

    def __init__(self) -> None:
        self._nested = "training" in vars(nn.Module)

    def keep(self) -> None:
        nn.Module.training = property(_training, _set_training, _delete_training)  # type: ignore[assignment]

    def restore(self) -> None:
        if not self._nested and "training" in vars(nn.Module):
            del nn.Module.training


def _training(module: nn.Module) -> bool:
    attributes = vars(module)
    if "training" not in attributes:  # TorchScript keeps it elsewhere
        raise AttributeError("training")
    training: bool = attributes["training"]
    if training or not torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling():
        return training
    reader = sys._getframe(1)
    return reader.f_lasti in _switches(reader.f_code, reader.f_code.co_filename)


def _set_training(module: nn.Module, training: bool) -> None:
    vars(module)["training"] = training


def _delete_training(module: nn.Module) -> None:
    del vars(module)["training"]


@lru_cache(maxsize=4096)
def _switches(code: types.CodeType, file: str) -> frozenset[int]:
    """The offsets in this code at which ``.training`` only switches checkpointing on."""
    names = *code.co_names, *code.co_varnames, *code.co_freevars, *code.co_consts
    if not any(isinstance(name, str) and _CHECKPOINTING.search(name) for name in names):
        return frozenset()
    ends = _switch_ends("".join(linecache.getlines(file)))
    places = enumerate(code.co_positions())
    return frozenset(2 * index for index, (_, line, _, column) in places if (line, column) in ends)


@lru_cache(maxsize=16)
def _switch_ends(source: str) -> set[tuple[int | None, int | None]]:
    """The line and column at which each such ``.training`` ends in a file."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return set()
    reads = [read for node in ast.walk(tree) for read in (*_beside_flag(node), *_as_choice(node))]
    return {(read.end_lineno, read.end_col_offset) for read in reads}


def _beside_flag(node: ast.AST) -> list[ast.expr]:
    """As in ``self.training and self.use_checkpoint``, or its negation with ``or``."""
    if not isinstance(node, ast.BoolOp):
        return []
    operands = [_operand(value) for value in node.values]
    negated = isinstance(node.op, ast.Or)
    flags = (o for o, is_negated in operands if is_negated == negated and _is_flag(o))
    if not any(flags):
        return []
    return [o for o, is_negated in operands if is_negated == negated and _is_training(o)]


def _as_choice(node: ast.AST) -> Iterator[ast.expr]:
    """As in ``checkpoint(block, x) if self.training else block(x)``, also as statements."""
    for test, first, second in _choices(node):
        if _is_checkpoint_of(first, second) or _is_checkpoint_of(second, first):
            yield from (read for read in ast.walk(test) if _is_training(read))  # type: ignore[misc]


def _choices(node: ast.AST) -> Iterator[tuple[ast.expr, list[ast.AST], list[ast.AST]]]:
    """Each test in this node, with what is run if it holds, and what if it does not."""
    if isinstance(node, ast.IfExp):
        yield node.test, [node.body], [node.orelse]
    body = getattr(node, "body", None)
    statements = [*body, *getattr(node, "orelse", ())] if isinstance(body, list) else []
    for place, statement in enumerate(statements):
        if isinstance(statement, ast.If):
            leaves = isinstance(statement.body[-1], ast.Return | ast.Continue)
            otherwise = statement.orelse or (statements[place + 1 :] if leaves else [])
            yield statement.test, [*statement.body], [*otherwise]


def _is_checkpoint_of(branch: list[ast.AST], other: list[ast.AST]) -> bool:
    """Whether one branch only checkpoints the block that the other runs, on the same values."""
    steps = [step for step in branch if not isinstance(step, ast.FunctionDef | ast.Continue)]
    if len(steps) != 1 or not other:
        return False
    call = steps[0] if isinstance(steps[0], ast.Call) else getattr(steps[0], "value", None)
    if not (isinstance(call, ast.Call) and _is_flag(call.func)):
        return False
    if any(isinstance(part, ast.BinOp) for part in ast.walk(call)):
        return False
    helpers = {step.name for step in branch if isinstance(step, ast.FunctionDef)}
    # checkpoint_sequential takes a number of segments between the blocks and their input.
    arguments = call.args[::2] if "sequential" in ast.unparse(call.func) else call.args
    plain = {name for step in other for name in _names(step)} | helpers | {"partial", "__call__"}
    return all(name in plain for argument in arguments for name in _names(argument))


def _operand(node: ast.expr) -> tuple[ast.expr, bool]:
    """What is tested, and whether it is negated."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return node.operand, True
    return node, False


def _is_training(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "training"


def _is_flag(node: ast.expr) -> bool:
    plain = not isinstance(node, ast.BoolOp)
    return plain and any(_CHECKPOINTING.search(name) for name in _names(node))


def _names(node: ast.AST) -> Iterator[str]:
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id
        elif isinstance(part, ast.Attribute):
            yield part.attr
        elif isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
