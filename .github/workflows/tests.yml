name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  pinned:
    name: make test
    runs-on: ubuntu-latest
    timeout-minutes: 40
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test

  declared:
    name: ${{ matrix.os }}, ${{ matrix.versions.name }} versions
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions:
          - {name: oldest, python: "3.11", resolution: lowest-direct}
          - {name: newest, python: "3.13", resolution: highest}
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.versions.python }}
          activate-environment: true
      - run: uv pip install --resolution ${{ matrix.versions.resolution }} --editable ".[parquet,slurm,tensorboard]"
      # The tools have no floors, and take the newest versions that suit what is installed.
      - run: uv pip install --editable ".[dev]"
      - run: pytest --numprocesses 2
