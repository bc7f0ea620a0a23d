//! `vramplan check`.

use std::path::PathBuf;

use super::{Answer, Status};
use crate::cards;
use crate::error::Result;
use crate::model::Model;
use crate::plan::{Budget, Planner, Verdict};
use crate::report;
use crate::run::{Run, RunFlags};

/// Say whether a run fits; if not, where it fails and what would help
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramplan check unet.onnx --gpu rtx3070 --batch 2 --size 1024
  vramplan check resnet50.onnx --memory 10GiB --batch 128 --precision amp-fp16 --format json")]
pub(super) struct Args {
    /// The ONNX file
    model: PathBuf,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    run: RunFlags,
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Format {
    #[default]
    Text,
    Json,
}

pub(super) fn run(args: Args) -> Result<Answer> {
    let (model, run) = (Model::open(&args.model)?, Run::from(args.run));
    let planner = planner(&model, &run)?;
    let outcome = planner.outcome(&run)?;
    let report = planner.report(&run, &outcome)?;
    let text = match args.format {
        Format::Text => report::check::text(&report),
        Format::Json => report::json(&report),
    };
    Ok(Answer { text, status: status(report.verdict) })
}

/// Plans for the card that the run names, or else for this machine's.
pub(super) fn planner<'a>(model: &'a Model, run: &Run) -> Result<Planner<'a>> {
    Planner::on(model, run, Budget::card_of(run, cards::detect)?)
}

pub(super) fn status(verdict: Option<Verdict>) -> Status {
    match verdict {
        None | Some(Verdict::Fits | Verdict::Tight) => Status::Clear,
        Some(Verdict::Oom) => Status::Finding,
        Some(Verdict::Unknown) => Status::NoAnswer,
    }
}
