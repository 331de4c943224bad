"""A user's code is known by what it says, with all of the user's code that it imports."""

import sys
from pathlib import Path

import pytest

from firstwords import InputError
from firstwords.core.fingerprints import code_fingerprint

FILES = {
    "lab/__init__.py": "SCALE = 1\n",
    "lab/rules.py": (
        "import json\nfrom .words import NOUNS\n\n"
        "def short(text):\n    '''Whether it is short.'''\n    import lab_extra.deep.lists\n\n"
        "def long(text):\n    return 1\n"
    ),
    "lab/words.py": "NOUNS = 1\n",
    "lab/unused.py": "OTHER = 1\n",
    "lab_extra/deep/lists.py": "VERBS = 1\n",
}


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, code in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(code)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.mark.parametrize("file", FILES)
def test_an_edit_counts_in_each_module_that_the_code_imports(file):
    before = code_fingerprint("lab.rules:short", "key")
    Path(file).write_text(FILES[file].replace("1", "2"))
    assert (code_fingerprint("lab.rules:short", "key") == before) == (file == "lab/unused.py")


def test_layout_and_documentation_do_not_count_but_the_functions_name_does():
    before = code_fingerprint("lab.rules:short", "key")
    tidied = FILES["lab/rules.py"].replace("Whether", "Say if").replace("(text)", "( text )")
    Path("lab/rules.py").write_text(f'"""Rules."""\n# A comment.\n{tidied}')
    assert code_fingerprint("lab.rules:short", "key") == before
    assert code_fingerprint("lab.rules:long", "key") != before


def test_a_broken_module_that_is_imported_late_is_named():
    Path("lab_extra/deep/lists.py").write_text("def (")
    with pytest.raises(InputError, match=r"lists\.py"):
        code_fingerprint("lab.rules:short", "key")
