//! Memory over the step that holds the peak.

use std::ops::Range;

use super::holdings::{Part, phase_name};
use super::outcome::Outcome;
use crate::recover::LayerId;
use crate::step::{Activity, Event, Trace};

/// One point for each operation of the step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    pub points: Vec<Point>,
    /// The point that holds the peak.
    pub peak: usize,
}

/// The moment of one operation at which the most is alive.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    /// In the order of [`Part::ALL`].
    pub parts: [u64; Part::ALL.len()],
    pub phase: &'static str,
    pub layer: Option<LayerId>,
    pub operation: &'static str,
}

impl Point {
    pub fn total(&self) -> u64 {
        self.parts.iter().sum()
    }
}

impl Outcome {
    pub(crate) fn timeline(&self) -> Timeline {
        let trace = &self.step.trace;
        let shown = trace.activity_at(self.replay.peak_event).step;
        let mut refused = vec![false; trace.buffers.len()];
        self.replay.refused.iter().for_each(|id| refused[id.0 as usize] = true);
        let mut timeline = Timeline::default();
        let mut live = [0; Part::ALL.len()];
        for (activity, events) in spans(trace) {
            let mut highest: Option<[u64; Part::ALL.len()]> = None;
            for &event in &trace.events[events.clone()] {
                let (Event::Allocate(id) | Event::Free(id)) = event;
                let buffer = trace.buffer(id);
                let bytes = if refused[id.0 as usize] { 0 } else { buffer.bytes };
                let part = &mut live[Part::of(buffer.kind) as usize];
                *part = if event == Event::Allocate(id) { *part + bytes } else { *part - bytes };
                if highest.is_none_or(|parts| parts.iter().sum::<u64>() < live.iter().sum()) {
                    highest = Some(live);
                }
            }
            if let Some(parts) = highest.filter(|_| activity.step == shown) {
                if events.contains(&self.replay.peak_event) {
                    timeline.peak = timeline.points.len();
                }
                let (phase, layer, operation) = (phase_name(activity.phase), activity.layer, activity.operation);
                timeline.points.push(Point { parts, phase, layer, operation });
            }
        }
        timeline
    }
}

/// Each activity of a trace, with its events.
pub(super) fn spans(trace: &Trace) -> impl Iterator<Item = (Activity, Range<usize>)> {
    let ends = trace.spans.iter().skip(1).map(|span| span.first_event).chain([trace.events.len()]);
    trace.spans.iter().zip(ends).map(|(span, end)| (span.activity, span.first_event..end))
}
