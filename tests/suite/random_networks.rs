//! What must hold for any network, on both frameworks.

use std::collections::HashSet;

use crate::common::{Net, int, ints, text};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const CHANNELS: i64 = 8;
pub const KINDS: u8 = 14;

/// Each step adds a layer of some kind on one or two earlier results, all of one shape.
pub fn network(steps: &[(u8, usize, usize)]) -> Net {
    let mut net = Net::new();
    let input = net.input("x", &[-1, CHANNELS, -1, -1]);
    let mut results = vec![net.conv("stem", &input, [CHANNELS, CHANNELS, 3, 3], 1)];
    for (index, &(kind, a, b)) in steps.iter().enumerate() {
        let (a, b) = (&results[results.len() - 1 - a % results.len().min(2)], &results[b % results.len()]);
        results.push(layer(&mut net, &format!("layer{index}"), kind, a, b));
    }
    let head = net.conv("head", results.last().unwrap(), [2, CHANNELS, 1, 1], 1);
    net.output(&head);
    net
}

fn layer(net: &mut Net, name: &str, kind: u8, a: &str, b: &str) -> String {
    match kind {
        0 | 1 => net.conv(name, a, [CHANNELS, CHANNELS, 3, 3], 1),
        2 => {
            let [scale, bias, mean, variance] =
                ["w", "b", "m", "v"].map(|part| net.weight(&format!("{name}.{part}"), &[CHANNELS]));
            net.op("BatchNormalization", &[a, &scale, &bias, &mean, &variance], &[])
        }
        3 => net.op("Relu", &[a], &[]),
        4 => net.op("LeakyRelu", &[a], &[]),
        5 => net.op("Sigmoid", &[a], &[]),
        6 => net.op("Add", &[a, b], &[]),
        7 => net.op("Mul", &[a, b], &[]),
        8 => net.op("Dropout", &[a], &[]),
        9 => net.op("Softmax", &[a], &[int("axis", 1)]),
        10 => {
            let joined = net.op("Concat", &[a, b], &[int("axis", 1)]);
            net.conv(name, &joined, [CHANNELS, 2 * CHANNELS, 1, 1], 1)
        }
        11 => {
            let small = net.op("MaxPool", &[a], &[ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])]);
            let scales = net.floats(&[1.0, 1.0, 2.0, 2.0]);
            net.op("Resize", &[&small, "", &scales], &[text("mode", "nearest")])
        }
        12 => {
            let gate = net.op("GlobalAveragePool", &[a], &[]);
            net.op("Mul", &[&gate, b], &[])
        }
        _ => net.op("Transpose", &[a], &[ints("perm", &[0, 1, 3, 2])]),
    }
}

fn options() -> impl Strategy<Value = String> {
    let frameworks = prop::sample::select(vec![
        "--framework pytorch",
        "--framework pytorch --channels-last --ddp",
        "--framework pytorch --expandable-segments --val-batch 3",
        "--framework pytorch --checkpoint stem..head",
        "--framework tensorflow --keras 2",
        "--framework tensorflow --keras 3",
        "--framework tensorflow --keras 3 --no-xla --memory-growth",
    ]);
    let extras = prop::sample::subsequence(
        vec!["--precision amp-fp16", "--accumulate 2", "--ema", "--freeze stem", "--loss dice-ce"],
        0..3,
    );
    (frameworks, extras, 1..9u32, 4..80u32).prop_map(|(framework, extras, batch, half)| {
        format!("{framework} {} --batch {batch} --size {}", extras.join(" "), 2 * half)
    })
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

    #[test]
    fn buffers_are_freed_once_and_the_peaks_are_ordered(
        steps in prop::collection::vec((0..KINDS, 0..2usize, 0..64usize), 1..24),
        options in options(),
    ) {
        let (net, options) = (network(&steps), options.split_whitespace().collect::<Vec<_>>());
        let trace = net.run("debug-trace", &options);
        prop_assert_eq!(trace.code, 0, "{}", trace.stderr);
        let (mut alive, mut bytes, mut most) = (HashSet::new(), 0, 0);
        let mut after_step = [0; 5];
        for event in trace.stdout.lines().map(|line| line.split('\t').collect::<Vec<_>>()) {
            let (id, is_new) = (event[event.len() - 1], event[0].starts_with('+'));
            prop_assert!(if is_new { alive.insert(id) } else { alive.remove(id) }, "{event:?}");
            bytes += event[0].parse::<i64>().unwrap();
            most = most.max(bytes);
            after_step[event[1].parse::<usize>().unwrap()] = bytes;
        }
        // Whatever a step leaves behind, the next one frees.
        prop_assert!(after_step[4] <= after_step[2], "{after_step:?}");

        let report = net.run("check", &[&options[..], &["--gpu", "rtx3090", "--format", "json"]].concat()).json();
        let peaks = ["tensors", "allocated", "reserved", "device"].map(|peak| report["peak"][peak].as_i64().unwrap());
        prop_assert_eq!(&report["verdict"], "fits");
        prop_assert!(peaks.is_sorted() && peaks[0] <= most && most <= peaks[1], "{peaks:?} {most}");
    }
}
