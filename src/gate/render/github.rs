//! GitHub Actions' workflow commands, which annotate a run and the files of a pull request.

use crate::gate::files;
use crate::gate::results::{Results, Status};
use crate::plan::Verdict;
use crate::report::escape::terminal;

pub(super) fn render(results: &Results) -> String {
    let mut text = String::new();
    for check in &results.checks {
        let level = match check.status() {
            Status::Fail | Status::Error => "error",
            Status::Pass if check.verdict() == Some(Verdict::Tight) => "warning",
            Status::Pass if !check.sentences().is_empty() || !check.layer_rows().is_empty() => "notice",
            Status::Pass => continue,
        };
        let file = files::tidy(&results.folder.join(&check.path).to_string_lossy());
        let title = format!("vramplan: {}", check.title());
        let (file, title, message) = (property(&file), property(&title), data(&check.lines().join("\n")));
        text += &format!("::{level} file={file},title={title}::{message}\n");
    }
    for path in &results.removed {
        text += &format!("::notice title=vramplan::{} is no longer checked.\n", data(&terminal(path)));
    }
    // The runner also obeys `##[` anywhere in a plain line.
    text + &format!("vramplan: {}\n", terminal(&results.summary()).replace("##[", "## ["))
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(&terminal(text)).replace(':', "%3A").replace(',', "%2C")
}
