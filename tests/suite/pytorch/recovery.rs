//! What is put back together, and what is put back, from the spellings of the exporters.

use super::{around, kept, report, tensors};
use crate::common::{Net, int, ints, text};

const FX_NODE: &str = "pkg.torch.onnx.fx_node";

fn call(id: &str, operation: &str) -> String {
    format!(
        "%{id} : [num_users=1] = call_function[target=torch.ops.aten.{operation}.default](args = (%x,), kwargs = {{}})"
    )
}

fn with_number(net: &mut Net, op: &str, x: &str, number: f32) -> String {
    let number = net.scalar(number);
    net.op(op, &[x, &number], &[])
}

fn biased_conv(net: &mut Net, x: &str, weight: &str, bias: &str) -> String {
    let (weight, bias) = (net.weight(weight, &[4, 4, 1, 1]), net.weight(bias, &[4]));
    let y = net.named("/middle/Conv", "Conv", &[x, &weight, &bias], &[]);
    net.op("Relu", &[&y], &[])
}

/// What each keeps follows from derivatives.yaml: the result is the next convolution's input in any case.
#[test]
fn each_operation_keeps_what_pytorch_saves() {
    type Middle = fn(&mut Net, &str) -> String;
    let cases: [(&str, f64, Middle); 9] = [
        ("relu", 0.0, |net, x| net.op("Relu", &[x], &[])),
        ("hardswish", 1.0, |net, x| net.op("HardSwish", &[x], &[])),
        ("dropout", 0.25, |net, x| net.op("Dropout", &[x], &[])),
        ("max-pool", 3.0, |net, x| net.op("MaxPool", &[x], &[ints("kernel_shape", &[1, 1])])),
        ("silu", 1.0, |net, x| {
            let gate = net.op("Sigmoid", &[x], &[]);
            net.op("Mul", &[x, &gate], &[])
        }),
        ("mish", 1.0, |net, x| {
            let soft = net.op("Softplus", &[x], &[]);
            let gate = net.op("Tanh", &[&soft], &[]);
            net.op("Mul", &[x, &gate], &[])
        }),
        ("gelu by erf", 1.0, |net, x| {
            let scaled = with_number(net, "Div", x, std::f32::consts::SQRT_2);
            let erf = net.op("Erf", &[&scaled], &[]);
            let gate = with_number(net, "Add", &erf, 1.0);
            let product = net.op("Mul", &[x, &gate], &[]);
            with_number(net, "Mul", &product, 0.5)
        }),
        ("group norm", 1.0, |net, x| {
            let (grouped, whole) = (net.ints(&[0, 2, -1]), net.ints(&[1, 4, 256, 256]));
            let (ones, zeros) = (net.floats(&[1.0; 2]), net.floats(&[0.0; 2]));
            let (scale, bias) = (net.weight("norm.weight", &[4, 1, 1]), net.weight("norm.bias", &[4, 1, 1]));
            let y = net.op("Reshape", &[x, &grouped], &[]);
            let y = net.op("InstanceNormalization", &[&y, &ones, &zeros], &[]);
            let y = net.op("Reshape", &[&y, &whole], &[]);
            let y = net.op("Mul", &[&y, &scale], &[]);
            net.op("Add", &[&y, &bias], &[])
        }),
        ("layer norm", 1.0, |net, x| {
            let last = net.ints(&[-1]);
            let mean = net.op("ReduceMean", &[x, &last], &[]);
            let centred = net.op("Sub", &[x, &mean], &[]);
            let square = with_number(net, "Pow", &centred, 2.0);
            let variance = net.op("ReduceMean", &[&square, &last], &[]);
            let shifted = with_number(net, "Add", &variance, 1e-5);
            let root = net.op("Sqrt", &[&shifted], &[]);
            let y = net.op("Div", &[&centred, &root], &[]);
            let scale = net.weight("norm.weight", &[256]);
            net.op("Mul", &[&y, &scale], &[])
        }),
    ];
    for (name, expected, middle) in cases {
        assert_eq!(kept(&around(middle), &[]), expected, "{name}");
    }
}

#[test]
fn a_swish_that_the_exporter_says_was_written_out_keeps_its_sigmoid_too() {
    let net = around(|net, x| {
        let gate = net.op("Sigmoid", &[x], &[]);
        net.note(FX_NODE, &call("sigmoid", "sigmoid"));
        let y = net.op("Mul", &[x, &gate], &[]);
        net.note(FX_NODE, &call("mul", "mul"));
        y
    });
    assert_eq!(kept(&net, &[]), 2.0);
}

#[test]
fn attention_keeps_its_weights_only_if_it_was_written_out() {
    let attention = |scales_key: bool| {
        around(|net, x| {
            let query = with_number(net, "Mul", x, 0.25);
            let key = net.op("Transpose", &[x], &[ints("perm", &[0, 1, 3, 2])]);
            let key = if scales_key { with_number(net, "Mul", &key, 0.25) } else { key };
            let scores = net.op("MatMul", &[&query, &key], &[]);
            let weights = net.op("Softmax", &[&scores], &[int("axis", -1)]);
            net.op("MatMul", &[&weights, x], &[])
        })
    };
    assert_eq!(kept(&attention(true), &[]), 1.0);
    assert_eq!(kept(&attention(false), &[]), 3.0);
}

#[test]
fn a_folded_batch_norm_is_restored_on_evidence_and_can_be_overruled() {
    let plain = around(|net, x| biased_conv(net, x, "middle.weight", "middle.bias"));
    let folded = around(|net, x| biased_conv(net, x, "onnx::Conv_7", "onnx::Conv_8"));
    assert_eq!((kept(&plain, &[]), kept(&folded, &[])), (1.0, 2.0));
    assert_eq!(report(&folded, &[])["restored"][0], "BatchNorm after 1 layer, from weights that the exporter renamed.");
    assert_eq!(kept(&folded, &["--folded-norm", "none"]), 1.0);
    // Every convolution but the head: the first, the middle and seven of the tail.
    assert_eq!(kept(&plain, &["--folded-norm", "all"]), 10.0);
}

#[test]
fn a_file_that_has_lost_its_evidence_gets_the_safer_reading() {
    let mut net = around(|net, x| biased_conv(net, x, "middle.weight", "middle.bias"));
    net.graph().value_info.push(onnx_protobuf::ValueInfoProto { name: "x".into(), ..Default::default() });
    assert_eq!(kept(&net, &[]), 10.0);
    assert!(report(&net, &[])["assumptions"].to_string().contains("--folded-norm none"));
    assert_eq!(kept(&net, &["--folded-norm", "none"]), 1.0);
}

#[test]
fn a_node_that_onnx_runtime_fused_is_not_cleared_by_its_neighbours_evidence() {
    let mut net = around(|net, x| {
        let x = biased_conv(net, x, "onnx::Conv_7", "onnx::Conv_8");
        let weight = net.weight("fused.weight", &[4, 4, 1, 1]);
        let y = net.op("FusedConv", &[&x, &weight], &[text("activation", "Relu")]);
        net.last().domain = "com.microsoft".into();
        y
    });
    net.model.opset_import.push(onnx_protobuf::OperatorSetIdProto {
        domain: "com.microsoft".into(),
        version: 1,
        ..Default::default()
    });
    assert_eq!(kept(&net, &[]), 4.0);
}

#[test]
fn dropout_is_restored_from_a_gap_in_a_sequential_or_by_name() {
    let net = |next: u32| {
        around(|net, x| {
            let y = net.named("/body/body.1/Relu", "Relu", &[x], &[]);
            let weight = net.weight(&format!("body.{next}.weight"), &[4, 4, 1, 1]);
            net.named(&format!("/body/body.{next}/Conv"), "Conv", &[&y, &weight], &[])
        })
    };
    assert_eq!((kept(&net(2), &[]), kept(&net(3), &[])), (1.0, 2.25));
    assert_eq!(kept(&net(3), &["--dropout", "none"]), 1.0);
    assert_eq!(kept(&net(2), &["--dropout", "body.1"]), 2.25);
}

#[test]
fn a_block_that_the_export_leaves_out_is_named_and_widens_the_margin() {
    let mut net = around(|_, x| x.to_owned());
    let margin = |net: &Net| report(net, &[])["margin"].as_f64().unwrap();
    let before = margin(&net);
    let names = ["first.weight", "aux.conv.weight", "aux.fc.weight", "aux.fc.bias"].into_iter().map(String::from);
    let names = names.chain((0..8).map(|index| format!("tail{index}.weight")));
    net.model.metadata_props.push(onnx_protobuf::StringStringEntryProto {
        key: "pkg.torch.export.ExportedProgram.graph_signature".into(),
        value: names.map(|name| format!("p: PARAMETER target='{name}'\n")).collect(),
        ..Default::default()
    });
    assert!(report(&net, &[])["assumptions"].to_string().contains("leaves out aux,"));
    assert!((margin(&net) - before - 3.0 / 12.0).abs() < 1e-6);
}

#[test]
fn a_module_that_is_held_under_two_names_is_not_left_out() {
    let mut net = around(|_, x| x.to_owned());
    // It runs as `tail0`, and its weight is stored as `decoder.tail0.weight`.
    let graph = net.graph();
    let names = graph.initializer.iter_mut().map(|weight| &mut weight.name);
    for name in
        names.chain(graph.node.iter_mut().flat_map(|node| &mut node.input)).filter(|name| name.starts_with("tail"))
    {
        name.insert_str(0, "decoder.");
    }
    let names = (0..8).flat_map(|index| [format!("tail{index}.weight"), format!("decoder.tail{index}.weight")]);
    let names = names.chain(["decoder.tail0.alias.weight", "first.weight"].map(String::from));
    net.model.metadata_props.push(onnx_protobuf::StringStringEntryProto {
        key: "pkg.torch.export.ExportedProgram.graph_signature".into(),
        value: names.map(|name| format!("p: PARAMETER target='{name}'\n")).collect(),
        ..Default::default()
    });
    assert!(!report(&net, &[])["guesses"].to_string().contains("modules-left-out"));
}

#[test]
fn merged_vectors_are_separate_parameters_and_a_shared_matrix_is_one() {
    let mut net = Net::new();
    let x = net.input("x", &[1, 1000]);
    let (weight, bias) = (net.weight("fc.weight", &[1000, 1000]), net.weight("fc.bias", &[1000]));
    let y = net.op("Gemm", &[&x, &weight, &bias], &[]);
    let y = net.op("Gemm", &[&y, &weight, &bias], &[]);
    assert_eq!(report(net.output(&y), &[])["breakdown"]["weights"], 4 * (1000 * 1000 + 2 * 1000));
}

#[test]
fn every_node_without_a_backward_rule_is_listed() {
    let net = around(|net, x| {
        let y = net.named("odd", "Hardmax", &[x], &[]);
        net.named("odder", "Hardmax", &[&y], &[])
    });
    let ran = net.run("check", &["--memory", "1GiB", "--format", "json"]);
    let report = ran.json();
    let listed: Vec<_> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["rule"] == "unknown-operator")
        .map(|finding| &finding["layer"])
        .collect();
    assert_eq!((ran.code, &report["verdict"]), (2, &"unknown".into()));
    assert_eq!(listed, ["odd", "odder"]);
    assert_eq!(net.run("check", &["--memory", "4MiB", "--format", "json"]).json()["verdict"], "oom");
}

#[test]
fn arithmetic_on_shapes_holds_no_memory() {
    let net = around(|net, x| {
        let shape = net.op("Shape", &[x], &[]);
        net.op("Reshape", &[x, &shape], &[])
    });
    assert_eq!(tensors(&net, &[]), tensors(&around(|_, x| x.to_owned()), &[]));
}
