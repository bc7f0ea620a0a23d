//! Each operator's rule against PyTorch's own peak. `measure/pytorch/rules.py` has the same networks in PyTorch.

use serde::Deserialize;
use vramplan::{ConvWorkspace, Model, Run};

use crate::common::{INT64, Net, external, int, ints, repo, text};

const BATCH: i64 = 16;
const CHANNELS: i64 = 32;
const SIZE: i64 = 128;

#[derive(Deserialize)]
struct Measured {
    case: String,
    tail: usize,
    flags: String,
    allocated: f64,
}

#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    run: Run,
}

fn number(net: &mut Net, value: i64) -> String {
    net.constant(INT64, &[], value.to_le_bytes().into())
}

fn reshaped(net: &mut Net, x: &str, shape: &[i64]) -> String {
    let shape = net.ints(shape);
    net.op("Reshape", &[x, &shape], &[])
}

fn classes(net: &mut Net, x: &str, keep: i64) -> String {
    net.op("ArgMax", &[x], &[int("axis", 1), int("keepdims", keep)])
}

/// Adds a node with two results, and gives both.
fn pair(
    net: &mut Net,
    op: &str,
    inputs: &[&str],
    attributes: &[onnx_protobuf::AttributeProto],
) -> (String, &'static str) {
    let first = net.op(op, inputs, attributes);
    net.last().output.push("indices".into());
    (first, "indices")
}

fn operator(net: &mut Net, case: &str, x: &str) -> String {
    let window = [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])];
    let channels_last = [ints("perm", &[0, 2, 3, 1])];
    let (operands, attributes) = match case {
        "GridSample" => {
            let grid = net.conv("grid", x, [2, CHANNELS, 1, 1], 1);
            (vec![net.op("Transpose", &[&grid], &channels_last)], vec![])
        }
        "AffineGrid" => {
            let (matrices, size) = (net.weight("matrices", &[BATCH, 2, 3]), net.ints(&[BATCH, CHANNELS, SIZE, SIZE]));
            let grid = net.op(case, &[&matrices, &size], &[]);
            return net.op("GridSample", &[x, &grid], &[]);
        }
        "LRN" => (vec![], vec![int("size", 5)]),
        "Einsum" => (vec![net.op("Sigmoid", &[x], &[])], vec![text("equation", "bchw,bcvw->bchv")]),
        "Pow" => (vec![net.op("Sigmoid", &[x], &[])], vec![]),
        "PRelu" => (vec![net.weight("slope", &[CHANNELS, 1, 1])], vec![]),
        "ScatterElements" => {
            let (indices, axes) = (classes(net, x, 1), net.ints(&[1]));
            (vec![indices, net.op("ReduceMean", &[x, &axes], &[])], vec![int("axis", 1)])
        }
        "RMSNormalization" => (vec![net.weight("scale", &[SIZE])], vec![]),
        "TopK" => {
            let count = net.ints(&[SIZE / 2]);
            return pair(net, case, &[x, &count], &[]).0;
        }
        "MaxUnpool" => {
            let (pooled, indices) = pair(net, "MaxPool", &[x], &window);
            return net.op(case, &[&pooled, indices], &window);
        }
        "DeformConv" => {
            let offsets = net.conv("offsets", x, [18, CHANNELS, 1, 1], 1);
            (vec![net.weight("filter", &[CHANNELS, CHANNELS, 3, 3]), offsets], vec![ints("pads", &[1; 4])])
        }
        "RoiAlign" => {
            let images = net.initializer(external("images", INT64, &[4096], "weights.bin"));
            let boxes = net.input("boxes", &[4096, 4]);
            (vec![boxes, images], vec![int("output_height", 7), int("output_width", 7)])
        }
        "Col2Im" => {
            let columns = reshaped(net, x, &[BATCH, CHANNELS, -1]);
            let (image, block) = (net.ints(&[2 * SIZE; 2]), net.ints(&[2, 2]));
            return net.op(case, &[&columns, &image, &block], &window[1..]);
        }
        "DFT" => {
            let wide = net.op("Cast", &[x], &[int("to", 1)]);
            let (real, axis) = (reshaped(net, &wide, &[BATCH, CHANNELS, SIZE, SIZE, 1]), number(net, 3));
            return net.op(case, &[&real, "", &axis], &[int("onesided", 1)]);
        }
        "STFT" => {
            let wide = net.op("Cast", &[x], &[int("to", 1)]);
            let (signal, step) = (reshaped(net, &wide, &[BATCH, -1, 1]), number(net, 128));
            let length = number(net, 256);
            let window = net.op("HannWindow", &[&length], &[]);
            return net.op(case, &[&signal, &step, &window], &[]);
        }
        "LpNormalization" => (vec![], vec![int("axis", 1)]),
        "LpPool" => (vec![], window.into()),
        "OneHot" => {
            let last = net.op("Transpose", &[x], &channels_last);
            let (indices, depth, values) = (classes(net, x, 0), number(net, CHANNELS), net.floats(&[0.0, 1.0]));
            let hot = net.op(case, &[&indices, &depth, &values], &[]);
            return net.op("Mul", &[&last, &hot], &[]);
        }
        "CumSum" => (vec![number(net, 3)], vec![]),
        "Crop" => (vec![], vec![ints("border", &[2; 4])]),
        "frozen-norm" => {
            let [scale, shift] = ["onnx::Mul_1", "onnx::Add_2"].map(|name| net.weight(name, &[1, CHANNELS, 1, 1]));
            let scaled = net.named("/norm/Mul", "Mul", &[x, &scale], &[]);
            return net.named("/norm/Add", "Add", &[&scaled, &shift], &[]);
        }
        "shortcut" => {
            let wide = net.op("Exp", &[x], &[]);
            let y = net.conv("filter", &wide, [CHANNELS, CHANNELS, 3, 3], 1);
            let sum = net.op("Add", &[&y, &wide], &[]);
            return net.op("Relu", &[&sum], &[]);
        }
        "SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss" => (vec![classes(net, x, 0)], vec![]),
        "ctc" => return reshaped(net, x, &[512, 128, 128]),
        "label-size" => return x.to_owned(),
        _ => (vec![], vec![]),
    };
    let inputs: Vec<&str> = [x].into_iter().chain(operands.iter().map(String::as_str)).collect();
    net.op(case, &inputs, &attributes)
}

fn network(case: &str, tail: usize) -> Model {
    let mut net = Net::at_opset(23);
    let x = net.input("x", &[BATCH, 4, SIZE, SIZE]);
    let x = net.conv("first", &x, [CHANNELS, 4, 1, 1], 1);
    let mut x = operator(&mut net, case, &x);
    for _ in 0..tail {
        x = net.op("Sigmoid", &[&x], &[]);
    }
    Model::from_bytes(case, net.output(&x).bytes()).unwrap()
}

#[test]
fn every_rule_agrees_with_pytorch() {
    let mut misses = Vec::new();
    let mut rows = csv::Reader::from_path(repo("tests/data/accuracy/rules.csv")).unwrap();
    for Measured { case, tail, flags, allocated } in rows.deserialize().map(Result::unwrap) {
        // The batch and the size come first, and are the file's.
        let words = ["vramplan"].into_iter().chain(flags.split(' ').skip(4));
        let mut run = <Flags as clap::Parser>::parse_from(words).run;
        run.conv_workspace = ConvWorkspace::None;
        let report = vramplan::check(&network(&case, tail), &run).unwrap();
        let error = report.peak.allocated.0 as f64 / allocated - 1.0;
        if report.verdict.is_some() || !(-0.02..0.05).contains(&error) {
            let (ours, theirs) = (report.peak.allocated.0 >> 20, allocated as u64 >> 20);
            misses.push(format!("{case}, tail {tail}, {}: {ours} MiB against {theirs}", run.precision));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}
