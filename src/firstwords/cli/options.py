"""How commands declare their flags and print their results, and the flags that they share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from firstwords.core.errors import InputError
from firstwords.core.files import format_csv
from firstwords.core.nested import RefusedYaml, parse_yaml
from firstwords.core.tables.write import as_cells, write_table
from firstwords.core.torchrun import is_main_process

Command = Callable[..., None]


class StrictCommand(TyperCommand):
    """A command that refuses two values for a flag that takes one, where Typer keeps the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [p for p in self.params if isinstance(p, TyperOption) and not p.multiple]
        collecting = copy(self)
        collecting.params = [copy(p) if p in single else p for p in self.params]
        for parameter in collecting.params:
            if parameter not in self.params:
                parameter.multiple = True
        given, _, _ = collecting.make_parser(ctx).parse_args(list(args))
        for flag in single:
            if len(values := list(dict.fromkeys(given.get(flag.name or "", [])))) > 1:
                if flag.secondary_opts:
                    raise InputError(f"Give {flag.opts[0]} or {flag.secondary_opts[0]}, not both.")
                how = ", with commas between the values" if "," in (flag.metavar or "") else ""
                if flag.metavar == "PATTERN":
                    how = ", with | between the patterns"
                raise InputError(
                    f"{flag.opts[0]} takes one value, but is given {' and '.join(values)}. "
                    f"Give it once{how}."
                )
        return super().parse_args(ctx, args)


class Flag(NamedTuple):
    """A flag that a command passes on, unchanged, to the Python function that it calls.

    Attributes:
        metavar: The placeholder for the value in `--help`. A switch has none.
        help: The description in `--help`.
        type: What Typer converts the value to. A list makes the flag repeatable.
        default: The value when the flag is not given. True also adds the flag's `--no-` form.
        spelling: The flag as it is typed, if that is not the argument's name with hyphens.
    """

    metavar: str | None
    help: str
    type: Any = str
    default: Any = None
    spelling: str | None = None


def switch(help: str) -> Flag:
    """Return a flag that takes no value, and is off unless it is given."""
    return Flag(None, help, bool, False)


def with_flags(**flags: Flag) -> Callable[[Command], Command]:
    """Return a decorator that gives a command these flags, which arrive in its `**options`.

    Typer reads a command's flags from its signature, so the decorator extends the signature.
    In `--help` the flags follow the command's required parameters.
    """

    def decorate(command: Command) -> Command:
        own = [p for p in signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters = [p for p in own if p.default is p.empty]
        for name, flag in flags.items():
            spelling = flag.spelling or f"--{name.replace('_', '-')}"
            if flag.default is True:
                spelling += f"/--no-{spelling.removeprefix('--')}"
            hint = Annotated[flag.type, Option(spelling, metavar=flag.metavar, help=flag.help)]  # type: ignore[name-defined]
            command.__annotations__[name] = hint
            kind = Parameter.POSITIONAL_OR_KEYWORD
            parameters.append(Parameter(name, kind, default=flag.default, annotation=hint))
        parameters += [p for p in own if p.default is not p.empty]
        command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
        return command

    return decorate


METHOD = Flag(
    "M", "causal, pll, pll-word-l2r, mntp, enc-dec or holistic. Default: the model's own."
)
LIMIT = Flag("N", "Use only the first N items of each subset.", int)
REWRITE = Flag(
    "reverse|shuffle|MODULE:FUNCTION", "Rewrite each sentence, by its words or by a function."
)
DEVICE = Flag("cpu|cuda|mps", "Where to compute. Default: the fastest device available.")
TRUST_REMOTE_CODE = switch("Allow Python code that came with a model or run to be imported.")
LOADING_FLAGS = {
    "device": DEVICE,
    "encoding": Flag("NAME", "The text files' encoding, such as cp1252 or utf-16.", str, "utf-8"),
    "trust_remote_code": TRUST_REMOTE_CODE,
}

Model = Annotated[str, Argument(metavar="MODEL", help="A run, a Hugging Face folder or a Hub id.")]
InputFile = Annotated[
    Path | None,
    Argument(metavar="[FILE]", help="A table, or one text per line. Default: standard input."),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting, as in train.lr=3e-4."),
]
TableOut = Annotated[
    Path | None, Option(metavar="FILE", help="Write a .csv, .tsv, .xlsx or .jsonl file.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]


def show(result: Any, document: Any, as_json: bool) -> None:
    """Print `result` as text, or `document` as JSON. Under `torchrun`, only rank 0 prints."""
    if is_main_process():
        print(json.dumps(document, indent=2, default=str) if as_json else result)


def show_rows(
    rows: Sequence[Mapping[str, Any]], out: Path | None, as_json: bool, *rounded: str
) -> None:
    """Write rows to `out`, print them as JSON, or do both.

    With neither, print tab-separated text in which the columns `rounded` have four decimals.
    """
    if out:
        write_rows(out, rows.__iter__, len(rows))
    if as_json:
        show(None, rows, as_json)
    elif not out:
        short = [
            {k: round(v, 4) if k in rounded and isinstance(v, float) else v for k, v in row.items()}
            for row in rows
        ]
        print(format_csv(as_cells(short), "\t"), end="")


def write_rows(out: Path, rows: Callable[[], Iterable[Mapping[str, Any]]], count: int) -> None:
    from firstwords.core.console import say

    write_table(out, rows)
    say(f"Wrote {count:,} rows to {out}.")


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the `KEY=VALUE` pairs of `--set`. Values are read as YAML, as in a recipe's file."""
    import yaml

    from firstwords.core.settings import flatten

    overrides: dict[str, Any] = {}
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        if not equals or not (key := key.strip()):
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set train.lr=3e-4.")
        try:
            value = parse_yaml(text)
        except RefusedYaml as error:
            raise InputError(f"--set {key}: {error}. Correct the value.") from None
        except yaml.YAMLError:
            value = text
        earlier = {**overrides, **flatten(overrides)}
        for name, now in {key: value, **flatten({key: value})}.items():
            if earlier.get(name, now) is not now and earlier[name] != now:
                raise InputError(
                    f"--set gives {name} two values, {earlier[name]} and {now}. Give it once."
                )
        overrides[key] = value
    return overrides
