//! Works out the shape of every value, at any batch and size.

mod call;
mod elements;
mod inputs;
mod layout;
mod rules;
mod table;
mod trial;

use call::{Output, Rule, Stop};
use inputs::Inputs;
use table::Table;
pub(crate) use trial::Trial;

use crate::error::{Error, Result};
use crate::graph::{DType, Elements, Graph, NodeId, ValueId};
use crate::run::{InputLayout, Run};

/// What is worked out once for a graph: each node's rule, and how baked constants follow the input.
#[derive(Debug)]
pub(crate) struct Shaper {
    /// For each node, its rule or the reason that it has none.
    rules: Vec<Result<Rule, &'static str>>,
    stored: Table,
    inputs: Inputs,
}

impl Shaper {
    pub fn new(graph: &Graph) -> Result<Self> {
        let rules = graph.nodes.iter().map(|node| rules::find(&node.op)).collect();
        Ok(Self { rules, stored: Table::of_stored_values(graph), inputs: Inputs::new(graph) })
    }

    /// The batch that the file fixes.
    pub fn file_batch(&self) -> Option<u64> {
        self.inputs.file_batch()
    }

    /// One entry for each spatial axis of the main input: its length, if the file fixes it.
    pub fn file_size(&self, run: &Run) -> Vec<Option<u64>> {
        self.inputs.file_size(run.input_layout)
    }

    /// Reads the run's `batch`, `size`, `input` and `input_layout`. A size that the network cannot
    /// take is an error of kind `Shape`.
    pub fn infer(&self, graph: &Graph, run: &Run) -> Result<Shapes> {
        let binding = self.inputs.bind(graph, run)?;
        let mut table = self.stored.clone();
        let mut layouts = Vec::new();
        for (input, shape) in self.inputs.all.iter().zip(binding.shapes) {
            let name = &graph.value(input.value).name;
            table::check(&shape, input.dtype).map_err(|stop| stop.into_error().at(format_args!("input '{name}'")))?;
            layouts.extend(input.channel_axis(shape.len(), run.input_layout).map(|axis| {
                (
                    input.value,
                    if axis + 1 == shape.len() { InputLayout::ChannelsLast } else { InputLayout::ChannelsFirst },
                )
            }));
            table.set(input.value, Output::new(shape, input.dtype));
        }

        let mut unknown = Vec::new();
        let mut branches = graph.branches.iter().peekable();
        for (index, (node, rule)) in graph.nodes.iter().zip(&self.rules).enumerate() {
            let id = NodeId(index as u32);
            while let Some(branch) = branches.next_if(|branch| branch.first_node == id) {
                check_branch(&table, branch)?;
            }
            match rule
                .map_err(|reason| Stop::Unknown(reason.to_owned()))
                .and_then(|rule| table.apply(graph, node, rule))
            {
                Ok(()) => {}
                Err(Stop::Unknown(reason)) => unknown.push((id, reason)),
                Err(stop) => return Err(stop.into_error().at(format_args!("node '{}' ({})", node.name, node.op))),
            }
        }
        branches.try_for_each(|branch| check_branch(&table, branch))?;
        Ok(Shapes {
            batch: binding.batch,
            size: binding.size,
            assumptions: binding.assumptions,
            unknown,
            layouts,
            table,
        })
    }
}

fn check_branch(table: &Table, branch: &crate::graph::Branch) -> Result<()> {
    if table.truth(branch.condition).is_none_or(|holds| holds == branch.holds) {
        return Ok(());
    }
    Err(Error::shape(format!("node '{}' (If) takes its other branch at this batch and size", branch.name))
        .with_hint("export the model with this batch and size fixed"))
}

/// The shapes of one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shapes {
    pub batch: u64,
    /// Every spatial axis of the main input.
    pub size: Vec<u64>,
    /// Defaults and guesses, as sentences for the report.
    pub assumptions: Vec<String>,
    /// Each node whose own rule is missing or cannot answer, with the reason.
    pub unknown: Vec<(NodeId, String)>,
    layouts: Vec<(ValueId, InputLayout)>,
    table: Table,
}

impl Shapes {
    pub fn shape(&self, value: ValueId) -> Option<&[u64]> {
        self.table.shape(value)
    }

    pub fn dtype(&self, value: ValueId) -> Option<DType> {
        Some(self.table.get(value)?.dtype)
    }

    /// The elements of a small tensor that is stored, or computed from stored ones and shapes.
    pub fn elements(&self, value: ValueId) -> Option<&Elements> {
        self.table.elements(value)
    }

    /// The layout of a graph input that has spatial axes.
    pub fn layout(&self, input: ValueId) -> Option<InputLayout> {
        self.layouts.iter().find(|(value, _)| *value == input).map(|&(_, layout)| layout)
    }
}
