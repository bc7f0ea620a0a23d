//! An answer never depends on what was asked before.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use vramplan::{Bytes, FoldedNorm, Framework, Mode, Model, Run, Size};

use super::nets::MIB;
use crate::common::{repo, vramplan};
use crate::random_networks::{KINDS, network};

const SHRINKS: &str = "tests/data/faults/shrinks.onnx";

prop_compose! {
    fn runs()(
        (batch, size) in (1..6u64, select(vec![2, 4, 32, 64, 512])),
        framework in select(vec![None, Some(Framework::Tensorflow)]),
        mode in select(vec![Mode::Train, Mode::Train, Mode::Infer]),
        folded_norm in select(vec![FoldedNorm::Auto, FoldedNorm::Auto, FoldedNorm::All, FoldedNorm::None]),
    ) -> Run {
        let mut run = Run::default();
        (run.batch, run.size, run.memory) = (Some(batch), Some(Size(vec![size])), Some(Bytes(256 * MIB)));
        (run.framework, run.mode, run.folded_norm) = (framework, mode, folded_norm);
        run
    }
}

/// The verdict, the peaks and all that they rest on; or the error.
fn answer(model: &Model, run: &Run) -> String {
    match vramplan::sweep(model, run, &[], &[]) {
        Ok(sweep) => serde_json::to_string(&sweep).unwrap(),
        Err(error) => error.to_string(),
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_used_model_agrees_with_a_fresh_one(
        steps in prop::option::of(prop::collection::vec((0..KINDS, 0..2usize, 0..64usize), 1..12)),
        runs in prop::collection::vec(runs(), 2..5),
    ) {
        let bytes = steps.map_or_else(|| std::fs::read(repo(SHRINKS)).unwrap(), |steps| {
            let mut net = network(&steps);
            net.model.producer_name = "another tool".into();
            net.bytes()
        });
        let open = || Model::from_bytes("net.onnx", &bytes).unwrap();
        let used = open();
        for run in &runs {
            prop_assert_eq!(answer(&used, run), answer(&open(), run));
        }
    }
}

#[test]
fn a_map_that_shrinks_to_one_pixel_is_not_taken_for_a_pooled_one() {
    let ask = |command, size| {
        let flags = ["--gpu", "t4", "--memory", "3GiB", "--batch", "64", "--format", "json"];
        vramplan(&[&[command, SHRINKS, "--size", size][..], &flags].concat()).json()
    };
    let (small, large) = (ask("check", "32"), ask("check", "1024"));
    assert_eq!((&small["restored"], &large["verdict"]), (&large["restored"], &"oom".into()));
    assert_eq!(ask("sweep", "32,1024")["runs"][1]["peak"], large["peak"]);
    assert_eq!(ask("sweep", "1024,32")["runs"][0]["peak"], large["peak"]);
}
