//! Random networks, against rules that count positions one by one instead of using formulas.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vramplan::{Model, Run, Size};

use super::{listed, shapes};
use crate::common::*;

#[derive(Clone, Copy, Debug)]
struct Window {
    kernel: i64,
    stride: i64,
    dilation: i64,
    pads: [i64; 2],
}

#[derive(Clone, Copy, Debug)]
enum Layer {
    Conv(Window),
    Transposed(Window),
    Pool { window: Window, ceil: bool },
    Slice { start: i64, end: i64, step: i64 },
}

fn layer() -> impl Strategy<Value = Layer> {
    let window = || {
        (1..5i64, 1..4i64, 1..3i64, [0..3i64, 0..3i64]).prop_map(|(kernel, stride, dilation, pads)| Window {
            kernel,
            stride,
            dilation,
            pads,
        })
    };
    prop_oneof![
        window().prop_map(Layer::Conv),
        window().prop_map(Layer::Transposed),
        (window(), any::<bool>()).prop_map(|(mut window, ceil)| {
            window.pads = window.pads.map(|pad| pad.min(window.kernel / 2));
            Layer::Pool { window, ceil }
        }),
        (-3..3i64, -40..60i64, 1..3i64).prop_map(|(start, end, step)| Layer::Slice { start, end, step }),
    ]
}

impl Layer {
    fn length_after(self, length: i64) -> i64 {
        let starts = |window: Window| (-window.pads[0]..length + 9).step_by(window.stride as usize);
        let overhang =
            |window: Window, start: i64| start + (window.kernel - 1) * window.dilation + 1 - length - window.pads[1];
        match self {
            Self::Conv(window) | Self::Pool { window, ceil: false } => {
                starts(window).filter(|&start| overhang(window, start) <= 0).count() as i64
            }
            Self::Pool { window, ceil: true } => {
                starts(window).filter(|&start| start < length && overhang(window, start) < window.stride).count() as i64
            }
            Self::Transposed(window) => {
                let touched = (0..length)
                    .flat_map(|at| (0..window.kernel).map(move |tap| at * window.stride + tap * window.dilation));
                touched.max().unwrap() + 1 - window.pads[0] - window.pads[1]
            }
            Self::Slice { start, end, step } => {
                let [start, end] = [start, end].map(|index| if index < 0 { index + length } else { index });
                (0..length).filter(|index| (start..end).contains(index)).step_by(step as usize).count() as i64
            }
        }
    }

    fn add_to(self, net: &mut Net, x: &str, rank: usize) -> String {
        let each = |name, value| ints(name, &vec![value; rank]);
        let (op, window, mut attributes) = match self {
            Self::Conv(window) => ("Conv", window, vec![]),
            Self::Transposed(window) => ("ConvTranspose", window, vec![]),
            Self::Pool { window, ceil } => ("MaxPool", window, vec![int("ceil_mode", ceil.into())]),
            Self::Slice { start, end, step } => {
                let [starts, ends, steps] = [start, end, step].map(|value| net.ints(&vec![value; rank]));
                let axes = net.ints(&(2..2 + rank as i64).collect::<Vec<_>>());
                return net.op("Slice", &[x, &starts, &ends, &axes, &steps], &[]);
            }
        };
        attributes.extend([
            each("kernel_shape", window.kernel),
            each("strides", window.stride),
            each("dilations", window.dilation),
        ]);
        attributes.push(ints("pads", &window.pads.map(|pad| vec![pad; rank]).concat()));
        let weight = net.weight(&format!("{x}.weight"), &[vec![2, 2], vec![window.kernel; rank]].concat());
        net.op(op, &[x, &weight][..if op == "MaxPool" { 1 } else { 2 }], &attributes)
    }
}

fn spell(lengths: &[i64]) -> String {
    lengths.iter().map(i64::to_string).collect::<Vec<_>>().join("x")
}

/// A small network with most kinds of rule, as the seed of damaged files.
fn varied() -> Vec<u8> {
    let mut net = Net::new();
    let x = net.input("x", &[1, 2, 8, 8]);
    let window = Window { kernel: 3, stride: 2, dilation: 1, pads: [0, 1] };
    let layers = [
        Layer::Conv(window),
        Layer::Transposed(window),
        Layer::Pool { window, ceil: true },
        Layer::Slice { start: 1, end: 4, step: 1 },
    ];
    let y = layers.iter().fold(x.clone(), |y, layer| layer.add_to(&mut net, &y, 2));
    let (sizes, rows) = (net.op("Shape", &[&x], &[]), net.ints(&[1, 4, -1]));
    let y = net.op("Resize", &[&y, "", "", &sizes], &[]);
    let y = net.op("Concat", &[&x, &y], &[int("axis", 1)]);
    let y = net.op("Reshape", &[&y, &rows], &[]);
    net.output(&y).bytes()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn shapes_agree_with_counting(size in prop::collection::vec(1..50i64, 1..4), layers in prop::collection::vec(layer(), 1..10)) {
        let mut net = Net::new();
        let (mut y, mut lengths) = (net.input("x", &[vec![-1, 2], vec![-1; size.len()]].concat()), size.clone());
        let mut expected = Vec::new();
        for layer in layers {
            let next: Vec<i64> = lengths.iter().map(|&length| layer.length_after(length)).collect();
            if next.iter().all(|length| (1..200).contains(length)) {
                (y, lengths) = (layer.add_to(&mut net, &y, size.len()), next);
                expected.push((y.clone(), format!("3x2x{}", spell(&lengths))));
            }
        }
        let found = shapes(net.output(&y), &["--batch", "3", "--size", &spell(&size)]);
        for (name, shape) in expected {
            prop_assert_eq!(&found[&name], &shape, "{}", name);
        }
    }

    #[test]
    fn regrouped_axes_follow_the_input(
        cuts in prop::collection::vec(prop::collection::vec(any::<bool>(), 4), 1..4),
        exported in [2..4i64, 2..9i64, 2..9i64],
        wanted in [1..5i64, 1..9i64, 1..9i64],
    ) {
        // Each Reshape groups the factors batch, 2, 3, height and width in its own way.
        let export = |[batch, height, width]: [i64; 3]| {
            let mut net = Net::new();
            let mut y = net.input("x", &[batch, 6, height, width]);
            for cuts in &cuts {
                let mut shape = vec![batch];
                for (factor, &cut) in [2, 3, height, width].into_iter().zip(cuts) {
                    if cut { shape.push(factor) } else { *shape.last_mut().unwrap() *= factor }
                }
                let shape = net.ints(&shape);
                y = net.op("Reshape", &[&y, &shape], &[]);
            }
            net.output(&y).clone()
        };
        let args = ["--batch", &wanted[0].to_string(), "--size", &spell(&wanted[1..]), "--input-layout", "channels-first", "--format", "json"];
        prop_assert_eq!(listed(&export(exported).run("shapes", &args)), shapes(&export(wanted), &[]));
    }

    #[test]
    fn a_damaged_file_gets_an_answer_or_an_error_that_names_it(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 40)) {
        let (whole, mut run) = (varied(), Run::default());
        (run.batch, run.size) = (Some(2), Some(Size(vec![16])));
        for (at, byte) in edits {
            let mut bytes = whole.clone();
            bytes[at.index(whole.len())] = byte;
            match Model::from_bytes("net.onnx", bytes).and_then(|model| vramplan::check(&model, &run)) {
                Ok(report) => prop_assert!(report.peak.tensors <= report.peak.device),
                Err(error) => prop_assert!(error.message().starts_with("net.onnx: "), "{}", error),
            }
        }
    }
}
