//! `vramplan gate`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::{Answer, Status, progress};
use crate::error::Result;
use crate::gate::render::{Format, render};
use crate::gate::{self, CONFIG_FILE, Results};
use crate::report::escape;

/// Check that the models in vramplan.yaml keep their budgets
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramplan gate
  vramplan gate --base origin/main --format markdown
  vramplan gate --base origin/main --report junit=vramplan.xml
  vramplan gate --update-baseline")]
pub(super) struct Args {
    /// The gate's file, or the folder that holds it [default: vramplan.yaml]
    config: Option<PathBuf>,

    /// Compare each model with the same path at this git revision
    #[arg(long, value_name = "REV")]
    base: Option<String>,

    /// Write the present figures to the baseline file, which accepts any growth
    #[arg(long)]
    update_baseline: bool,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    /// Also write the report to a file, in a format of its own. Repeatable
    #[arg(long, value_name = "FORMAT=FILE", value_parser = report_file)]
    report: Vec<(Format, PathBuf)>,
}

fn report_file(text: &str) -> Result<(Format, PathBuf), String> {
    let parsed =
        text.split_once('=').and_then(|(format, file)| Some((Format::from_str(format, true).ok()?, file.into())));
    parsed.ok_or_else(|| "write it like junit=report.xml, with a format that --format takes".to_owned())
}

pub(super) fn run(args: Args) -> Result<Answer> {
    let config = match args.config {
        Some(file) if !file.is_dir() => file,
        folder => config_in(&folder.unwrap_or_default()),
    };
    let (results, written) =
        progress::spinning("checking", || gate::run(&config, args.base.as_deref(), args.update_baseline))?;
    for (format, file) in &args.report {
        gate::replace(file, anstream::adapter::strip_str(&render(&results, *format)).to_string().as_bytes())?;
    }
    if let Some(baseline) = written {
        // The report still goes out if standard error is closed.
        let _ = writeln!(std::io::stderr(), "Wrote {}.", escape::terminal(&baseline.to_string_lossy()));
    }
    Ok(answer(&results, args.format))
}

fn config_in(folder: &Path) -> PathBuf {
    let usual = folder.join(CONFIG_FILE);
    Some(usual.with_extension("yml")).filter(|short| short.exists() && !usual.exists()).unwrap_or(usual)
}

pub(super) fn answer(results: &Results, format: Format) -> Answer {
    let status = match results.status {
        gate::Status::Pass => Status::Clear,
        gate::Status::Fail => Status::Finding,
        gate::Status::Error => Status::NoAnswer,
    };
    Answer { text: render(results, format), status }
}
