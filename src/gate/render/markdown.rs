//! For a pull request's comment or a job's summary.

use crate::gate::results::{CheckResult, Results};
use crate::report::escape::markdown;
use crate::report::table::{self, row};

pub(super) fn render(results: &Results) -> String {
    let mut rows = vec![row([&"", &"Model", &"Run", &"Verdict", &"Allocated", &"Device", &"Largest batch"])];
    rows.extend(results.checks.iter().map(|check| {
        let verdict = check.verdict().map(|verdict| verdict.to_string()).unwrap_or_default();
        row([
            &check.status().word(),
            &check.title(),
            &check.shape(),
            &verdict,
            &check.allocated(),
            &check.device(),
            &check.largest(),
        ])
    }));
    rows.extend(results.removed.iter().map(|path| row([&"REMOVED", path, &"", &"", &"", &"", &""])));
    let heading = format!("### GPU memory: {}\n\n{}\n", results.status.word(), markdown(&results.summary()));
    let parts = [heading, table::markdown(&rows, "<<<<>")].into_iter().chain(results.checks.iter().flat_map(details));
    parts.collect::<Vec<_>>().join("\n")
}

fn details(check: &CheckResult) -> Vec<String> {
    let (sentences, mut rows) = (check.sentences(), check.layer_rows());
    let mut parts = Vec::new();
    if !sentences.is_empty() {
        parts.push(sentences.iter().map(|sentence| format!("- {}\n", markdown(sentence))).collect());
    }
    if !rows.is_empty() {
        rows.insert(0, row([&"Change", &"Layer", &"What changed"]));
        parts.push(table::markdown(&rows, "><"));
    }
    if !parts.is_empty() {
        parts.insert(0, format!("#### {}\n", markdown(&check.title())));
    }
    parts
}
