"""Short content hashes of files, settings and users' code, which do not depend on their paths."""

import ast
import dataclasses
import hashlib
import json
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from .errors import InputError
from .settings import RESUMABLE_SETTINGS, field_types, registry_of
from .user_code import find_modules, import_named

DIGITS = 16


def fingerprint(files: Sequence[Path]) -> str:
    """Hash the files' contents, in order. Their names and locations have no effect."""
    digest = hashlib.sha256()
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()[:DIGITS]


def path_fingerprint(path: Path, suffixes: tuple[str, ...] = ("",)) -> str:
    """Hash a file, or all non-hidden files under a folder, keeping those with these suffixes."""
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    kept = (file for file in found if file.is_file() and file.name.endswith(suffixes))
    return fingerprint([file for file in kept if not file.name.startswith(".")])


def value_fingerprint(value: object) -> str:
    """Hash anything that JSON can hold. The order of a mapping's keys has no effect."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGITS]


def settings_identity(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Return the settings that decide a result, by dotted keys, for hashing.

    Defaults are left out, so that a setting which a later release adds changes no fingerprint.
    A user's own `kind` is identified by a hash of its source code.
    """
    identity, hints = {}, field_types(type(settings))
    for field in dataclasses.fields(settings):
        key, value = prefix + field.name, getattr(settings, field.name)
        if registry := registry_of(hints[field.name]):
            kind = registry.name(value)
            identity[f"{key}.kind"] = code_fingerprint(kind, f"{key}.kind") if ":" in kind else kind
        if dataclasses.is_dataclass(value):
            identity |= settings_identity(value, f"{key}.")
        elif value != field.default and key.removeprefix("train.") not in RESUMABLE_SETTINGS:
            identity[key] = value
    return identity


def code_fingerprint(named: str, key: str) -> str:
    """Hash a user's `module:name`, with the source of the user's modules that it imports.

    Comments, docstrings and layout have no effect. Other installed libraries are not followed.
    """
    import_named(named, key)
    root, _, name = named.partition(":")
    sources, pending, seen = dict[str, str](), [root], set[str]()
    while pending:
        if (module := pending.pop()) in seen:
            continue
        seen.add(module)
        # Importing a module first runs the packages that hold it.
        parent = module.rpartition(".")[0]
        pending += [parent] if parent else []
        is_named_package = module.partition(".")[0] == root.partition(".")[0]
        if not (file := _source_file(module)) or (_is_library(file) and not is_named_package):
            continue
        tree = _parse_without_docstrings(file)
        sources[module] = ast.unparse(tree)
        pending += _imports(tree, module if file.stem == "__init__" else parent)
    return value_fingerprint([name, sources])


def _source_file(module: str) -> Path | None:
    """Find a module's Python file, without importing anything."""
    top, *inner = module.split(".")
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    if spec and inner:
        found = list(find_modules(".".join(inner), list(spec.submodule_search_locations or ())))
        spec = found[-1] if len(found) == len(inner) else None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_library(file: Path) -> bool:
    """Say whether a file belongs to Python, to firstwords or to an installed package."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(map(file.is_relative_to, [str(Path(__file__).parents[1]), *folders]))


def _parse_without_docstrings(file: Path) -> ast.Module:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the module {file}: {error}. Restore or mend it.") from None
    scopes = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    for node in ast.walk(tree):
        if isinstance(node, scopes) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Yield each name that a module of `package` imports and that may itself be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads nowhere
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
