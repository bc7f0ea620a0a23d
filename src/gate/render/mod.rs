//! The gate's results in each format.

mod github;
mod json;
mod junit;
mod markdown;
mod sentences;
mod text;
mod wording;

use super::results::Results;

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
