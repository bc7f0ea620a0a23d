//! Reads an ONNX file into a [`Graph`], without touching its weights.
//!
//! [`skim`] seeks through the file and copies everything but the weights. prost decodes that copy,
//! and [`lower`] turns it into one flat graph in the current opset's form.

mod external;
mod fingerprint;
mod limits;
mod lower;
mod opset;
mod order;
mod proto;
mod skim;
mod sniff;
mod tensor;
mod weights;
mod wire;

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use prost::Message;

pub(crate) use fingerprint::fingerprint;

use crate::error::{Error, Result};
use crate::graph::Graph;

pub(crate) fn open(path: &Path) -> Result<Graph> {
    decode(&strip(path)?)
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Graph> {
    decode(&skim_or_identify(Cursor::new(bytes), None)?)
}

/// The bytes of an ONNX file that gives the same [`Graph`] as the one at `path`, and has no weights.
pub(crate) fn strip(path: &Path) -> Result<Vec<u8>> {
    if path.is_dir() {
        return Err(sniff::folder(path));
    }
    let mut file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.is_file() {
        return skim_or_identify(file, Some(path));
    }
    // A pipe cannot seek, so its start is checked and then it is parked in a temporary file.
    let mut head = Vec::new();
    file.by_ref().take(sniff::HEAD).read_to_end(&mut head).map_err(unreadable)?;
    sniff::by_content(&head).map_or(Ok(()), Err)?;
    let mut copy = tempfile::tempfile().map_err(unreadable)?;
    let copied = io::copy(&mut head.chain(file).take(limits::PIPED_BYTES + 1), &mut copy).map_err(unreadable)?;
    limits::check(copied, limits::PIPED_BYTES, "bytes in a pipe")?;
    skim_or_identify(copy, None)
}

/// Whether a file is an ONNX model from which [`strip`] would drop no weights, in it or in a data file beside it.
pub(crate) fn is_weightless(path: &Path) -> bool {
    let skimmed = File::open(path).map_err(unreadable).and_then(|file| skim::skim(file, path.parent()));
    skimmed.is_ok_and(|skimmed| !skimmed.had_weights)
}

fn skim_or_identify(mut source: impl Read + Seek, path: Option<&Path>) -> Result<Vec<u8>> {
    skim::skim(&mut source, path.and_then(Path::parent)).map(|skimmed| skimmed.bytes).map_err(|error| {
        let mut head = Vec::new();
        let read = source.rewind().and_then(|()| source.take(sniff::HEAD).read_to_end(&mut head));
        read.ok().and_then(|_| sniff::by_content(&head).or_else(|| sniff::by_name(path?))).unwrap_or(error)
    })
}

fn decode(skimmed: &[u8]) -> Result<Graph> {
    let model = proto::Model::decode(skimmed).map_err(|error| damaged(&error.to_string()))?;
    let mut graph = lower::lower(&model)?;
    weights::move_out_of_inputs(&mut graph);
    weights::replace_blanks(&mut graph);
    Ok(graph)
}

fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::io("no such file").with_hint("give the path of an .onnx file"),
        _ => Error::io(format!("cannot be read: {error}")),
    }
}

fn damaged(detail: &str) -> Error {
    Error::model(format!("not an ONNX model, or a damaged one: {detail}")).with_hint("export or download it again")
}
