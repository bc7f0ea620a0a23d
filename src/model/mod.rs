//! What a user opens: an ONNX file, a recording or a command, which [`Model::workload`] offers to the planner.

mod gaps;
mod notes;
mod onnx_model;
mod outline;
mod usual_loss;

use std::path::Path;

pub(crate) use onnx_model::OnnxModel;

use crate::error::{Error, Result};
use crate::recording::{self, Program, SavedRecording};
use crate::workload::Workload;

/// An ONNX model without its weights, or a recorded step. Load it once, then ask about any number of runs.
#[derive(Debug)]
pub struct Model {
    source: Source,
}

#[derive(Debug)]
enum Source {
    Onnx(Box<OnnxModel>),
    Recording(Box<SavedRecording>),
    Program(Box<Program>),
}

impl Model {
    /// Reads an ONNX file or a recording. Weights, inline or external, are not touched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        if let Some(bytes) = recording::read_if_recording(path.as_ref()).map_err(|error| error.at(&name))? {
            return Self::of_recording(&name, &bytes);
        }
        let graph = crate::onnx::open(path.as_ref()).map_err(|error| error.at(&name))?;
        Ok(Self { source: Source::Onnx(Box::new(OnnxModel::new(name, graph))) })
    }

    /// Reads the bytes of an ONNX file or a recording; `name` stands for it in reports and errors.
    pub fn from_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Self> {
        if recording::is_recording(bytes.as_ref()) {
            return Self::of_recording(name, bytes.as_ref());
        }
        let graph = crate::onnx::parse(bytes.as_ref()).map_err(|error| error.at(name))?;
        Ok(Self { source: Source::Onnx(Box::new(OnnxModel::new(name.to_owned(), graph))) })
    }

    fn of_recording(name: &str, bytes: &[u8]) -> Result<Self> {
        Ok(Self { source: Source::Recording(Box::new(SavedRecording::parse(name, bytes)?)) })
    }

    pub(crate) fn of_program(program: Program) -> Self {
        Self { source: Source::Program(Box::new(program)) }
    }

    /// The path or name that the model was loaded under.
    pub fn name(&self) -> &str {
        self.workload().name()
    }

    pub(crate) fn workload(&self) -> &dyn Workload {
        match &self.source {
            Source::Onnx(model) => &**model,
            Source::Recording(recording) => &**recording,
            Source::Program(program) => &**program,
        }
    }

    /// For the commands that are about the graph itself.
    pub(crate) fn onnx(&self) -> Result<&OnnxModel> {
        match &self.source {
            Source::Onnx(model) => Ok(model),
            Source::Recording(_) | Source::Program(_) => {
                Err(Error::option("this is a recording, which holds no graph")
                    .at(self.name())
                    .with_hint("`vramplan tensors` lists its tensors"))
            }
        }
    }

    /// Each spatial axis that an ONNX file declares; `None` for one that it leaves open. A recording has none open.
    pub(crate) fn declared_size(&self, run: &crate::run::Run) -> Vec<Option<u64>> {
        self.onnx().map(|model| model.shaper.file_size(run)).unwrap_or_default()
    }
}
