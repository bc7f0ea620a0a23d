//! A loaded model, and the path from it to the trace of one run.

use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::recover::Network;
use crate::run::{Framework, Loss, Run};
use crate::shape::{Shaper, Shapes};
use crate::step::{Architecture, Trace};

/// An ONNX model without its weights. Load it once, then ask about any number of runs.
#[derive(Debug)]
pub struct Model {
    name: String,
    graph: Graph,
    shaper: Shaper,
}

/// One run of a model, traced but not yet put through an allocator.
#[derive(Debug)]
pub(crate) struct Step {
    pub network: Arc<Network>,
    pub shapes: Shapes,
    pub trace: Trace,
    pub framework: Framework,
    pub loss: Loss,
    /// Defaults and guesses, as sentences for the report. The network holds those about the file.
    pub assumptions: Vec<String>,
    /// The share of the peak by which all guesses, the network's too, could fall short.
    pub doubt: f64,
    /// What could not be analysed. If there is any, the trace is only a lower bound.
    pub gaps: Vec<Gap>,
}

/// A node with no shape rule or no backward rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub node: String,
    pub op: String,
    pub reason: String,
}

impl Model {
    /// Reads an ONNX file. The weights, inline or external, are not touched.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(path.display().to_string(), crate::onnx::open(path))
    }

    /// Reads the bytes of an ONNX file; `name` stands for it in reports and errors.
    pub fn from_bytes(name: &str, bytes: Vec<u8>) -> Result<Self> {
        Self::new(name.to_owned(), crate::onnx::parse(bytes.into()))
    }

    fn new(name: String, graph: Result<Graph>) -> Result<Self> {
        let graph = graph.map_err(|error| error.at(&name))?;
        let shaper = Shaper::new(&graph).map_err(|error| error.at(&name))?;
        Ok(Self { name, graph, shaper })
    }

    /// The path or name that the model was loaded under.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn shaper(&self) -> &Shaper {
        &self.shaper
    }

    /// The shape of every value at the run's batch and size.
    pub(crate) fn shapes(&self, run: &Run) -> Result<Shapes> {
        self.shaper.infer(&self.graph, run).map_err(|error| error.at(&self.name))
    }

    /// The framework that the run names, or else the one that made the file.
    pub(crate) fn framework(&self, run: &Run) -> Framework {
        let producer = self.graph.producer.to_lowercase();
        let from_tensorflow = ["tf2onnx", "keras", "tensorflow"].iter().any(|name| producer.contains(name));
        run.framework.unwrap_or(if from_tensorflow { Framework::Tensorflow } else { Framework::Pytorch })
    }

    /// Traces one run. Searches call this for every candidate, from many threads.
    pub(crate) fn step(&self, _run: &Run, _architecture: Architecture) -> Result<Step> {
        Err(Error::option("no framework is supported"))
    }
}
