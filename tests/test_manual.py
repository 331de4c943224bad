"""The manual as a site. Its build is strict, so a dead link or anchor fails it."""

import subprocess
import sys
from pathlib import Path

import firstwords
from firstwords.cli import COMMANDS
from firstwords.core.settings import dump, flatten
from firstwords.pretraining.recipe import packaged_recipes, read_recipe, resolve


def test_the_site_builds_with_a_whole_reference(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    commands, python, keys = (
        (tmp_path / f"reference/{name}.html").read_text("utf-8")
        for name in ("commands", "python", "recipe-keys")
    )
    assert all(f"Usage: firstwords {name} " in commands for name in COMMANDS)
    assert all(f'id="firstwords.{name}"' in python for name in firstwords.__all__ if name[0] != "_")
    for name in set(packaged_recipes()) - {"continual"}:
        for key in flatten(dump(resolve(read_recipe(name)))):
            assert f"<code>{key}" in keys, key
