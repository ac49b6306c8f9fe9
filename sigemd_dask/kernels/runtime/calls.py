"""Quicker typing of calls to operators and built-in functions, for as long as one of our kernels is compiled.

For each `a + b`, numba tries all that `+` can mean, and again in every round of typing. For `min` and `max` it
compiles a function of its own for each pair of types. Together these are a tenth of the time of compiling.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.core.types.functions import BaseFunction
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin

_find_signature = BaseFunction.get_call_type
_known: dict[tuple, Any] = {}


def _lowered_in_place(beats: Any) -> object:
    """The key of numba's own instructions for an extreme, without a function around them."""
    key = object()
    lower_builtin(key, types.VarArg(types.Number))(
        lambda context, builder, signature, values: do_minmax(context, builder, signature.args, values, beats)
    )
    return key


_EXTREMES = {min: _lowered_in_place(operator.lt), max: _lowered_in_place(operator.gt)}


def _signature_of_call(function: Any, context: Any, arguments: tuple, keywords: dict) -> Any:
    if keywords:
        return _find_signature(function, context, arguments, keywords)
    called, key = function.typing_key, (function, context, tuple(arguments))
    if called in _EXTREMES and len(arguments) > 1 and all(isinstance(each, types.Number) for each in arguments):
        plain = tuple(map(types.unliteral, arguments))
        function._impl_keys[plain] = _EXTREMES[called]
        return context.unify_types(*plain)(*plain)
    if key in _known:
        function._impl_keys[_known[key].args] = called
        return _known[key]
    signature = _find_signature(function, context, arguments, keywords)
    # Any other call leads to a compiled function, of which there is one for each set of the caller's options.
    if function.get_impl_key(signature) is called:
        _known[key] = signature
    return signature


@contextmanager
def quick_typing() -> Iterator[None]:
    """numba compiles under one lock, so nobody else's functions are typed meanwhile."""
    before, BaseFunction.get_call_type = BaseFunction.get_call_type, _signature_of_call
    try:
        yield
    finally:
        BaseFunction.get_call_type = before
