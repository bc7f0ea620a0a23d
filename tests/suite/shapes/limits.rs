//! Broken and oversized models get a clear error, and large sound ones an answer.

use std::io::{Seek, SeekFrom, Write};

use prost::encoding::{WireType, encode_key, encode_varint};

use super::loading::function;
use super::{listed, shapes, stem};
use crate::common::*;

#[test]
fn a_cycle_names_a_node() {
    let mut net = Net::new();
    net.input("x", &[1]);
    net.graph().node = vec![node("ping", "Add", &["x", "b"], &["a"], &[]), node("pong", "Relu", &["a"], &["b"], &[])];
    net.output("b").run("shapes", &[]).refused(&["'pong'", "cycle"]);
}

#[test]
fn a_missing_or_doubled_tensor_is_named() {
    let mut net = stem(&[1, 3, 8, 8]);
    net.clone().output("ghost").run("shapes", &[]).refused(&["'ghost'"]);
    net.graph().node.push(node("again", "Relu", &["stem.weight"], &["/stem/Conv_output_0"], &[]));
    net.run("shapes", &[]).refused(&["'again'", "defined twice"]);
    net.last().input[0] = "ghost".into();
    net.run("shapes", &[]).refused(&["'again'", "'ghost'"]);
}

/// Each function calls the next `calls` times, and the last calls `innermost`.
fn nested_calls(depth: usize, calls: usize, innermost: &str) -> Ran {
    let mut net = Net::new();
    for level in 0..depth {
        let callee = if level + 1 < depth { format!("local.F{}", level + 1) } else { innermost.to_owned() };
        let result = |call: usize| if call == 0 { "out".to_owned() } else { format!("spare{call}") };
        let body = (0..calls).map(|call| node("call", &callee, &["in"], &[&result(call)], &[])).collect();
        net.model.functions.push(function(&format!("F{level}"), body));
    }
    let x = net.input("x", &[1]);
    let y = net.op("local.F0", &[&x], &[]);
    net.output(&y).run("shapes", &[])
}

#[test]
fn functions_cannot_recurse_or_multiply_without_end() {
    assert_eq!(nested_calls(20, 1, "Relu").code, 0);
    nested_calls(2, 1, "local.F0").refused(&["'call'", "'F0' calls itself"]);
    nested_calls(30, 1, "Relu").refused(&["24", "inside one another"]);
    nested_calls(20, 10, "Relu").refused(&["500000 nodes"]);
}

#[test]
fn subgraphs_cannot_nest_without_end() {
    let wrap = |inner: Net, _| {
        let mut outer = Net::new();
        outer.op("If", &["flag"], &[subgraph("then_branch", &inner)]);
        outer
    };
    (0..30).fold(stem(&[1, 3, 8, 8]), wrap).run("shapes", &[]).refused(&["24", "inside one another"]);
}

#[test]
fn impossible_dimensions_are_named() {
    stem(&[1, 3, -8, 8]).run("shapes", &[]).refused(&["input 'x'", "negative"]);
    stem(&[1 << 40, 3, 1 << 20, 8]).run("shapes", &[]).refused(&["input 'x'", "overflows"]);
    stem(&[1; 33]).run("shapes", &[]).refused(&["input 'x'", "limit is 32"]);
    for (dims, why) in [([-8, 3, 3, 3], "negative"), ([i64::MAX, 3, 3, 3], "overflows")] {
        let mut net = stem(&[1, 3, 8, 8]);
        net.graph().initializer[0].dims = dims.into();
        net.run("shapes", &[]).refused(&["'stem.weight'", why]);
    }
}

#[test]
fn impossible_windows_name_their_node() {
    let cases = [
        (ints("strides", &[0, 1]), "above 0"),
        (ints("strides", &[1]), "needs 2"),
        (ints("dilations", &[i64::MAX, 1]), "too small"),
        (ints("pads", &[i64::MAX; 4]), "overflows"),
        (int("group", 0), "above 0"),
    ];
    for (attribute, why) in cases {
        let mut net = stem(&[1, 3, 8, 8]);
        net.last().attribute = vec![attribute];
        net.run("shapes", &[]).refused(&["'/stem/Conv'", why]);
    }
}

#[test]
fn fifty_thousand_nodes_in_reverse_order_need_no_deep_stack() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 2]);
    let y = (0..50_000).fold(x, |x, _| net.op("Relu", &[&x], &[]));
    net.graph().node.reverse();
    assert_eq!(shapes(net.output(&y), &["--batch", "3"])[&y], "3x2");
}

/// The weight is a hole in a sparse file, and the process may use less memory than it would take.
#[cfg(target_os = "linux")]
#[test]
fn two_gigabytes_of_inline_weights_are_not_read() {
    use protobuf::Message;
    const FLOAT_DATA: u32 = 4;
    const RAW_DATA: u32 = 9;
    for field in [FLOAT_DATA, RAW_DATA] {
        let mut net = stem(&[1, 3, 8, 8]);
        let mut weight = net.graph().initializer.remove(0);
        (weight.dims[0], weight.data_location) = (19_000_000, Default::default());
        let data = 19_000_000 * 27 * 4;
        // Each message ends with the data: the weight, in a second part of the graph, in the model.
        let ending_in = |mut head: Vec<u8>, tag: u32, rest: Vec<u8>| {
            encode_key(tag, WireType::LengthDelimited, &mut head);
            encode_varint(rest.len() as u64 + data, &mut head);
            [head, rest].concat()
        };
        let head =
            ending_in(net.bytes(), 7, ending_in(vec![], 5, ending_in(weight.write_to_bytes().unwrap(), field, vec![])));
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&head).unwrap();
        file.seek(SeekFrom::Current(data as i64 - 1)).unwrap();
        file.write_all(&[0]).unwrap();

        let script = r#"ulimit -v 200000 && exec "$0" shapes "$1" --format json"#;
        let mut capped = std::process::Command::new("sh");
        let ran = finish(capped.args(["-c", script, env!("CARGO_BIN_EXE_vramplan")]).arg(file.path()), b"");
        assert_eq!(listed(&ran)["/stem/Conv_output_0"], "1x19000000x4x4");
    }
}
