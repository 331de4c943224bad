"""Reading JSON and YAML within their limits, and writing files atomically."""

from dataclasses import dataclass

import pytest

from firstwords import InputError
from firstwords.core.files import read_json_as


@dataclass
class Stored:
    steps: int
    losses: list[float]


def test_a_stored_file_of_another_shape_is_refused_with_its_key(tmp_path):
    file = tmp_path / "state.json"
    file.write_text('{"steps": 3, "losses": [1.5], "later": true}')
    assert read_json_as(file, Stored) == Stored(3, [1.5])
    file.write_text('{"steps": 3, "losses": [1.5, null]}')
    with pytest.raises(InputError, match=r"state.json is damaged.*losses.1: .* number"):
        read_json_as(file, Stored)
