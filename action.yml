name: failstop
description: Runs the public failure reports about a package against your own checkout or wheel.
branding:
  icon: octagon
  color: red
inputs:
  with:
    description: Wheels, source folders, git URLs or requirements, one on each line.
    default: "."
  known:
    description: A list of known failures, which then do not fail the step.
  arguments:
    description: More arguments for `failstop repro`, such as the names of cases.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false
    - run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/failstop"
        "$RUNNER_TEMP/failstop/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
    - run: |
        read -ra words <<< "${ARGUMENTS//[$'\r\n']/ }"
        while read -r line; do words+=(${line:+"--with=$line"}); done <<< "$WITH"
        "$RUNNER_TEMP/failstop/bin/failstop" repro "${words[@]}" ${KNOWN:+"--known=$KNOWN"}
      shell: bash
      env:
        WITH: ${{ inputs.with }}
        KNOWN: ${{ inputs.known }}
        ARGUMENTS: ${{ inputs.arguments }}
    - if: ${{ !cancelled() }}
      run: >-
        "$RUNNER_TEMP/failstop/bin/failstop" report failstop-results
        --html failstop-results/report.html --markdown "$GITHUB_STEP_SUMMARY"
      shell: bash
