//! Small networks whose memory can be worked out by hand.

use serde_json::Value;
use vramplan::Model;

use crate::common::{Net, Ran, int, ints, text};

pub const MIB: u64 = 1 << 20;

/// `depth` blocks of conv, ReLU, conv, ReLU at full resolution, and a 1x1 head with one channel.
pub fn plain(depth: usize, width: i64) -> Net {
    let mut net = Net::new();
    let mut x = net.input("x", &[-1, 3, -1, -1]);
    for index in 0..depth {
        x = pair(&mut net, &format!("block{index}"), &x, if index == 0 { 3 } else { width }, width);
    }
    let y = net.conv("head", &x, [1, width, 1, 1], 1);
    net.output(&y);
    net
}

/// A U-Net that takes only sizes that are multiples of `2^levels`.
pub fn unet(levels: u32, width: i64) -> Net {
    let mut net = Net::new();
    let mut x = net.input("x", &[-1, 3, -1, -1]);
    let (mut skips, mut channels) = (Vec::new(), 3);
    for level in 0..levels {
        skips.push(pair(&mut net, &format!("down{level}"), &x, channels, width << level));
        let window = [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])];
        x = net.named(&format!("/pool{level}/MaxPool"), "MaxPool", &[&skips[level as usize]], &window);
        channels = width << level;
    }
    for level in (0..levels).rev() {
        let scales = net.floats(&[1.0, 1.0, 2.0, 2.0]);
        x = net.named(&format!("/grow{level}/Resize"), "Resize", &[&x, "", &scales], &[text("mode", "nearest")]);
        x = net.op("Concat", &[&skips[level as usize], &x], &[int("axis", 1)]);
        x = pair(&mut net, &format!("up{level}"), &x, channels + (width << level), width << level);
        channels = width << level;
    }
    let y = net.conv("head", &x, [1, channels, 1, 1], 1);
    net.output(&y);
    net
}

/// A convolution at 32x32, flattened into a dense layer of 16384 by `outputs`.
pub fn dense(outputs: i64) -> Net {
    let mut net = Net::new();
    let x = net.input("x", &[-1, 3, 32, 32]);
    let x = net.conv("stem", &x, [16, 3, 3, 3], 1);
    let x = net.op("Flatten", &[&x], &[]);
    let weight = net.weight("fc.weight", &[outputs, 16 * 32 * 32]);
    let y = net.named("/fc/Gemm", "Gemm", &[&x, &weight], &[int("transB", 1)]);
    net.output(&y);
    net
}

/// A convolution, and then two operators that nothing has a rule for.
pub fn partly_known() -> Net {
    let mut net = Net::new();
    let x = net.input("x", &[-1, 3, 256, 256]);
    let x = net.conv("stem", &x, [64, 3, 3, 3], 1);
    for name in ["first_mystery", "second_mystery"] {
        let y = net.named(name, "custom.Mystery", &[&x], &[]);
        net.output(&y);
    }
    net
}

fn pair(net: &mut Net, name: &str, input: &str, from: i64, to: i64) -> String {
    let mut x = input.to_owned();
    for (index, from) in [(0, from), (2, to)] {
        let weight = net.weight(&format!("{name}.{index}.weight"), &[to, from, 3, 3]);
        let window = [ints("kernel_shape", &[3, 3]), ints("pads", &[1; 4])];
        x = net.named(&format!("/{name}/{name}.{index}/Conv"), "Conv", &[&x, &weight], &window);
        x = net.named(&format!("/{name}/{name}.{}/Relu", index + 1), "Relu", &[&x], &[]);
    }
    x
}

pub fn model(net: &Net) -> Model {
    Model::from_bytes("net.onnx", net.bytes()).unwrap()
}

/// Runs a command whose arguments are parted by spaces. Unless they name a card there is none, on any machine.
pub fn run(net: &Net, command: &str, args: &str) -> Ran {
    let no_card = ["--gpu", "none"].into_iter().filter(|_| !args.contains("--gpu"));
    net.run(command, &args.split_whitespace().chain(no_card).collect::<Vec<_>>())
}

pub fn json(net: &Net, command: &str, args: &str) -> Value {
    run(net, command, &format!("{args} --format json")).json()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a whole number"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The findings of one rule.
pub fn findings<'a>(report: &'a Value, rule: &str) -> Vec<&'a Value> {
    list(&report["findings"]).iter().filter(|finding| finding["rule"] == rule).collect()
}
