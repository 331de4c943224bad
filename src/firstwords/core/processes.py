"""Keeps worker processes from importing a user's `random.py` in the place of Python's own."""

import os

from loky.backend.spawn import get_preparation_data


def isolated_environment() -> dict[str, str]:
    """Return the variables that keep the working folder off a new loky process's import path.

    loky's first process also starts two resource trackers, and gives them no variables. So they
    are started here.
    """
    variables = {"PYTHONSAFEPATH": "1"}
    added = variables.keys() - os.environ.keys()
    os.environ.update({name: variables[name] for name in added})
    try:
        get_preparation_data("firstwords", init_main_module=False)
    finally:
        for name in added:
            del os.environ[name]
    return variables
