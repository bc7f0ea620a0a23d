//! Reads an ONNX file into a [`Graph`], without touching its weights.

use std::path::Path;

use crate::error::{Error, Result};
use crate::graph::Graph;

pub(crate) fn open(_path: &Path) -> Result<Graph> {
    Err(Error::model("not readable"))
}

pub(crate) fn parse(_bytes: bytes::Bytes) -> Result<Graph> {
    Err(Error::model("not readable"))
}
