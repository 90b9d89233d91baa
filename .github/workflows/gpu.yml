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
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: ci/gpu gpu-results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpu-results
          path: gpu-results
