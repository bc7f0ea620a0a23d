//! PyTorch runs, against PyTorch's own figures and against graphs whose memory can be counted by hand.

mod detectors;
mod measured;
mod misreadings;
mod options;
mod recovery;
mod rules;

use crate::common::Net;
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// The report for a run with no limit, no workspaces and no optimizer state.
fn report(net: &Net, args: &[&str]) -> Value {
    let plain =
        ["--memory", "1024GiB", "--conv-workspace", "none", "--optimizer", "sgd", "--loss", "mse", "--format", "json"];
    net.run("check", &[&plain, args].concat()).json()
}

fn tensors(net: &Net, args: &[&str]) -> u64 {
    let report = report(net, args);
    assert_eq!(report["verdict"], "fits", "{report}");
    report["peak"]["tensors"].as_u64().unwrap()
}

/// A convolution, whatever `middle` builds, and eight more convolutions, so that the peak comes while
/// everything that the middle saved is alive. Each activation takes 1 MiB.
fn around(middle: impl FnOnce(&mut Net, &str) -> String) -> Net {
    let mut net = Net::new();
    let x = net.input("x", &[1, 4, 256, 256]);
    let x = net.conv("first", &x, [4, 4, 1, 1], 1);
    let mut x = middle(&mut net, &x);
    for index in 0..8 {
        x = net.conv(&format!("tail{index}"), &x, [4, 4, 1, 1], 1);
    }
    net.output(&x);
    net
}

/// How many activations a network keeps beyond those of the convolutions around its middle.
fn kept(net: &Net, args: &[&str]) -> f64 {
    let bare = tensors(&around(|_, x| x.to_owned()), &[]);
    ((tensors(net, args) as f64 - bare as f64) / MIB as f64 * 20.0).round() / 20.0
}
