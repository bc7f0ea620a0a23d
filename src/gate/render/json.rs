//! For scripts. Fields are added here, and never removed or renamed.

use serde_json::{Value, json};

use super::sentences::{note_sentence, problem_sentence};
use crate::gate::results::{CheckResult, Problem, Results};

pub(super) fn render(results: &Results) -> String {
    crate::report::json(&json!({
        "status": results.status,
        "compared_with": results.compared_with,
        "checks": results.checks.iter().map(check_fields).collect::<Value>(),
        "removed": results.removed,
    }))
}

fn check_fields(check: &CheckResult) -> Value {
    let report = check.report.as_ref();
    let problem = |problem: &Problem| json!({"rule": problem.rule(), "message": problem_sentence(check, problem)});
    json!({
        "path": check.path,
        "label": check.label,
        "flags": check.flags,
        "status": check.status(),
        "verdict": check.verdict(),
        "batch": report.map(|report| report.scenario.run.batch),
        "size": report.map(|report| &report.scenario.run.size),
        "peak": report.map(|report| report.peak),
        "largest_batch": check.largest_batch(),
        "budget": check.budget,
        "problems": check.problems.iter().map(problem).collect::<Value>(),
        "notes": check.notes.iter().map(|note| note_sentence(check, note)).collect::<Value>(),
        "new": check.new,
        "base": check.base,
        "findings": report.iter().flat_map(|report| &report.findings).collect::<Vec<_>>(),
        "assumptions": report.iter().flat_map(|report| report.assumptions()).collect::<Value>(),
    })
}
