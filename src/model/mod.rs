//! What a user opens: an ONNX file, which [`Model::workload`] offers to the planner.

mod gaps;
mod onnx_model;
mod outline;
mod usual_loss;

use std::path::Path;

pub(crate) use onnx_model::OnnxModel;

use crate::error::Result;
use crate::workload::Workload;

/// An ONNX model without its weights. Load it once, then ask about any number of runs.
#[derive(Debug)]
pub struct Model {
    onnx: OnnxModel,
}

impl Model {
    /// Reads an ONNX file. The weights, inline or external, are not touched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let graph = crate::onnx::open(path.as_ref()).map_err(|error| error.at(&name))?;
        Ok(Self { onnx: OnnxModel::new(name, graph) })
    }

    /// Reads the bytes of an ONNX file; `name` stands for it in reports and errors.
    pub fn from_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Self> {
        let graph = crate::onnx::parse(bytes.as_ref()).map_err(|error| error.at(name))?;
        Ok(Self { onnx: OnnxModel::new(name.to_owned(), graph) })
    }

    /// The path or name that the model was loaded under.
    pub fn name(&self) -> &str {
        self.workload().name()
    }

    pub(crate) fn workload(&self) -> &dyn Workload {
        &self.onnx
    }

    /// For the commands that are about the file itself.
    pub(crate) fn onnx(&self) -> &OnnxModel {
        &self.onnx
    }
}
