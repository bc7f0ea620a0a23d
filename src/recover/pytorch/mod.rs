//! Recovers a PyTorch model's modules, and the layers that an export in eval mode leaves out.

mod dropout;
mod folded;
mod modules;
mod origin;
mod rejoin;
mod unused;

use super::editor::Editor;
use super::signature::Signature;
use crate::graph::Graph;
use crate::network::Network;
use crate::run::Run;
use crate::shape::Shapes;
use modules::Modules;

pub(super) fn restore(
    network: Network,
    graph: &Graph,
    shapes: &Shapes,
    signature: &Signature<'_>,
    run: &Run,
) -> Network {
    let mut editor = Editor::new(network, shapes);
    rejoin::rejoin(&mut editor, graph);
    let folded = folded::find(&editor, graph, run.folded_norm);
    let mut network = editor.finish();
    let mut modules = Modules::default();
    modules.place(&mut network, graph, signature);
    folded.restore(&mut network, &mut modules, graph, shapes, signature);
    dropout::restore(&mut network, &mut modules, graph, run);
    unused::report(&mut network, &modules, signature);
    modules.into_blocks(&mut network);
    network
}

/// `3 layers`, `1 layer`.
fn layers(count: usize) -> String {
    format!("{count} layer{}", if count == 1 { "" } else { "s" })
}
