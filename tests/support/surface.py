"""Prints, as JSON, every public name of the `bulkhead` that Python finds, with its parameters and members."""

import ast
import importlib
import inspect
import json
import pkgutil

import bulkhead


def parameters(value):
    """The name and kind of each parameter, and whether it is required. None where there is no signature."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, each.default is each.empty and "VAR" not in each.kind.name] for each in found]


def defined_in(module):
    """Those that its source defines, and not those that it imports."""
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            yield from (name.id for name in names if isinstance(name.ctx, ast.Store) and hasattr(module, name.id))


def surface(module):
    for name in defined_in(module):
        if name.startswith("_") or name == "log":
            continue
        yield name, parameters(value := getattr(module, name))
        if inspect.isclass(value) and value.__module__ == module.__name__:
            for member in vars(value):
                if not member.startswith("_"):
                    yield f"{name}.{member}", parameters(getattr(value, member))


if __name__ == "__main__":
    names = [each.name for each in pkgutil.walk_packages(bulkhead.__path__, "bulkhead.") if "__" not in each.name]
    print(json.dumps({name: dict(surface(importlib.import_module(name))) for name in names}))
