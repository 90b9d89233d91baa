name: Newest releases

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # No constraints, so that pip takes the newest TensorFlow, JAX and Keras.
      - run: pip install --editable '.[dev]'
      - run: pytest -n auto --jit-strict --jit-json=results.json --jit-html=report.html
      - name: Look for ops that are new upstream
        run: jitconform coverage --strict
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: results-newest
          path: |
            results.json
            report.html

  thorough:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        command:
          - ci/conformance --jit-depth=full
          - for seed in 1 2 3 4; do ci/conformance --jit-seed=$seed; done
          - ci/score
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ${{ matrix.command }}
