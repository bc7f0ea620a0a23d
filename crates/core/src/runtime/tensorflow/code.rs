//! The line of Keras that makes each change.

use crate::run::{Change, Optimizer, Precision, Run};

pub(super) fn of(change: &Change, changed: &Run) -> Option<String> {
    Some(match change {
        Change::Precision(Precision::AmpFp16) => {
            r#"keras.mixed_precision.set_global_policy("mixed_float16")"#.to_owned()
        }
        Change::Session(_) | Change::ExpandableSegments | Change::Precision(_) => return None,
        Change::NoMemoryGrowth => "tf.config.experimental.set_memory_growth(gpu, False)".to_owned(),
        Change::StreamData => {
            r#"with tf.device("CPU"): data = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size)"#.to_owned()
        }
        Change::Compile | Change::MoreCards { .. } | Change::ValidationWithoutGraph => return None,
        Change::FusedOptimizer | Change::Optimizer(_) => optimizer(changed)?,
        Change::ValidationBatch(batch) => format!("model.fit(..., validation_batch_size={batch})"),
        Change::Batch(batch) => format!("model.fit(..., batch_size={batch})"),
        Change::AccumulatedBatch { batch, steps } => {
            format!(
                "model.compile(Optimizer(lr, gradient_accumulation_steps={steps}))  # Keras 3; fit(batch_size={batch})"
            )
        }
        Change::Checkpoints { .. } => "x = tf.recompute_grad(part)(x)  # for each first..last".to_owned(),
        Change::Size { size, .. } => {
            let axes = size.0.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
            match size.0.len() {
                2 => format!("x = tf.image.resize(x, [{axes}])  # or crop, in the input pipeline"),
                _ => format!("keras.Input([{axes}, channels])  # and crop the data to match"),
            }
        }
    })
}

/// `None` for the optimizers that have no form that updates in place.
fn optimizer(run: &Run) -> Option<String> {
    let (class, arguments) = match run.optimizer {
        Optimizer::Sgd => ("SGD", ""),
        Optimizer::SgdMomentum => ("SGD", ", momentum=0.9"),
        Optimizer::SgdNesterov => ("SGD", ", momentum=0.9, nesterov=True"),
        Optimizer::Adam => ("Adam", ""),
        Optimizer::Amsgrad => ("Adam", ", amsgrad=True"),
        _ => return None,
    };
    let legacy = if run.fused_optimizer { "legacy." } else { "" };
    Some(format!("keras.optimizers.{legacy}{class}(lr{arguments})"))
}
