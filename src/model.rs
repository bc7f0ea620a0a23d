//! A loaded model, and the path from it to the trace of one run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::cards::Architecture;
use crate::error::Result;
use crate::graph::{Graph, NodeId};
use crate::network::{Layer, Network, Op};
use crate::recover::recover;
use crate::run::{FoldedNorm, Framework, Keras, Loss, Mode, Run};
use crate::runtime::{self, Job, Traced};
use crate::shape::{Shaper, Shapes};
use crate::trace::{LayerId, Trace};

/// An ONNX model without its weights. Load it once, then ask about any number of runs.
#[derive(Debug)]
pub struct Model {
    name: String,
    graph: Graph,
    shaper: Shaper,
    networks: Mutex<Vec<(Reading, Arc<Network>)>>,
}

/// The options that decide which network is recovered from a file.
type Reading = (Framework, Mode, FoldedNorm, Option<Keras>, Vec<String>);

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
    pub fn from_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Self> {
        Self::new(name.to_owned(), crate::onnx::parse(bytes.as_ref()))
    }

    fn new(name: String, graph: Result<Graph>) -> Result<Self> {
        let graph = graph.map_err(|error| error.at(&name))?;
        let shaper = Shaper::new(&graph).map_err(|error| error.at(&name))?;
        Ok(Self { name, graph, shaper, networks: Mutex::default() })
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
    pub(crate) fn step(&self, run: &Run, architecture: Architecture) -> Result<Step> {
        let framework = self.framework(run);
        run.refuse_unused(framework)?;
        let shapes = self.shapes(run)?;
        let validation =
            run.validation().map(|run| self.shapes(&run).map_err(|error| error.at("validation"))).transpose()?;
        let network = self.network(&shapes, framework, run)?;
        let loss = run.loss.unwrap_or_else(|| runtime::usual_loss(&network, &shapes));
        let (graph, validation) = (&self.graph, validation.as_ref());
        let job = Job { graph, network: &network, shapes: &shapes, validation, run, loss, architecture };
        let Traced { trace, assumptions, doubt, unknown } =
            runtime::trace(&job, framework).map_err(|error| error.at(&self.name))?;
        let gaps = self.gaps(&network, &shapes, unknown);
        Ok(Step { doubt: doubt + network.doubt, network, shapes, trace, framework, loss, assumptions, gaps })
    }

    fn network(&self, shapes: &Shapes, framework: Framework, run: &Run) -> Result<Arc<Network>> {
        let reading = (framework, run.mode, run.folded_norm, run.keras, run.dropout.clone());
        let mut networks = self.networks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, network)) = networks.iter().find(|(known, _)| *known == reading) {
            return Ok(network.clone());
        }
        let network = Arc::new(recover(&self.graph, shapes, framework, run).map_err(|error| error.at(&self.name))?);
        // Missing shapes leave holes in a network, and another size might fill them.
        if shapes.unknown.is_empty() {
            networks.push((reading, network.clone()));
        }
        Ok(network)
    }

    /// Every node that keeps the trace from being whole, in the file's order.
    fn gaps(&self, network: &Network, shapes: &Shapes, unknown: Vec<(LayerId, String)>) -> Vec<Gap> {
        let is_shaped = |layer: &&Layer| {
            layer.inputs.iter().chain(&layer.outputs).all(|&tensor| network.tensor(tensor).shape_in(shapes).is_some())
        };
        let unshaped = network.layers.iter().find(|layer| !is_shaped(layer));
        let mut reasons: BTreeMap<NodeId, String> = BTreeMap::new();
        reasons.extend(unknown.into_iter().map(|(layer, reason)| (network.layer(layer).node, reason)));
        reasons.extend(network.layers.iter().filter_map(|layer| match &layer.op {
            Op::Unknown(reason) if !reason.is_empty() => Some((layer.node, reason.clone())),
            Op::Unknown(_) if is_shaped(&layer) => {
                Some((layer.node, "its axes are not known before it runs".to_owned()))
            }
            _ => None,
        }));
        if let Some(layer) = unshaped {
            reasons.extend(shapes.unknown.iter().cloned());
            if reasons.is_empty() {
                reasons.insert(layer.node, "its shape is not known".to_owned());
            }
        }
        let gap =
            |(id, reason)| Gap { node: self.graph.node(id).name.clone(), op: self.graph.node(id).op.clone(), reason };
        reasons.into_iter().map(gap).collect()
    }
}
