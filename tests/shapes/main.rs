//! Loading models and working out their shapes, through `vramplan shapes`.

#[path = "../common/mod.rs"]
mod common;

use common::*;

#[test]
fn lists_every_tensor() {
    let mut net = Net::new();
    let x = net.input("x", &[-1, 3, -1, -1]);
    let y = net.conv("stem", &x, [8, 3, 3, 3], 2);
    let ran = net.output(&y).run("shapes", &["--batch", "4", "--size", "33x64"]);
    let expected = "\
SHAPE      TYPE     SOURCE       NAME
8x3x3x3    float32  initializer  stem.weight
4x3x33x64  float32  input        x
4x8x17x32  float32  Conv         /stem/Conv_output_0
";
    assert_eq!((ran.code, &*ran.stdout), (0, expected));
}
