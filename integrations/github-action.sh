#!/usr/bin/env bash
# The last step of action.yml: runs the gate, annotates the run and writes the job's summary.
# VRAMPLAN, CONFIG and BASE come from the action's inputs, and the other variables from the runner.
set -euo pipefail

reports=$(mktemp -d "$RUNNER_TEMP/vramplan-reports.XXXXXX")
arguments=(--format github)
arguments+=(--report "markdown=$reports/report.md" --report "json=$reports/report.json" --report "junit=$reports/report.xml")

if [[ -n $BASE ]]; then
  folder=$(dirname -- "$CONFIG")
  # A checkout is shallow unless it asks otherwise. If the fetch fails, the gate says what is missing.
  if ! git -C "$folder" rev-parse --verify --quiet --end-of-options "$BASE^{commit}" > /dev/null &&
    git -C "$folder" fetch --quiet --no-tags --depth=1 --end-of-options origin "${BASE#origin/}"; then
    BASE=$(git -C "$folder" rev-parse FETCH_HEAD)
  fi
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
