"""Short content hashes of files, settings and users' code, which do not depend on their paths."""

import ast
import dataclasses
import hashlib
import json
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path
from typing import Any

from .errors import InputError
from .settings import RESUMABLE_SETTINGS, field_types, registry_of
from .user_code import import_named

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
    """Hash the source of a user's `module:name`, and of the user's modules that it imports.

    Comments and layout have no effect. Installed libraries are not followed.
    """
    import_named(named, key)
    root = named.partition(":")[0]
    sources, pending = dict[str, str](), [root]
    while pending:
        name = pending.pop()
        spec = sys.modules[root].__spec__ if name == root else _users_module(name)
        if name in sources or not (spec and spec.origin and spec.origin.endswith(".py")):
            continue
        tree = ast.parse(Path(spec.origin).read_bytes())
        sources[name] = ast.unparse(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                pending += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (spec.parent or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), spec.parent)
                pending += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return value_fingerprint(sources)


def _users_module(module: str) -> ModuleSpec | None:
    """Find a module without importing it, unless it belongs to Python or an installed library."""
    spec, folders = None, None
    for name in accumulate(module.split("."), "{}.{}".format):
        spec = PathFinder.find_spec(name, folders)
        if not spec:
            return None
        folders = list(spec.submodule_search_locations or ())
    own_package = str(Path(__file__).parents[1])
    libraries = [own_package, sysconfig.get_path("stdlib"), *site.getsitepackages()]
    is_library = spec and any(map(Path(spec.origin or "").is_relative_to, libraries))
    return None if is_library else spec
