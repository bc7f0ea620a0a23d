//! JUnit XML: a test case for each check. It holds no times, so the same input gives the same bytes.

use super::sentences::problem_sentence;
use crate::gate::results::{CheckResult, Results, Status};
use crate::report::escape::terminal;

pub(super) fn render(results: &Results) -> String {
    let (failures, errors, skipped) =
        (results.count(Status::Fail), results.count(Status::Error), results.removed.len());
    let tests = results.checks.len() + skipped;
    let counts = format!(r#"name="vramplan" tests="{tests}" failures="{failures}" errors="{errors}""#);
    let removed = results.removed.iter().map(|path| case(path, "removed", r#"<skipped message="no longer checked"/>"#));
    let cases: String =
        results.checks.iter().map(|check| case(&check.path, &check.label, &outcome(check))).chain(removed).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite {counts} skipped=\"{skipped}\">\n\
         {cases}  </testsuite>\n</testsuites>\n"
    )
}

fn case(path: &str, name: &str, body: &str) -> String {
    let (path, name) = (xml(path), xml(name));
    format!("    <testcase classname=\"{path}\" name=\"{name}\" file=\"{path}\">\n      {body}\n    </testcase>\n")
}

fn outcome(check: &CheckResult) -> String {
    let body = check.lines().iter().map(|line| xml(line)).collect::<Vec<_>>().join("\n");
    let Some(problem) = check.problems.first() else { return format!("<system-out>{body}</system-out>") };
    let tag = if check.status() == Status::Error { "error" } else { "failure" };
    format!(r#"<{tag} type="{}" message="{}">{body}</{tag}>"#, problem.rule(), xml(&problem_sentence(check, problem)))
}

/// XML has no way to write control characters, or the last two of the basic plane.
fn xml(text: &str) -> String {
    quick_xml::escape::escape(terminal(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).into_owned()
}
