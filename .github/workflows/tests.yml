name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  nox:
    name: ${{ matrix.session }}, ${{ matrix.os }}, ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        session: [tests]
        os: [ubuntu-24.04, windows-2025, macos-15]
        python: ["3.10", "3.13"]
        include:
          - { session: lint, os: ubuntu-24.04, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox uv
      - run: nox
        env:
          NOXSESSION: ${{ matrix.session }}
