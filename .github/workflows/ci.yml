name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: ci/constraints.txt
      # The runner's image has Chromium, which the tests of the HTML report use.
      - run: ci/test
      - run: ci/conformance --jit-json=results.json --jit-html=report.html
        if: ${{ !cancelled() }}
      - run: ci/gpu-compile --jit-depth=smoke
        if: ${{ !cancelled() }}
      - run: ci/gpu-rehearse --jit-depth=smoke
        if: ${{ !cancelled() }}
      - name: Publish the summary
        if: ${{ !cancelled() && hashFiles('results.json') != '' }}
        run: |
          .venv/bin/jitconform report results.json --markdown >>"$GITHUB_STEP_SUMMARY"
          .venv/bin/jitconform compare results.json --markdown >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results-python-${{ matrix.python }}
          path: |
            results.json
            report.html

  # The pins are JAX 0.10.2 and 0.12.1. This is the release between them.
  jax-0-11:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --editable . jax==0.11.2 jaxlib==0.11.2 tensorflow==2.22.0
      - run: pytest -n auto --jit-strict

  floors:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ci/floors
