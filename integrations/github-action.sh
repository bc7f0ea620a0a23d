#!/usr/bin/env bash
# The last step of action.yml: runs the gate, annotates the run and writes the job's summary.
# VRAMPLAN, CONFIG and BASE come from the action's inputs, and the other variables from the runner.
set -euo pipefail

reports=$(mktemp -d "$RUNNER_TEMP/vramplan-reports.XXXXXX")
arguments=(--format github)
arguments+=(--report "markdown=$reports/report.md" --report "json=$reports/report.json" --report "junit=$reports/report.xml")

in_repository() {
  git -C "$(dirname -- "$CONFIG")" "$@"
}

# A checkout has one commit unless it asks otherwise, and the gate needs the history down to the merge base.
# If a fetch fails, the gate says what is missing.
fetch_base() {
  local wanted=${BASE#origin/} depth
  for depth in --depth=2 --depth=64 --unshallow; do
    if in_repository merge-base --end-of-options "$BASE" HEAD > /dev/null 2>&1; then
      return
    fi
    if [[ $(in_repository rev-parse --is-shallow-repository) != true ]]; then
      depth=
    fi
    in_repository fetch --quiet --no-tags --no-recurse-submodules ${depth:+"$depth"} --end-of-options \
      origin "$wanted" "$(in_repository rev-parse HEAD)" || return 0
    BASE=$(in_repository rev-parse FETCH_HEAD)
  done
}

if [[ -n $BASE ]]; then
  fetch_base
  arguments+=("--base=$BASE")
fi

code=0
"$VRAMPLAN" gate "${arguments[@]}" -- "$CONFIG" || code=$?

if [[ -f $reports/report.md ]]; then
  cat "$reports/report.md" >> "$GITHUB_STEP_SUMMARY"
fi
words=(pass fail)
printf 'status=%s\nreports=%s\n' "${words[code]:-error}" "$reports" >> "$GITHUB_OUTPUT"
exit "$code"
