name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      shards: ${{ steps.shards.outputs.names }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - id: shards
        run: |
          names=$(failstop shards --names-as-json)
          echo "names=$names" >> "$GITHUB_OUTPUT"

  shard:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      SHARD: ${{ matrix.shard }}
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      # The newest releases change from night to night, so only the pinned environments are worth keeping.
      - if: ${{ !contains(matrix.shard, '@') }}
        uses: actions/cache@v5
        with:
          path: ~/.cache/failstop
          key: environments-${{ matrix.shard }}-${{ hashFiles('cases/*/case.py', '**/locks/*.txt') }}
      # The report decides the night's colour. A shard that goes on is also one whose cache is saved.
      - run: >-
          failstop repro --shard "$SHARD" --require cgroup
          --known known-failures.toml --known cases/matrix/breaches.toml
        continue-on-error: true
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: failstop-results

  kernel:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: sudo apt-get update && sudo apt-get install --yes qemu-system-x86 busybox-static debian-archive-keyring
      - run: pip install --quiet tox && tox -e kernel

  # For the scorecard. What these jobs violate is no failure of the night.
  framework:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        job:
          - ddp
          - fsdp2
          - lightning_job
          - accelerate_job
          - hf_trainer
          - ignite_job
          - keras_job
          - mmengine_job
          - orbax_job
          - skorch_job
          - xgboost_job
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: benchmarks/frameworks/check.sh "$JOB" framework-results
        env:
          JOB: ${{ matrix.job }}
          UV_TORCH_BACKEND: cpu
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: framework-${{ matrix.job }}
          path: framework-results

  gpu:
    if: vars.FAILSTOP_GPU_RUNNER != ''
    runs-on: ${{ vars.FAILSTOP_GPU_RUNNER }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: failstop repro --shard gpu --require gpu --known known-failures.toml --known cases/matrix/breaches.toml
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: shard-gpu
          path: failstop-results

  report:
    needs: [shard, framework, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    outputs:
      page: ${{ steps.page.outcome }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - uses: actions/download-artifact@v8
        with:
          pattern: framework-*
          path: frameworks
      - uses: actions/cache/restore@v5
        with:
          path: last-night.json
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: night-
      - run: failstop shards --json plan.json ${GPU_RUNNER:+--gpu}
        env:
          GPU_RUNNER: ${{ vars.FAILSTOP_GPU_RUNNER }}
      - run: >-
          failstop report shards --check --expect plan.json --since last-night.json
          --html site/index.html --json site/results.json --junit site/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: failstop report shards frameworks --scorecard site/scorecard.html
      - if: ${{ !cancelled() }}
        run: cp site/results.json last-night.json
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: last-night.json
          key: night-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        id: page
        uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.page == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
