//! The path from an ONNX graph to the trace of one run.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::gaps::gaps;
use super::outline::outline;
use super::usual_loss::usual_loss;
use crate::cards::Architecture;
use crate::error::Result;
use crate::graph::Graph;
use crate::guess::Guess;
use crate::network::Network;
use crate::recover::{Exporter, Reading, recover};
use crate::run::{Framework, Loss, Mode, Run, Setting};
use crate::runtime::{self, Job, Runtime, Simulation};
use crate::shape::{Shaper, Shapes};
use crate::trace::Sites;
use crate::workload::{Extent, Outline, Recipe, Step, Workload};

#[derive(Debug)]
pub(crate) struct OnnxModel {
    name: String,
    pub graph: Graph,
    pub shaper: Shaper,
    exporter: Exporter,
    /// `None` if the graph takes none of the usual sizes.
    canonical: OnceLock<Option<Shapes>>,
    networks: Mutex<Vec<(Reading, Arc<Recovered>)>>,
}

#[derive(Debug)]
struct Recovered {
    network: Network,
    sites: Arc<Sites>,
}

impl OnnxModel {
    pub fn new(name: String, graph: Graph) -> Self {
        Self {
            name,
            shaper: Shaper::new(&graph),
            exporter: Exporter::of(&graph),
            graph,
            canonical: OnceLock::new(),
            networks: Mutex::default(),
        }
    }

    /// The shape of every value at the run's batch and size.
    pub fn shapes(&self, run: &Run) -> Result<Shapes> {
        self.shaper.infer(&self.graph, run).map_err(|error| error.at(&self.name))
    }

    /// Traces one run as `runtime` would make it.
    pub fn step_under(&self, runtime: &dyn Runtime, run: &Run, architecture: Architecture) -> Result<Step> {
        run.refuse_unused(runtime.id(), runtime.options())?;
        let shapes = self.shapes(run)?;
        let validation =
            run.validation().map(|run| self.shapes(&run).map_err(|error| error.at("validation"))).transpose()?;
        let Recovered { network, sites } = &*self.recovered(&shapes, run)?;
        let loss = run.loss.unwrap_or_else(|| usual_loss(network, &shapes));
        let job = Job { network, sites, shapes: &shapes, validation: validation.as_ref(), run, loss, architecture };
        let Simulation { trace, guesses, warnings, unknown } =
            runtime.simulate(&job).map_err(|error| error.at(&self.name))?;
        let loss_guess = (run.mode == Mode::Train && run.loss.is_none()).then(|| {
            Guess::new("loss", format!("the loss is {loss}, going by the form of the output (--loss)"))
                .settled_by("--loss")
        });
        let in_training = |value: String| (run.mode == Mode::Train).then_some(value);
        Ok(Step {
            trace,
            recipe: Recipe {
                mode: run.mode,
                precision: run.precision.to_string(),
                optimizer: in_training(run.optimizer.to_string()),
                loss: in_training(loss.to_string()),
            },
            covers: covers(run.mode, loss),
            warnings: [run.ignored_in_inference(), warnings].concat(),
            restored: network.restored.clone(),
            gaps: gaps(&self.graph, network, &shapes, unknown),
            guesses: [shapes.guesses, network.guesses.clone(), Vec::from_iter(loss_guess), guesses].concat(),
            extent: Extent { batch: shapes.batch, size: shapes.size },
            ..Step::default()
        })
    }

    /// The network comes from the canonical shapes, and so is the same whatever was asked before.
    fn recovered(&self, shapes: &Shapes, run: &Run) -> Result<Arc<Recovered>> {
        let reading = Reading::of(run);
        let recover_from = |shapes: &Shapes| -> Result<Arc<Recovered>> {
            let network =
                recover(&self.graph, shapes, self.exporter, &reading).map_err(|error| error.at(&self.name))?;
            Ok(Arc::new(Recovered { sites: Arc::new(network.sites()), network }))
        };
        // A network names axes by number, so it does not suit a run in which some tensor has more or fewer.
        let canonical = self.canonical.get_or_init(|| self.shaper.canonical(&self.graph));
        let Some(canonical) = canonical.as_ref().filter(|canonical| canonical.has_the_ranks_of(shapes)) else {
            return recover_from(shapes);
        };
        let mut networks = self.networks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, recovered)) = networks.iter().find(|(known, _)| *known == reading) {
            return Ok(recovered.clone());
        }
        let recovered = recover_from(canonical)?;
        networks.push((reading, recovered.clone()));
        Ok(recovered)
    }
}

/// What a trace from a file includes, and where to turn for the rest.
fn covers(mode: Mode, loss: Loss) -> String {
    let pass = match mode {
        Mode::Train => format!(", one forward and backward pass, and the {loss} loss"),
        Mode::Infer => " and one forward pass".to_owned(),
    };
    format!(
        "One network{pass}. Anything more in the step, such as a second network, is left out: for PyTorch, record \
         it with `vramplan check -- python train.py`."
    )
}

impl Workload for OnnxModel {
    fn name(&self) -> &str {
        &self.name
    }

    /// The one that the run names, or else the one that the exporter belongs to.
    fn runtime(&self, run: &Run) -> &'static dyn Runtime {
        runtime::of(run.framework.unwrap_or(match self.exporter {
            Exporter::Pytorch | Exporter::Other => Framework::Pytorch,
            Exporter::Tf2onnx => Framework::Tensorflow,
        }))
    }

    fn extent(&self, run: &Run) -> Result<Extent> {
        self.shapes(run).map(|shapes| Extent { batch: shapes.batch, size: shapes.size })
    }

    fn step(&self, run: &Run, architecture: Architecture) -> Result<Step> {
        self.step_under(self.runtime(run), run, architecture)
    }

    fn can_vary(&self, _setting: Setting) -> bool {
        true
    }

    fn outline(&self, run: &Run) -> Result<Option<Outline>> {
        let shapes = self.shapes(run)?;
        Ok(Some(outline(&self.recovered(&shapes, run)?.network, &shapes)))
    }
}
