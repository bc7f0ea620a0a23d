//! Builds ONNX files with onnx-protobuf, a writer that shares no code with vramplan's reader.

use std::path::Path;

use onnx_protobuf::attribute_proto::AttributeType;
use onnx_protobuf::tensor_proto::DataLocation;
use onnx_protobuf::tensor_shape_proto::Dimension;
use onnx_protobuf::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, TensorProto,
    ValueInfoProto,
};
use protobuf::Message;

use super::{Ran, vramplan_in};

pub const FLOAT: i32 = 1;
pub const INT64: i32 = 7;
pub const BOOL: i32 = 9;

/// A model under construction. Methods that make a tensor return its name.
///
/// ```ignore
/// let mut net = Net::new();
/// let x = net.input("x", &[-1, 3, 64, 64]);
/// let y = net.conv("stem", &x, [8, 3, 3, 3], 1);
/// let y = net.op("Relu", &[&y], &[]);
/// net.output(&y).run("check", &["--batch", "2"]);
/// ```
#[derive(Clone)]
pub struct Net {
    pub model: ModelProto,
}

impl Net {
    /// An empty model at opset 18, with `pytorch` as its producer.
    pub fn new() -> Self {
        Self::at_opset(18)
    }

    pub fn at_opset(version: i64) -> Self {
        let opset_import = vec![OperatorSetIdProto { version, ..Default::default() }];
        Self {
            model: ModelProto { ir_version: 8, producer_name: "pytorch".into(), opset_import, ..Default::default() },
        }
    }

    pub fn graph(&mut self) -> &mut GraphProto {
        self.model.graph.mut_or_insert_default()
    }

    /// A float input; -1 is a dynamic axis.
    pub fn input(&mut self, name: &str, dims: &[i64]) -> String {
        self.typed_input(name, FLOAT, dims)
    }

    pub fn typed_input(&mut self, name: &str, elem_type: i32, dims: &[i64]) -> String {
        let mut info = ValueInfoProto { name: name.into(), ..Default::default() };
        let tensor = info.type_.mut_or_insert_default().mut_tensor_type();
        tensor.elem_type = elem_type;
        let shape = tensor.shape.mut_or_insert_default();
        for (axis, &length) in dims.iter().enumerate() {
            let mut dim = Dimension::new();
            match length {
                -1 => dim.set_dim_param(format!("{name}_{axis}")),
                _ => dim.set_dim_value(length),
            }
            shape.dim.push(dim);
        }
        self.graph().input.push(info);
        name.into()
    }

    pub fn output(&mut self, name: &str) -> &mut Self {
        self.graph().output.push(ValueInfoProto { name: name.into(), ..Default::default() });
        self
    }

    pub fn initializer(&mut self, tensor: TensorProto) -> String {
        let name = tensor.name.clone();
        self.graph().initializer.push(tensor);
        name
    }

    /// A float weight, whose data is in a file that does not exist.
    pub fn weight(&mut self, name: &str, dims: &[i64]) -> String {
        self.initializer(external(name, FLOAT, dims, "weights.bin"))
    }

    /// A vector of `int64`.
    pub fn ints(&mut self, values: &[i64]) -> String {
        self.constant(INT64, &[values.len() as i64], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn floats(&mut self, values: &[f32]) -> String {
        self.constant(FLOAT, &[values.len() as i64], values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.constant(FLOAT, &[], value.to_le_bytes().into())
    }

    pub fn constant(&mut self, data_type: i32, dims: &[i64], raw_data: Vec<u8>) -> String {
        let name = format!("val_{}", self.graph().initializer.len());
        self.initializer(TensorProto { name, data_type, dims: dims.into(), raw_data, ..Default::default() })
    }

    /// Adds a node with one output, both named after the operator and the node's position.
    pub fn op(&mut self, op: &str, inputs: &[&str], attributes: &[AttributeProto]) -> String {
        let name = format!("{op}_{}", self.graph().node.len());
        self.named(&name, op, inputs, attributes)
    }

    /// Adds a node whose one output is `NAME_output_0`.
    pub fn named(&mut self, name: &str, op: &str, inputs: &[&str], attributes: &[AttributeProto]) -> String {
        let output = format!("{name}_output_0");
        self.graph().node.push(node(name, op, inputs, &[&output], attributes));
        output
    }

    /// A 2-D convolution without bias, padded to keep the size, named as PyTorch's TorchScript exporter
    /// would name the module `name`.
    pub fn conv(&mut self, name: &str, input: &str, weight: [i64; 4], stride: i64) -> String {
        let [_, _, height, width] = weight;
        let weight = self.weight(&format!("{name}.weight"), &weight);
        let pads = ints("pads", &[height / 2, width / 2, height / 2, width / 2]);
        let attributes = [ints("kernel_shape", &[height, width]), ints("strides", &[stride, stride]), pads];
        self.named(&format!("/{name}/Conv"), "Conv", &[input, &weight], &attributes)
    }

    /// The node that was added last.
    pub fn last(&mut self) -> &mut NodeProto {
        self.graph().node.last_mut().unwrap()
    }

    /// Adds metadata to the last node. onnx-protobuf predates that field, number 9.
    pub fn note(&mut self, key: &str, value: &str) {
        let bytes = entry(key, value).write_to_bytes().unwrap();
        self.last().special_fields.mut_unknown_fields().add_length_delimited(9, bytes);
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.model.write_to_bytes().unwrap()
    }

    /// Writes the file, and the folders above it.
    pub fn save(&self, path: impl AsRef<Path>) {
        std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
        std::fs::write(path, self.bytes()).unwrap();
    }

    /// Runs `vramplan COMMAND net.onnx ARGS...` in a scratch folder.
    pub fn run(&self, command: &str, args: &[&str]) -> Ran {
        let folder = tempfile::tempdir().unwrap();
        self.save(folder.path().join("net.onnx"));
        vramplan_in(folder.path(), &[&[command, "net.onnx"], args].concat())
    }
}

/// `op` may have a domain before its last dot.
pub fn node(name: &str, op: &str, inputs: &[&str], outputs: &[&str], attributes: &[AttributeProto]) -> NodeProto {
    let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
    NodeProto {
        name: name.into(),
        op_type: op.into(),
        domain: domain.into(),
        input: inputs.iter().map(|&name| name.into()).collect(),
        output: outputs.iter().map(|&name| name.into()).collect(),
        attribute: attributes.into(),
        ..Default::default()
    }
}

pub fn external(name: &str, data_type: i32, dims: &[i64], location: &str) -> TensorProto {
    let (data_location, external_data) = (DataLocation::EXTERNAL.into(), vec![entry("location", location)]);
    TensorProto { name: name.into(), data_type, dims: dims.into(), data_location, external_data, ..Default::default() }
}

fn entry(key: &str, value: &str) -> StringStringEntryProto {
    StringStringEntryProto { key: key.into(), value: value.into(), ..Default::default() }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), type_: kind.into(), ..Default::default() }
}

pub fn int(name: &str, i: i64) -> AttributeProto {
    AttributeProto { i, ..attribute(name, AttributeType::INT) }
}

pub fn ints(name: &str, values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), ..attribute(name, AttributeType::INTS) }
}

pub fn floats(name: &str, values: &[f32]) -> AttributeProto {
    AttributeProto { floats: values.into(), ..attribute(name, AttributeType::FLOATS) }
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: value.into(), ..attribute(name, AttributeType::STRING) }
}

pub fn tensor(name: &str, value: TensorProto) -> AttributeProto {
    AttributeProto { t: Some(value).into(), ..attribute(name, AttributeType::TENSOR) }
}

pub fn subgraph(name: &str, net: &Net) -> AttributeProto {
    AttributeProto { g: net.model.graph.clone(), ..attribute(name, AttributeType::GRAPH) }
}
