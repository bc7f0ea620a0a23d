//! `vramplan strip`.

use std::path::PathBuf;

use super::{Answer, Status};
use crate::error::Result;
use crate::model::Model;
use crate::onnx;
use crate::output::{self, Kind, Output};
use crate::report::escape;
use crate::units::Bytes;

/// Write a copy of a model without its weights, small enough to commit, that gives the same reports
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vramplan strip resnet50.onnx
  vramplan strip build/unet.onnx -o models/unet.onnx")]
pub(super) struct Args {
    /// The ONNX file
    model: PathBuf,

    /// Where to write the copy [default: MODEL.stripped.onnx]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> Result<Answer> {
    let name = args.model.to_string_lossy();
    let stripped = onnx::strip(&args.model).map_err(|error| error.at(&name))?;
    // A file that would not load is refused here, not after it has been committed.
    Model::from_bytes(&name, &stripped)?;
    let path = args.output.unwrap_or_else(|| args.model.with_extension("stripped.onnx"));
    let text = format!("Wrote {}, {}.\n", escape::terminal(&path.to_string_lossy()), Bytes(stripped.len() as u64));
    let kind = Kind { name: "a model without weights", is_replaceable: onnx::is_weightless };
    output::write(&[Output { path, content: stripped, kind }], &[args.model])?;
    Ok(Answer { text, status: Status::Clear })
}
