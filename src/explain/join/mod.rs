//! Joins a log to the network that it came from.

mod infer;
mod locate;

use serde::Serialize;

use super::Explanation;
use super::diagnose::room;
use super::log::{Failure, Source};
use crate::cards;
use crate::error::Result;
use crate::model::Model;
use crate::plan::{Moment, Planner, Report};
use crate::run::{Framework, Precision, Run};
use crate::units::Bytes;

/// A smaller difference between the logged use and the predicted is the model's own error.
const NOTABLE_SHARE: u64 = 10;

/// The run that the log is about, as the model predicts it.
#[derive(Debug, Serialize)]
pub(super) struct Joined {
    pub batch: u64,
    pub size: Vec<u64>,
    /// The layer that failed.
    pub layer: Option<String>,
    /// The allocation of the predicted step that matches the failed one.
    pub at: Option<Moment>,
    /// What the model holds there; if there is no such place, at its peak.
    pub predicted_in_use: Bytes,
    /// What the log shows in use beyond that, if it is notable.
    pub unaccounted: Option<Bytes>,
    /// At this size, within the log's limit; 0 if none fits.
    pub largest_batch: Option<u64>,
    /// At this batch, within the log's limit.
    pub largest_size: Option<Vec<u64>>,
    /// What was taken from the log, as sentences.
    pub inferred: Vec<String>,
    pub check: Report,
}

impl Explanation {
    /// Adds what the model tells. What `run` leaves open is taken from the log.
    pub(crate) fn join(&mut self, model: &Model, run: &Run) -> Result<()> {
        let Some(failure) = &self.record else { return Ok(()) };
        if failure.on_host || failure.source == Source::OnnxRuntime {
            self.notes
                .push("The model is not used: it predicts PyTorch's and TensorFlow's memory on the card.".to_owned());
            return Ok(());
        }
        let mut inferred = Vec::new();
        let run = settings(model, run, failure, &mut inferred);
        let planner = Planner::new(model.workload(), &run)?;
        run.refuse_unused(planner.runtime.id(), planner.runtime.options())?;
        let run = match infer::batch_and_size(model, &planner, run, failure, &mut inferred) {
            Ok(run) => run,
            // The diagnosis stands without the model.
            Err(reason) => {
                self.notes.push(format!("The model is not used: {reason}."));
                return Ok(());
            }
        };
        let outcome = planner.outcome(&run)?;
        let place = locate::place(&outcome, failure);
        locate::label(&mut self.heap.holders, &outcome, place.map(|place| place.event));

        let predicted = place.map_or(outcome.peak.allocated.0, |place| place.in_use);
        let surplus =
            failure.in_use.and_then(|in_use| in_use.checked_sub(predicted).filter(|&it| it > in_use / NOTABLE_SHARE));
        let at = place.map(|place| outcome.moment(place.event));
        let named = locate::named_layer(&outcome.step.trace.sites, failure).map(str::to_owned);
        if named.is_none() && at.is_none() && failure.op.is_some() {
            self.notes.push("The failing operation is in no layer of this model. Is it the right file?".to_owned());
        }
        let can_search =
            planner.budget.capacity.is_some() && !planner.budget.is_nominal() && outcome.step.gaps.is_empty();
        let search = || (planner.largest_batch(&run).ok(), planner.largest_size(&run, &[]).ok());
        let (batch, size) = if can_search { search() } else { (None, None) };
        self.model = Some(Joined {
            batch: outcome.step.extent.batch,
            size: outcome.step.extent.size.clone(),
            // A size alone matches in many layers, so the log's own name comes first.
            layer: named.or_else(|| at.as_ref()?.layer.clone()),
            at,
            predicted_in_use: Bytes(predicted),
            unaccounted: surplus.map(Bytes),
            largest_batch: batch.map(|found| found.batch),
            largest_size: size.filter(|found| found.fixed.is_none()).and_then(|found| found.size),
            inferred,
            check: planner.report(&run, &outcome)?,
        });
        Ok(())
    }
}

/// The framework, the limit, the card and the precision.
fn settings(model: &Model, given: &Run, failure: &Failure, inferred: &mut Vec<String>) -> Run {
    let mut run = given.clone();
    let logged = match failure.source {
        Source::Pytorch => Some(Framework::Pytorch),
        Source::Tensorflow | Source::Xla => Some(Framework::Tensorflow),
        Source::Unknown | Source::OnnxRuntime => None,
    };
    run.framework = run.framework.or(logged);
    if let Some(room) = room(failure).filter(|&room| room > 0 && !run.gives_limit()) {
        run.memory = Some(Bytes(room));
        inferred.push(format!("The limit is the {} that the log shows could be had.", Bytes(room)));
    }
    let card = failure.device.name.as_deref().and_then(|name| cards::find(name).ok());
    run.gpu = run.gpu.or(card.map(|card| card.id));
    let mixed = match failure.dtype.as_deref() {
        Some("half" | "f16") => Some(Precision::AmpFp16),
        Some("bfloat16" | "bf16") => Some(Precision::AmpBf16),
        _ => None,
    };
    if let Some(precision) = mixed.filter(|_| run.precision == Precision::default()) {
        run.precision = precision;
        inferred.push(format!("The tensor's type means {precision}."));
    }
    // A compiled step fails as one block, and never on a single tensor.
    run.no_xla |= model.workload().runtime(&run).options().contains(&"--no-xla")
        && failure.source == Source::Tensorflow
        && failure.shape.is_some();
    run
}
