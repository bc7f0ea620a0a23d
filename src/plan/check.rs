//! The full report on one run.

use serde::Serialize;

use super::budget::{Budget, Limit};
use super::findings::{self, Finding};
use super::holdings::{Breakdown, Moment, layer_name, what};
use super::outcome::{Outcome, Peak, Planner, Verdict, margin};
use super::remedies::Remedy;
use crate::allocator::Failure;
use crate::cards;
use crate::error::Result;
use crate::model::{Model, Step};
use crate::run::{Framework, Mode, Run};
use crate::units::{Bytes, MIB};

/// How many cards are suggested when none is named.
const SUGGESTED_CARDS: usize = 3;

/// An idle card shows less than this as in use.
const NOTABLE_USE: u64 = 200 * MIB;

/// Whether a run fits, and why. It serializes to the fields of `vramplan check --format json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// `None` if the run names neither a card nor a memory size.
    pub verdict: Option<Verdict>,
    /// The most memory that the run holds.
    pub peak: Peak,
    /// What is to blame, the gravest first.
    pub findings: Vec<Finding>,
    /// For `oom` and `tight`: what would help. Those that fit come first, the least disturbing foremost.
    pub remedies: Vec<Remedy>,
    pub(crate) breakdown: Breakdown,
    pub(crate) peak_at: Moment,
    pub(crate) failure: Option<FailedAllocation>,
    /// With no card: the smallest that hold the run.
    pub(crate) cards: Vec<SuggestedCard>,
    #[serde(skip)]
    pub(crate) need: Bytes,
    /// Whether remedies and cards were looked for.
    #[serde(skip)]
    pub(crate) searched: bool,
    #[serde(flatten)]
    pub(crate) scenario: Scenario,
}

/// What an answer is about, with every default filled in.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Scenario {
    pub model: String,
    pub run: Settings,
    pub gpu: Option<String>,
    pub capacity: Option<Bytes>,
    pub limit: Option<Limit>,
    /// A fraction of the capacity.
    pub margin: f64,
    /// Whether guesses made the margin wider than usual.
    #[serde(skip)]
    pub is_widened: bool,
    /// The layers that the exporter had removed.
    pub restored: Vec<String>,
    pub assumptions: Vec<String>,
}

/// The main options of a run, spelt as their flags are.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Settings {
    #[serde(serialize_with = "as_flag")]
    pub framework: Framework,
    #[serde(serialize_with = "as_flag")]
    pub mode: Mode,
    pub batch: u64,
    pub size: Vec<u64>,
    pub precision: String,
    pub optimizer: Option<String>,
    pub loss: Option<String>,
}

/// The request that runs out of memory, and the state of the allocator then.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct FailedAllocation {
    pub at: Moment,
    pub layer: Option<String>,
    pub role: &'static str,
    /// The role and the shape, in words.
    #[serde(skip)]
    pub what: String,
    pub shape: Vec<u64>,
    pub dtype: &'static str,
    pub bytes: Bytes,
    /// The size that the framework's error would print.
    pub requested: Bytes,
    pub in_use: Bytes,
    pub largest_free: Bytes,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct SuggestedCard {
    /// For `--gpu`.
    pub gpu: String,
    pub name: String,
    pub capacity: Bytes,
}

/// Says whether `run` fits the card or the memory that it names; and if not, where it fails and what would help.
///
/// It never looks for a card on this machine. A graph that can be analysed only in part is no
/// error: its verdict is [`Verdict::Unknown`].
pub fn check(model: &Model, run: &Run) -> Result<Report> {
    Planner::new(model, run)?.check(run)
}

impl Report {
    /// The defaults and guesses that the report rests on, as sentences.
    pub fn assumptions(&self) -> impl Iterator<Item = &str> {
        self.scenario.restored.iter().chain(&self.scenario.assumptions).map(String::as_str)
    }
}

impl Planner<'_> {
    pub(super) fn check(&self, run: &Run) -> Result<Report> {
        self.report(run, &self.outcome(run)?)
    }

    /// The whole report, with the searches that it takes: remedies, or cards if none is named.
    pub(crate) fn report(&self, run: &Run, outcome: &Outcome) -> Result<Report> {
        let mut report = Report { searched: true, ..self.diagnosis(run, outcome) };
        if outcome.verdict.is_none() {
            report.cards = self.smallest_cards(run, outcome, SUGGESTED_CARDS)?;
        }
        report.remedies = self.remedies(run, outcome)?;
        Ok(report)
    }

    /// The report with its findings, but no remedies or cards. It runs the pipeline no more.
    pub(crate) fn diagnosis(&self, run: &Run, outcome: &Outcome) -> Report {
        let alive = outcome.alive_at_peak();
        let failure = outcome.failure.as_ref().filter(|_| outcome.verdict == Some(Verdict::Oom));
        Report {
            verdict: outcome.verdict,
            peak: outcome.peak,
            findings: findings::find(run, &self.budget, outcome, &alive),
            breakdown: outcome.breakdown(&alive),
            peak_at: outcome.moment(outcome.replay.peak_event),
            failure: failure.map(|failure| FailedAllocation::new(outcome, failure)),
            remedies: Vec::new(),
            cards: Vec::new(),
            need: outcome.need,
            searched: false,
            scenario: self.scenario(run, &outcome.step),
        }
    }

    pub(super) fn scenario(&self, run: &Run, step: &Step) -> Scenario {
        let Budget { card, capacity, limit, architecture, .. } = &self.budget;
        let in_training = |value: String| (run.mode == Mode::Train).then_some(value);
        let mut assumptions: Vec<_> = step
            .shapes
            .assumptions
            .iter()
            .chain(&step.network.guesses)
            .chain(&step.assumptions)
            .map(sentence)
            .collect();
        assumptions.extend(card.as_ref().and_then(|card| card.note.clone()));
        let busy = card.as_ref().and_then(|card| card.in_use).filter(|&bytes| bytes > NOTABLE_USE);
        if let Some(bytes) = busy.filter(|_| run.memory.is_none() && run.other_processes.is_none()) {
            assumptions.push(format!(
                "The card is free, though {} of it is in use now; --other-processes deducts that.",
                Bytes(bytes)
            ));
        }
        if card.is_none() {
            let (major, minor) = (architecture.0 / 10, architecture.0 % 10);
            assumptions
                .push(format!("The card is a recent one (compute capability {major}.{minor}); --gpu names another."));
        }
        Scenario {
            model: self.model.name().to_owned(),
            run: Settings {
                framework: step.framework,
                mode: run.mode,
                batch: step.shapes.batch,
                size: step.shapes.size.clone(),
                precision: run.precision.to_string(),
                optimizer: in_training(run.optimizer.to_string()),
                loss: in_training(step.loss.to_string()),
            },
            gpu: card.as_ref().map(|card| card.name.clone()),
            capacity: capacity.map(Bytes),
            limit: *limit,
            margin: (margin(run, step).0 * 1e6).round() / 1e6,
            is_widened: run.margin.is_none() && step.doubt >= 0.001,
            restored: step.network.restored.iter().map(sentence).collect(),
            assumptions,
        }
    }

    /// The smallest common cards on which the run `fits`, one of each size.
    pub(super) fn smallest_cards(&self, run: &Run, outcome: &Outcome, most: usize) -> Result<Vec<SuggestedCard>> {
        let framework = outcome.step.framework;
        let run = Run { memory: None, other_processes: None, ..run.clone() };
        let mut candidates: Vec<_> = cards::all().iter().filter(|card| card.usual && !card.shared).collect();
        candidates.retain(|card| card.capacity(framework) > outcome.peak.tensors.0);
        candidates.sort_by_key(|card| (card.gb, std::cmp::Reverse(card.architecture)));
        let mut steps: Vec<(_, Step)> = Vec::new();
        let (mut found, mut last_size) = (Vec::new(), 0);
        for card in candidates {
            if found.len() == most {
                break;
            } else if card.gb == last_size {
                continue;
            }
            let planner = Planner::on(self.model, &run, Some(card.clone()))?;
            if card.architecture != self.budget.architecture && steps.iter().all(|(key, _)| *key != card.architecture) {
                // An old card may lack what the run needs, such as bf16.
                let Ok(step) = planner.step(&run) else { continue };
                steps.push((card.architecture, step));
            }
            let step = steps.iter().find(|(key, _)| *key == card.architecture).map_or(&outcome.step, |(_, step)| step);
            if planner.fits(&run, step) {
                let capacity = Bytes(card.capacity(framework));
                found.push(SuggestedCard { gpu: card.id.clone(), name: card.name.clone(), capacity });
                last_size = card.gb;
            }
        }
        Ok(found)
    }
}

impl FailedAllocation {
    pub(super) fn new(outcome: &Outcome, failure: &Failure) -> Self {
        let buffer = outcome.step.trace.buffer(failure.buffer);
        Self {
            at: outcome.moment(failure.event),
            layer: layer_name(&outcome.step, buffer.layer),
            role: buffer.role,
            what: what(buffer),
            shape: buffer.shape.to_vec(),
            dtype: buffer.dtype.name(),
            bytes: Bytes(buffer.bytes),
            requested: Bytes(failure.requested),
            in_use: Bytes(failure.allocated),
            largest_free: Bytes(failure.largest_free),
        }
    }
}

/// With a full stop, and with a capital unless it begins with a name such as `conv1` or `cuDNN`.
fn sentence(text: impl AsRef<str>) -> String {
    let mut text = text.as_ref().trim_end_matches('.').to_owned() + ".";
    if text
        .split(' ')
        .next()
        .is_some_and(|word| !word.is_empty() && word.bytes().all(|letter| letter.is_ascii_lowercase()))
    {
        text[..1].make_ascii_uppercase();
    }
    text
}

fn as_flag<S: serde::Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
