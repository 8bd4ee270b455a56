name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      # Under CI=true the tests insist on Proxmox's schema in ../shared, which a checkout lacks.
      CI: "false"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -r requirements-dev.txt -e .
      - run: pve-steward tour
      - run: python -m pytest -q -n auto --dist worksteal -m "not external"
        env:
          # For the tests' own files. The next step runs the product with the system's code page.
          PYTHONUTF8: "1"
      - if: runner.os == 'Windows'
        run: python -m pytest -q tests/windows
