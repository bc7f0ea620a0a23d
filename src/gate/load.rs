//! The one place where the gate opens a model's file.

use std::path::Path;

use crate::error::Result;
use crate::model::Model;

/// Opens `file` under `name`, the path that the gate's file gives, so that reports are the same from any folder.
pub(super) fn load(name: &str, file: &Path) -> Result<Model> {
    if let Some(bytes) = crate::recording::read_if_recording(file).map_err(|error| error.at(name))? {
        return Model::from_bytes(name, bytes);
    }
    let graph = crate::onnx::strip(file).map_err(|error| error.at(name))?;
    Model::from_bytes(name, graph)
}
