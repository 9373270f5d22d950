name: pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      UV_TORCH_BACKEND: cpu
      FAILSTOP_CACHE: /mnt/failstop # the runner's second disk has the room
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: sudo install --directory --owner "$USER" "$FAILSTOP_CACHE"
      - run: .ci/run
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: results
          path: failstop-results
