name: GPU

on:
  workflow_dispatch:
    inputs:
      runner:
        description: The label of a runner with an NVIDIA card
        default: gpu

permissions:
  contents: read

jobs:
  gpu:
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: ci/gpu gpu-results
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: gpu-results
          path: gpu-results
