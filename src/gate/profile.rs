//! What is compared between two versions of a model: the peak, the largest batch, and each layer's memory.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::{Model, Step};
use crate::network::{Layer, Origin};
use crate::plan::{Outcome, Peak, Planner, Report};
use crate::run::Run;
use crate::trace::Kind;
use crate::units::{Bytes, spell};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Profile {
    #[serde(flatten)]
    pub figures: Figures,
    pub layers: Vec<Footprint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub batch: u64,
    pub size: Vec<u64>,
    pub peak: Peaks,
    /// `None` without a card.
    pub largest_batch: Option<u64>,
}

/// The fields of [`Peak`], in a form that can be read back from a baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Peaks {
    pub tensors: Bytes,
    pub allocated: Bytes,
    pub reserved: Bytes,
    pub device: Bytes,
}

impl From<Peak> for Peaks {
    fn from(Peak { tensors, allocated, reserved, device }: Peak) -> Self {
        Self { tensors, allocated, reserved, device }
    }
}

/// One layer. A baseline holds it as a list, to keep it on one line.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Footprint {
    pub name: String,
    pub op: String,
    /// The shape of its first parameter; empty if it has none.
    pub weight: String,
    pub output: String,
    /// The most that its own tensors hold at once. Unlike its share of the peak, this does not jump
    /// when a change elsewhere moves the peak to another moment of the step.
    pub bytes: Bytes,
}

/// One run of one model.
pub(super) struct Analysis<'a> {
    pub planner: Planner<'a>,
    pub report: Report,
    /// `None` if part of the graph could not be analysed.
    pub profile: Option<Profile>,
}

impl<'a> Analysis<'a> {
    pub fn new(model: &'a Model, run: &Run) -> Result<Self> {
        let planner = Planner::new(model, run)?;
        let outcome = planner.outcome(run)?;
        let report = planner.diagnosis(run, &outcome);
        let profile = outcome.step.gaps.is_empty().then(|| Profile::new(&planner, run, &outcome));
        Ok(Self { planner, report, profile })
    }

    /// The nodes that could not be analysed, as sentences.
    pub fn gaps(&self) -> impl Iterator<Item = &str> {
        let unknown = self.report.findings.iter().filter(|finding| finding.rule == "unknown-operator");
        unknown.map(|finding| finding.message.as_str())
    }
}

impl Profile {
    /// The profile of a model that must be analysed whole.
    pub(super) fn of(model: &Model, run: &Run) -> Result<Self> {
        let analysis = Analysis::new(model, run)?;
        let gap = Error::model(analysis.gaps().next().unwrap_or_default().trim_end_matches('.')).at(model.name());
        analysis.profile.ok_or(gap)
    }

    fn new(planner: &Planner, run: &Run, outcome: &Outcome) -> Self {
        let Outcome { step, peak, .. } = outcome;
        let figures = Figures {
            batch: step.shapes.batch,
            size: step.shapes.size.clone(),
            peak: (*peak).into(),
            largest_batch: planner.largest_batch(run).ok().map(|largest| largest.batch),
        };
        let layers = step.network.layers.iter().zip(most_held(step)).filter(|&(_, bytes)| bytes > 0);
        Self { figures, layers: layers.map(|(layer, bytes)| Footprint::new(step, layer, bytes)).collect() }
    }
}

impl Footprint {
    fn new(step: &Step, layer: &Layer, bytes: u64) -> Self {
        let tensor = |&id| step.network.tensor(id);
        let weight = layer.inputs.iter().map(tensor).find(|tensor| tensor.origin == Origin::Parameter);
        let [weight, output] = [weight, layer.outputs.first().map(tensor)]
            .map(|tensor| tensor.and_then(|tensor| tensor.shape_in(&step.shapes)).map(spell).unwrap_or_default());
        Self { name: layer.name.clone(), op: layer.op.name().to_owned(), weight, output, bytes: Bytes(bytes) }
    }
}

/// For each layer, the most that its tensors hold at one time.
fn most_held(step: &Step) -> Vec<u64> {
    let mut held = vec![(0, 0); step.network.layers.len()];
    for &event in &step.trace.events {
        let (buffer, allocated) = step.trace.change(event);
        // An activation's gradient is booked to the layer that reads the activation, and a library's
        // scratch space comes and goes with the card. Neither shows which layer changed.
        let is_own = buffer.kind.is_tensor() && buffer.kind != Kind::ActivationGradient;
        if let Some(layer) = buffer.layer.filter(|_| is_own) {
            let (now, most) = &mut held[layer];
            *now = if allocated { *now + buffer.bytes } else { *now - buffer.bytes };
            *most = (*now).max(*most);
        }
    }
    held.into_iter().map(|(_, most)| most).collect()
}
