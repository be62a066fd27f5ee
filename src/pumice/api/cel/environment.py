"""The evaluator, with Kubernetes' functions. Importing this module needs cel-expr-python."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from pumice.api.cel import values

_BOOL, _INT, _TEXT, _VALUE = cel.Type.BOOL, cel.Type.INT, cel.Type.STRING, cel.Type.BYTES
_LISTS = [cel.Type.List(cel.Type.DYN)] * 2


def _declare(name: str, result: cel.Type, function: Callable[..., Any], *forms: list[cel.Type], method: bool) -> Any:
    def call(*arguments: Any) -> Any:
        return function(*(bytes(each) if isinstance(each, bytearray) else each for each in arguments))

    overloads = [cel.Overload(f"{name}_{method}_{i}", result, form, method, call) for i, form in enumerate(forms)]
    return cel.FunctionDecl(name, overloads)


_function, _method = partial(_declare, method=False), partial(_declare, method=True)

ENVIRONMENT = cel.NewEnv(
    variables={"device": cel.Type.Map(_TEXT, cel.Type.DYN)},
    extensions=[
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ],
    functions=[
        _function("quantity", _VALUE, values.quantity, [_TEXT]),
        _function("isQuantity", _BOOL, values.is_quantity, [_TEXT]),
        _function("sign", _INT, values.sign, [_VALUE]),
        _function("semver", _VALUE, values.semver, [_TEXT], [_TEXT, _BOOL]),
        _function("isSemver", _BOOL, values.is_semver, [_TEXT], [_TEXT, _BOOL]),
        _function("sets.contains", _BOOL, lambda whole, part: all(each in whole for each in part), _LISTS),
        _function("sets.intersects", _BOOL, lambda first, second: any(each in first for each in second), _LISTS),
        _function(
            "sets.equivalent", _BOOL, lambda one, other: all(x in one and x in other for x in one + other), _LISTS
        ),
        _method("compareTo", _INT, values.compare, [_VALUE, _VALUE]),
        _method("isGreaterThan", _BOOL, lambda first, second: values.compare(first, second) > 0, [_VALUE, _VALUE]),
        _method("isLessThan", _BOOL, lambda first, second: values.compare(first, second) < 0, [_VALUE, _VALUE]),
        _method("add", _VALUE, values.add, [_VALUE, _VALUE], [_VALUE, _INT]),
        _method("sub", _VALUE, values.subtract, [_VALUE, _VALUE], [_VALUE, _INT]),
        _method("isInteger", _BOOL, values.is_integer, [_VALUE]),
        _method("asInteger", _INT, values.as_integer, [_VALUE]),
        _method("asApproximateFloat", cel.Type.DOUBLE, values.as_float, [_VALUE]),
        *(
            _method(name, _INT, partial(values.version_part, index=index), [_VALUE])
            for index, name in enumerate(("major", "minor", "patch"))
        ),
    ],
)
