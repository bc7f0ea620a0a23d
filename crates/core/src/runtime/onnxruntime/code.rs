//! The line of Python that makes each change to a session.

use crate::run::{Change, ConvWorkspace, Run, SessionOption};

/// A session refuses an input that differs from a fixed axis of its file.
const IF_FIXED: &str = "export again if the file fixes the";

pub(super) fn of(change: &Change, changed: &Run) -> Option<String> {
    Some(match change {
        Change::Session(SessionOption::NoMemoryPattern) => {
            "options.enable_mem_pattern = False  # on the session's SessionOptions".to_owned()
        }
        Change::Session(SessionOption::WeightsOutsideArena) => {
            r#"options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")"#.to_owned()
        }
        Change::Session(SessionOption::ExactArena | SessionOption::NoWorkspace) => session(changed),
        Change::Precision(_) => {
            "onnx.save(onnxconverter_common.float16.convert_float_to_float16(onnx.load(path)), fp16_path)  # and feed it float16".to_owned()
        }
        Change::Batch(batch) => format!("session.run(None, {{name: x[i : i + {batch}]}})  # for each part of x; {IF_FIXED} batch"),
        Change::Size { size, .. } => format!("session.run(None, {{name: resize(x, {:?})}})  # or in tiles; {IF_FIXED} size", size.0),
        Change::ExpandableSegments
        | Change::NoMemoryGrowth
        | Change::StreamData
        | Change::FusedOptimizer
        | Change::Compile
        | Change::MoreCards { .. }
        | Change::ValidationWithoutGraph
        | Change::ValidationBatch(_)
        | Change::AccumulatedBatch { .. }
        | Change::Checkpoints { .. }
        | Change::Optimizer(_) => return None,
    })
}

/// A provider's options are given all at once, so the line has every one that the run needs.
fn session(run: &Run) -> String {
    let options = [
        run.memory.map(|limit| format!(r#""gpu_mem_limit": {}"#, limit.0)),
        run.exact_arena.then(|| r#""arena_extend_strategy": "kSameAsRequested""#.to_owned()),
        (run.conv_workspace == ConvWorkspace::None).then(|| r#""cudnn_conv_algo_search": "DEFAULT""#.to_owned()),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!(r#"ort.InferenceSession(path, options, providers=[("CUDAExecutionProvider", {{{options}}})])"#)
}
