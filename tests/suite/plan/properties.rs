//! Over random networks and budgets, whatever is recommended passes `check`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use vramplan::{Bytes, Framework, Keras, Mode, Model, Optimizer, Precision, Run, Share, Size, Verdict, check};

use super::nets::{MIB, model, plain, unet};

#[derive(Clone, Debug)]
struct Case {
    has_skips: bool,
    depth: u32,
    width: i64,
    run: Run,
}

prop_compose! {
    fn cases()(
        (has_skips, depth, width) in (any::<bool>(), 1..4u32, 4..48i64),
        (batch, height, aspect) in (1..24u64, 4..40u64, 1..3u64),
        (memory, margin) in (60..1500u64, prop::option::of(0..20u32)),
        flavour in 0..5,
        (amp, sgd, infer) in (any::<bool>(), any::<bool>(), prop::bool::weighted(0.15)),
    ) -> Case {
        let mut run = Run::default();
        (run.batch, run.size) = (Some(batch), Some(Size(vec![height * 8, height * 8 * aspect])));
        (run.memory, run.margin) = (Some(Bytes(memory * MIB)), margin.map(|percent| Share(f64::from(percent) / 100.0)));
        run.framework = Some(if flavour < 2 { Framework::Pytorch } else { Framework::Tensorflow });
        (run.expandable_segments, run.memory_growth) = (flavour == 1, flavour == 3);
        run.keras = (flavour == 4).then_some(Keras::Three);
        run.precision = if amp { Precision::AmpFp16 } else { Precision::Fp32 };
        run.optimizer = if sgd && !infer { Optimizer::SgdMomentum } else { Optimizer::Adam };
        run.mode = if infer { Mode::Infer } else { Mode::Train };
        Case { has_skips, depth, width, run }
    }
}

impl Case {
    fn model(&self) -> Model {
        model(&if self.has_skips { unet(self.depth, self.width) } else { plain(self.depth as usize * 2, self.width) })
    }

    fn verdict(&self, model: &Model, change: impl FnOnce(&mut Run)) -> Option<Verdict> {
        let mut run = self.run.clone();
        change(&mut run);
        vramplan::sweep(model, &run, &[], &[]).unwrap().runs[0].verdict
    }
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_recommended_batch_fits(case in cases()) {
        let model = case.model();
        let found = vramplan::largest_batch(&model, &case.run).unwrap();
        let fits = |batch| case.verdict(&model, |run| run.batch = Some(batch)) == Some(Verdict::Fits);
        prop_assert!(found.batch > 0 || !fits(1));
        for batch in [Some(found.batch), found.multiple_of_8, found.power_of_two].into_iter().flatten() {
            prop_assert!(batch == 0 || fits(batch), "{batch}");
        }
        prop_assert!(!fits(found.batch + 1 + found.batch / 10), "{} is far from the largest", found.batch);
    }

    #[test]
    fn every_recommended_size_fits(case in cases()) {
        let model = case.model();
        let size = vramplan::largest_size(&model, &case.run, &[]).unwrap().size;
        let fits = |size| case.verdict(&model, |run| run.size = Some(Size(size))) == Some(Verdict::Fits);
        match size {
            Some(size) => prop_assert!(fits(size)),
            None => prop_assert!(!fits(vec![16, 16])),
        }
    }

    #[test]
    fn every_remedy_has_the_verdict_that_it_claims(case in cases()) {
        let model = case.model();
        let report = check(&model, &case.run).unwrap();
        prop_assert_eq!(report.verdict == Some(Verdict::Fits), report.remedies.is_empty());
        for remedy in report.remedies {
            let verdict = case.verdict(&model, |run| *run = remedy.run.clone());
            prop_assert_eq!(verdict, Some(remedy.verdict), "{}", remedy.change);
        }
    }

    /// The second replay is skipped where it would repeat the first, which must change no verdict.
    #[test]
    fn fits_means_that_both_capacities_succeed(case in cases(), percent in 0..60u64) {
        let (model, memory) = (case.model(), case.run.memory.unwrap().0 / 100 * 100);
        let at = |memory: u64, percent: u64| {
            case.verdict(&model, |run| (run.memory, run.margin) = (Some(Bytes(memory)), Some(Share(percent as f64 / 100.0))))
        };
        let expected = match [memory, memory / 100 * (100 - percent)].map(|memory| at(memory, 0) == Some(Verdict::Fits)) {
            [true, true] => Verdict::Fits,
            [true, false] => Verdict::Tight,
            [false, _] => Verdict::Oom,
        };
        prop_assert_eq!(at(memory, percent), Some(expected));
    }
}
