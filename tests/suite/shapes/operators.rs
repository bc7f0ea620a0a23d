//! One case for each kind of rule. The expected shapes are worked from the operators' specifications.

use onnx_protobuf::AttributeProto;

use super::shapes;
use crate::common::*;

enum Operand {
    Shaped(&'static [i64]),
    Ints(&'static [i64]),
    Floats(&'static [f32]),
    Absent,
}
use Operand::*;

const IMAGE: Operand = Shaped(&[2, 4, 9, 10]);
const SCALAR: Operand = Shaped(&[]);

#[rustfmt::skip]
fn cases() -> Vec<(&'static str, Vec<Operand>, Vec<AttributeProto>, &'static str)> {
    let window = |kernel, stride| vec![ints("kernel_shape", &[kernel, kernel]), ints("strides", &[stride, stride])];
    let with = |attributes: Vec<AttributeProto>, more| [attributes, more].concat();
    vec![
        ("Conv", vec![Shaped(&[1, 2, 8, 9, 10]), Shaped(&[6, 1, 3, 3, 3])], vec![int("group", 2)], "1x6x6x7x8"),
        ("Conv", vec![IMAGE, Shaped(&[5, 4, 3, 3])], with(window(3, 2), vec![text("auto_pad", "SAME_UPPER")]), "2x5x5x5"),
        ("ConvTranspose", vec![IMAGE, Shaped(&[4, 3, 3, 3])], with(window(3, 2), vec![ints("output_padding", &[1, 0])]), "2x3x20x21"),
        ("MaxPool", vec![IMAGE], with(window(2, 2), vec![int("ceil_mode", 1)]), "2x4x5x5"),
        ("MaxUnpool", vec![IMAGE, IMAGE], window(2, 2), "2x4x18x20"),
        ("GlobalAveragePool", vec![IMAGE], vec![], "2x4x1x1"),
        ("RoiAlign", vec![IMAGE, Shaped(&[7, 4]), Shaped(&[7])], vec![int("output_height", 3), int("output_width", 5)], "7x4x3x5"),
        ("Resize", vec![IMAGE, Absent, Floats(&[1.0, 1.0, 0.5, 0.7])], vec![], "2x4x4x7"),
        ("Resize", vec![IMAGE, Absent, Absent, Ints(&[30, 30])], vec![ints("axes", &[2, 3]), text("keep_aspect_ratio_policy", "not_larger")], "2x4x27x30"),
        ("Pad", vec![IMAGE, Ints(&[1, -3]), Absent, Ints(&[-1])], vec![], "2x4x9x8"),
        ("GridSample", vec![IMAGE, Shaped(&[2, 5, 6, 2])], vec![], "2x4x5x6"),
        ("Add", vec![Shaped(&[3, 1, 5]), Shaped(&[2, 1, 4, 1])], vec![], "2x3x4x5"),
        ("Erfc", vec![IMAGE], vec![], "2x4x9x10"),
        ("Reshape", vec![IMAGE, Ints(&[0, -1, 5])], vec![], "2x72x5"),
        ("Flatten", vec![IMAGE], vec![int("axis", -1)], "72x10"),
        ("Expand", vec![Shaped(&[3, 1]), Ints(&[2, 1, 6])], vec![], "2x3x6"),
        ("Tile", vec![Shaped(&[3, 2]), Ints(&[2, 5])], vec![], "6x10"),
        ("DepthToSpace", vec![IMAGE], vec![int("blocksize", 2)], "2x1x18x20"),
        ("Gather", vec![IMAGE, Ints(&[0, -1, 2])], vec![int("axis", 2)], "2x4x3x10"),
        ("GatherND", vec![IMAGE, Shaped(&[2, 7, 1])], vec![int("batch_dims", 1)], "2x7x9x10"),
        ("TopK", vec![IMAGE, Ints(&[3])], vec![], "2x4x9x3"),
        ("ArgMax", vec![IMAGE], vec![int("axis", 1), int("keepdims", 0)], "2x9x10"),
        ("MatMul", vec![IMAGE, Shaped(&[10])], vec![], "2x4x9"),
        ("Gemm", vec![Shaped(&[5, 2]), Shaped(&[7, 5])], vec![int("transA", 1), int("transB", 1)], "2x7"),
        ("Einsum", vec![IMAGE, Shaped(&[10, 3])], vec![text("equation", "...hw, wk -> ...kh")], "2x4x3x9"),
        ("Attention", vec![IMAGE, Shaped(&[2, 2, 6, 10]), Shaped(&[2, 2, 6, 3])], vec![], "2x4x9x3"),
        ("LSTM", vec![Shaped(&[7, 2, 5]), Shaped(&[2, 12, 5]), Shaped(&[2, 12, 3])], vec![], "7x2x2x3"),
        ("STFT", vec![Shaped(&[2, 128, 1]), Ints(&[8]), Shaped(&[16])], vec![], "2x15x9x2"),
        ("QLinearConv", vec![IMAGE, SCALAR, SCALAR, Shaped(&[6, 4, 1, 1]), SCALAR, SCALAR, SCALAR, SCALAR], vec![], "2x6x9x10"),
        ("com.microsoft.FusedConv", vec![IMAGE, Shaped(&[6, 4, 3, 3])], vec![], "2x6x7x8"),
        ("com.microsoft.FusedMatMul", vec![IMAGE, IMAGE], vec![int("transB", 1)], "2x4x9x9"),
        ("com.microsoft.QLinearGlobalAveragePool", vec![IMAGE], vec![int("channels_last", 1)], "2x1x1x10"),
        ("com.microsoft.QLinearConcat", vec![SCALAR, SCALAR, IMAGE, SCALAR, SCALAR, IMAGE, SCALAR, SCALAR], vec![int("axis", 1)], "2x8x9x10"),
    ]
}

#[test]
fn each_rule_gives_the_specified_shape() {
    let mut net = Net::at_opset(23);
    let mut expected = Vec::new();
    for (op, operands, attributes, shape) in cases() {
        let inputs: Vec<String> = (operands.iter().enumerate())
            .map(|(slot, operand)| match operand {
                Shaped(dims) => net.weight(&format!("operand_{}_{slot}", expected.len()), dims),
                Ints(values) => net.ints(values),
                Floats(values) => net.floats(values),
                Absent => String::new(),
            })
            .collect();
        let output = net.op(op, &inputs.iter().map(String::as_str).collect::<Vec<_>>(), &attributes);
        net.output(&output);
        expected.push((output, shape));
    }
    let found = shapes(&net, &[]);
    let wrong: Vec<_> =
        expected.iter().filter(|(output, shape)| found[output] != *shape).map(|case| (case, &found[&case.0])).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn values_are_carried_through_arithmetic_on_shapes() {
    let mut net = Net::new();
    let x = net.input("x", &[-1, 3, -1, -1]);
    let (shape, two, four, factor) = (net.op("Shape", &[&x], &[]), net.ints(&[2]), net.ints(&[4]), net.scalar(1.5));
    let head = net.op("Shape", &[&x], &[int("end", 2)]);
    let size = net.op("Slice", &[&shape, &two, &four], &[]);
    let size = net.op("Cast", &[&size], &[int("to", FLOAT.into())]);
    let size = net.op("Mul", &[&size, &factor], &[]);
    let size = net.op("Ceil", &[&size], &[]);
    let size = net.op("Cast", &[&size], &[int("to", INT64.into())]);
    let size = net.op("Max", &[&size, &four], &[]);
    let sizes = net.op("Concat", &[&head, &size], &[int("axis", 0)]);
    let y = net.op("Resize", &[&x, "", "", &sizes], &[]);
    assert_eq!(shapes(net.output(&y), &["--batch", "2", "--size", "1x7"])[&y], "2x3x4x11");
}
