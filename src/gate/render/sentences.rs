//! Each problem and note as a sentence. It holds names from users' files, unescaped.

use crate::gate::results::{CheckResult, Note, Problem};
use crate::report::check::headline;
use crate::units::Bytes;

pub(super) fn problem_sentence(check: &CheckResult, problem: &Problem) -> String {
    match problem {
        Problem::Verdict(_) => verdict_sentence(check),
        Problem::OverBudget { device, budget } => {
            format!("Takes {device} on the device, {} over its budget of {budget}.", Bytes(device.0 - budget.0))
        }
        Problem::MinBatch { batch, verdict } => {
            let largest = check.largest_batch().map(|largest| format!("; the largest that fits is {largest}"));
            format!("Batch {batch} must fit, and is {verdict}{}.", largest.unwrap_or_default())
        }
        Problem::Growth { before, after, growth, allowed } => {
            format!("The allocated peak went from {before} to {after}: {}, and {allowed} is allowed.", percent(*growth))
        }
        Problem::UnknownNode(sentence) => sentence.clone(),
        Problem::NotAnalysed(error) => {
            let message = error.to_string();
            message.strip_prefix(&format!("{}: ", check.path)).unwrap_or(&message).to_owned()
        }
        Problem::BaseNotAnalysed(error) => format!("The base could not be analysed: {error}."),
    }
}

pub(super) fn note_sentence(check: &CheckResult, note: &Note) -> String {
    match note {
        Note::Tight => verdict_sentence(check),
        Note::NoBase => "Growth was not checked: give --base, or write a baseline with --update-baseline.".to_owned(),
        Note::BaseNotAnalysed(error) => format!("The base could not be analysed: {error}."),
        Note::OtherSettings(flags) => format!("The baseline was made with other settings: {flags}"),
        Note::Accepted => "The baseline accepts this growth.".to_owned(),
    }
}

fn verdict_sentence(check: &CheckResult) -> String {
    check.report.as_ref().map(headline).unwrap_or_default()
}

pub(super) fn percent(growth: f64) -> String {
    match growth * 100.0 {
        0.0 => "unchanged".to_owned(),
        small if small.abs() < 0.1 => format!("{small:+.3}%"),
        percent => format!("{percent:+.1}%"),
    }
}
