name: Bernstein
description: Run coding agents in a sandbox and upload evidence that verifies offline, or judge a pull request by it.

inputs:
  task:
    description: A goal to plan and run. Give this, `plan` or `gate`.
    default: ""
  plan:
    description: The path of a plan file.
    default: ""
  gate:
    description: A range of commits, as BASE..HEAD, for `lineage gate --org` to judge. No agent runs.
    default: ""
  org:
    description: The text of the organisation's signed policy. Without it, `gate` takes the one that BASE pins.
    default: ""
  ssh-key:
    description: The private SSH key that signs the run's start, where the policy asks for that.
    default: ""
  budget:
    description: The most to spend, in USD. Without it, the plan's or the settings' budget holds.
    default: ""
  signing-key:
    description: The secret that `bernstein keys generate` wrote. A `task` or a `plan` needs it.
    default: ""
  args:
    description: More flags for the command, one on each line, such as --origin=ticket, or --recheck for `gate`.
    default: ""
  artifact-name:
    description: The name of the uploaded evidence. Each job of a matrix needs its own.
    default: bernstein-evidence
  python:
    description: The Python to install with, 3.11 or later.
    default: python3

outputs:
  run-id:
    description: Empty if no run began.
    value: ${{ steps.evidence.outputs.run-id }}
  status:
    description: The run's status, such as done, failed or paused.
    value: ${{ steps.evidence.outputs.status }}
  pull-request:
    description: Its URL, if `args` asked for one and it was opened.
    value: ${{ steps.evidence.outputs.pull-request }}
  evidence:
    description: The folder that was uploaded.
    value: ${{ steps.inputs.outputs.folder }}/evidence

runs:
  using: composite
  steps:
    - name: Check the inputs
      id: inputs
      shell: bash
      env:
        TASK: ${{ inputs.task }}
        PLAN: ${{ inputs.plan }}
        GATE: ${{ inputs.gate }}
        HAS_KEY: ${{ inputs.signing-key != '' }}
      run: |
        refuse() { echo "::error::$1"; exit 2; }
        [ "${TASK:+1}${PLAN:+1}${GATE:+1}" = 1 ] || refuse "Give either task or plan, or else gate."
        [ "$HAS_KEY" = true ] || [ -n "$GATE" ] ||
          refuse "signing-key is empty. Store what 'bernstein keys generate' writes as a secret. Forks get no secrets."
        [ "$RUNNER_OS" = Linux ] || refuse "The sandbox needs a Linux runner."
        echo "folder=$(mktemp -d "$RUNNER_TEMP/bernstein-run.XXXXXX")" >> "$GITHUB_OUTPUT"

    - name: Install Bernstein from this action's own files
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        mkdir -p "$RUNNER_TEMP/bernstein/bin"
        cd "$RUNNER_TEMP/bernstein"
        sh "$GITHUB_ACTION_PATH/scripts/set-up.sh" venv "$PYTHON"
        pip=(.venv/bin/pip install --quiet --disable-pip-version-check --no-compile)
        "${pip[@]}" --require-hashes -r "$GITHUB_ACTION_PATH/requirements/runtime.txt"
        "${pip[@]}" --no-index --no-deps --no-build-isolation "$GITHUB_ACTION_PATH"
        # Only the command goes on PATH, so that the project's checks keep their own Python.
        ln -sf "$PWD/.venv/bin/bernstein" bin/
        echo "$PWD/bin" >> "$GITHUB_PATH"

    - name: Set up the sandbox
      id: sandbox
      shell: bash
      run: |
        sh "$GITHUB_ACTION_PATH/scripts/set-up.sh" bubblewrap
        starts() { bwrap --unshare-user --unshare-pid --unshare-net --ro-bind / / true; }
        if ! starts 2> /dev/null; then
          echo "Loading the AppArmor profile that lets bubblewrap make namespaces."
          profile=/etc/apparmor.d/bernstein-bwrap
          sudo install -m 644 "$GITHUB_ACTION_PATH/src/bernstein/sandbox/bwrap.apparmor" "$profile"
          sudo apparmor_parser -r "$profile"
          starts || { echo "::error::bubblewrap cannot start here. Use a virtual machine, not a container."; exit 2; }
        fi

    - name: Judge the commits
      id: gate
      if: inputs.gate != ''
      shell: bash
      env:
        GATE: ${{ inputs.gate }}
        ORG: ${{ inputs.org }}
        ARGS: ${{ inputs.args }}
        FOLDER: ${{ steps.inputs.outputs.folder }}
      run: |
        if [ -n "$ORG" ]; then
          printf '%s\n' "$ORG" > "$FOLDER/organisation.yaml"
        elif ! git cat-file blob --end-of-options "${GATE%%..*}:.bernstein/organisation.yaml" > "$FOLDER/organisation.yaml"; then
          echo "::error::The base pins no policy, or was not fetched. Give the input org, and set fetch-depth: 0."
          exit 2
        fi
        git fetch --quiet origin '+refs/bernstein/evidence/*:refs/bernstein/evidence/*' ||
          echo "The evidence could not be fetched here, so an earlier step must have fetched it."
        words=()
        while IFS=$' \t\r' read -r word; do words+=(${word:+"$word"}); done <<< "$ARGS"
        # The runner would take a line of a commit's or a check's text for a workflow command.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        code=0
        bernstein lineage gate --org "$FOLDER/organisation.yaml" "${words[@]}" -- "$GATE" 2>&1 | tee "$FOLDER/said" || code=$?
        echo "::$pause::"
        { printf '## Bernstein: the CI gate\n\n'; head -c 500000 "$FOLDER/said" | sed 's/^/    /'; } >> "$GITHUB_STEP_SUMMARY"
        exit "$code"

    - name: Begin a log under the signing key
      id: key
      if: inputs.gate == ''
      shell: bash
      env:
        BERNSTEIN_SIGNING_KEY: ${{ inputs.signing-key }}
        SSH_KEY: ${{ inputs.ssh-key }}
        ORG: ${{ inputs.org }}
        FOLDER: ${{ steps.inputs.outputs.folder }}
      run: |
        if [ -n "$ORG" ]; then
          printf '%s\n' "$ORG" > "$FOLDER/organisation.yaml"
          bernstein org install "$FOLDER/organisation.yaml"
        fi
        export BERNSTEIN_KEY_DIR="$RUNNER_TEMP/bernstein-keys"
        bernstein keys import <<< "$BERNSTEIN_SIGNING_KEY"
        echo "BERNSTEIN_KEY_DIR=$BERNSTEIN_KEY_DIR" >> "$GITHUB_ENV"
        if [ -n "$SSH_KEY" ]; then
          (umask 077 && printf '%s\n' "$SSH_KEY" | tr -d '\r' > "$BERNSTEIN_KEY_DIR/ssh")
          echo "BERNSTEIN_SSH_KEY=$BERNSTEIN_KEY_DIR/ssh" >> "$GITHUB_ENV"
        fi

    - name: Run
      id: run
      if: inputs.gate == ''
      shell: bash
      env:
        TASK: ${{ inputs.task }}
        PLAN: ${{ inputs.plan }}
        BUDGET: ${{ inputs.budget }}
        ARGS: ${{ inputs.args }}
        FOLDER: ${{ steps.inputs.outputs.folder }}
      run: |
        words=(--json ${TASK:+"--goal=$TASK"} ${PLAN:+"--from-plan=$PLAN"} ${BUDGET:+"--budget=$BUDGET"})
        # --headless would put a stream of events where the next step reads the result.
        while IFS=$' \t\r' read -r word; do [ "$word" = --headless ] || words+=(${word:+"$word"}); done <<< "$ARGS"
        git rev-parse HEAD > "$FOLDER/base"
        # The runner would take a line of an agent's text for a workflow command.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        trap 'echo "::$pause::"' EXIT
        bernstein run "${words[@]}" 2>&1 > "$FOLDER/result.json" | tee "$FOLDER/progress"

    - name: Gather the evidence, and write the summary
      id: evidence
      if: always() && steps.key.outcome == 'success'
      shell: bash
      env:
        FOLDER: ${{ steps.inputs.outputs.folder }}
      run: |
        field() { sed -n "s/^  \"$1\": \"\([A-Za-z0-9_-]*\)\",\$/\1/p" "$FOLDER/result.json" | head -n 1; }
        as_text() { head -c 500000 | sed 's/^/    /'; }
        run=$(field run_id) status=$(field status) out="$FOLDER/evidence"
        pull=$(sed -n '/^  "pull_request": {/,/^  }/s|^    "url": "\(https\?://[A-Za-z0-9_.:/-]*\)",$|\1|p' "$FOLDER/result.json")
        printf 'run-id=%s\nstatus=%s\npull-request=%s\n' "$run" "$status" "$pull" >> "$GITHUB_OUTPUT"
        mkdir "$out"
        if [ -n "$run" ] && bernstein audit export "$run" -o "$out/bundle.jsonl" > /dev/null 2>&1; then
          how="bernstein verify bundle.jsonl --public-key trust.json"
        else
          # Only a sealed run has a bundle.
          tar -czf "$out/log.tar.gz" -C "$(git rev-parse --show-toplevel)" .sdd/audit
          how="tar -xzf log.tar.gz && bernstein audit verify --public-key trust.json"
        fi
        if [ -n "$run" ]; then
          cp "$FOLDER/result.json" "$out"
          bernstein status "$run" > "$FOLDER/said" 2>&1 || true
          sed -n '/^error: /,$p' "$FOLDER/progress" >> "$FOLDER/said"
        else
          tail -n 20 "$FOLDER/progress" > "$FOLDER/said"
        fi
        # The runner's disk goes with the job, also if the run was killed. One that changed nothing has no commits.
        git bundle create --quiet "$out/work.bundle" --branches='bernstein/*' --glob='refs/bernstein/*' \
          "^$(cat "$FOLDER/base")" || echo "No commits were kept."
        {
          printf '## Bernstein: %s\n\n' "${status:-no run was finished}"
          [ -z "$pull" ] || printf 'Pull request: <%s>\n\n' "$pull"
          as_text < "$FOLDER/said"
          printf '\n\nTo verify the artifact, with your own copy of the trust file:\n\n    %s\n' "$how"
        } >> "$GITHUB_STEP_SUMMARY"

    - name: Upload the evidence
      id: upload
      if: always() && steps.key.outcome == 'success'
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.inputs.outputs.folder }}/evidence
        if-no-files-found: error
