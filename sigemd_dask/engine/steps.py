"""A job's tasks, linked to one another, and the dask graph that is made of them when one is wanted.

`dask.delayed` copies the graph of every argument into every call, which is quadratic for a reduction over thousands
of blocks. A step only points to the steps that it needs.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """function(*arguments). Other steps stand for their results, also inside lists, tuples and a dict's values."""

    key: tuple[str, int]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    needs: tuple["Step", ...] = ()
    kind: Literal["value", "reader", "pass", "call"] = "call"

    @classmethod
    def holding(cls, key: tuple[str, int], value: Any, kind: Literal["value", "reader"] = "value") -> "Step":
        return cls(key, _Constant(value), (), kind=kind)

    @property
    def name(self) -> str:
        return self.key[0].rpartition("-")[0]

    def task(self, key_of: Callable[["Step"], Hashable], *wrapper: Any) -> Task:
        """With a wrapper, the task is wrapper[0](*wrapper[1:], function, *arguments)."""
        arguments = [_with_references(argument, key_of) for argument in self.arguments]
        return Task(key_of(self), *wrapper, self.function, *arguments)


@dataclass(frozen=True)
class _Constant:
    value: Any

    def __call__(self) -> Any:
        return self.value


class LazyStep(Delayed):
    """A step as a dask collection."""

    __slots__ = ("step",)

    def __init__(self, step: Step) -> None:
        super().__init__(step.key, None)
        self.step = step

    @property
    def dask(self) -> dict[Hashable, Task]:
        return {step.key: step.task(lambda needed: needed.key) for step in ancestry([self.step])}


def ancestry(steps: Iterable[Step], is_given: Callable[[Step], bool] = lambda step: False) -> list[Step]:
    """The steps and all that they need, each after its needs. What only a given step needs is left out."""
    ordered: list[Step] = []
    seen: set[Step] = set()
    stack = [(step, False) for step in reversed(list(steps))]
    while stack:
        step, expanded = stack.pop()
        if expanded:
            ordered.append(step)
        elif step not in seen:
            seen.add(step)
            stack.append((step, True))
            if not is_given(step):
                stack.extend((needed, False) for needed in step.needs)
    return ordered


def substitute(value: Any, kind: type, replacement: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each instance of `kind` replaced."""
    if isinstance(value, kind):
        return replacement(value)
    if type(value) in (list, tuple):
        return type(value)(substitute(item, kind, replacement) for item in value)
    if type(value) is dict:
        return {name: substitute(item, kind, replacement) for name, item in value.items()}
    return value


def _with_references(value: Any, key_of: Callable[[Step], Hashable]) -> Any:
    if isinstance(value, Step):
        return TaskRef(key_of(value))
    if type(value) not in (list, tuple, dict):
        return value
    items = List(*(_with_references(item, key_of) for item in (value.items() if type(value) is dict else value)))
    return Task(None, type(value), items) if items.dependencies else value
