//! The gate's results in each format.

mod github;
mod json;
mod junit;
mod markdown;
mod sentences;
mod text;
mod wording;

use std::path::Path;

use super::results::{Results, Status};
use crate::output::{self, Kind, Output};

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    /// For a pull request's comment or a job's summary
    Markdown,
    /// GitHub Actions annotations
    Github,
    /// JUnit XML, for GitLab and Jenkins
    Junit,
}

pub(crate) fn render(results: &Results, format: Format) -> String {
    match format {
        Format::Text => text::render(results),
        Format::Json => json::render(results),
        Format::Markdown => markdown::render(results),
        Format::Github => github::render(results),
        Format::Junit => junit::render(results),
    }
}

/// The report as a file, without colours.
pub(crate) fn file(results: &Results, format: Format, path: &Path) -> Output {
    let content = anstream::adapter::strip_str(&render(results, format)).to_string().into_bytes();
    Output { path: path.to_owned(), content, kind: Kind { name: "a report of the gate's", is_replaceable: is_report } }
}

/// Whether a file is a report of the gate's, in any format.
fn is_report(path: &Path) -> bool {
    let head = output::head(path);
    let text = String::from_utf8_lossy(&head);
    let first_line = text.lines().next().unwrap_or_default();
    let statuses = [Status::Pass, Status::NotCompared, Status::Fail, Status::Error];
    let is_text = statuses.iter().any(|status| first_line.starts_with(&format!("{}  ", status.word())))
        && (text.contains("; allocated ") || text.contains("[not-analysed]"));
    let is_json = first_line == "{" && text.contains("\"schema_version\"") && text.contains("\"compared_with\"");
    let is_github =
        first_line.starts_with("vramplan: ") || (first_line.starts_with("::") && first_line.contains("title=vramplan"));
    let is_junit = first_line.starts_with("<?xml") && text.contains("<testsuites name=\"vramplan\"");
    let is_markdown = statuses.iter().any(|status| first_line.strip_prefix(markdown::HEADING) == Some(status.word()));
    is_text || is_json || is_github || is_junit || is_markdown
}
