//! The line of PyTorch that makes each change.

use crate::run::{Change, Optimizer, Precision, Run};

pub(super) fn of(change: &Change, changed: &Run) -> Option<String> {
    Some(match change {
        Change::NoMemoryGrowth | Change::StreamData | Change::Session(_) | Change::ValidationWithoutGraph => {
            return None;
        }
        Change::ExpandableSegments => {
            r#"os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True""#.to_owned()
        }
        Change::FusedOptimizer | Change::Optimizer(_) => optimizer(changed)?,
        Change::ValidationBatch(batch) => format!("DataLoader(validation_set, batch_size={batch})"),
        Change::Precision(lower) => precision(*lower)?.to_owned(),
        Change::MoreCards { .. } => "model = DistributedDataParallel(model)".to_owned(),
        Change::Compile => "model = torch.compile(model)  # for each network that is trained".to_owned(),
        Change::Batch(batch) => format!("DataLoader(data, batch_size={batch})"),
        Change::AccumulatedBatch { batch, steps } => {
            format!(
                "(loss / {steps}).backward()  # at batch_size={batch}; step() and zero_grad() every {steps} batches"
            )
        }
        Change::Checkpoints { blocks, .. } => checkpoints(blocks),
        Change::Size { size, .. } => format!("x = F.interpolate(x, {:?})  # or crop, before x.cuda()", size.0),
    })
}

/// `None` for the optimizers that have no fused form.
fn optimizer(run: &Run) -> Option<String> {
    let (class, arguments) = match run.optimizer {
        Optimizer::Sgd => ("SGD", ""),
        Optimizer::SgdMomentum => ("SGD", ", momentum=0.9"),
        Optimizer::SgdNesterov => ("SGD", ", momentum=0.9, nesterov=True"),
        Optimizer::Adam => ("Adam", ""),
        Optimizer::Amsgrad => ("Adam", ", amsgrad=True"),
        Optimizer::Adamw => ("AdamW", ""),
        _ => return None,
    };
    let fused = if run.fused_optimizer { ", fused=True" } else { "" };
    Some(format!("torch.optim.{class}(model.parameters(), lr{arguments}{fused})"))
}

fn precision(precision: Precision) -> Option<&'static str> {
    match precision {
        Precision::Fp32 | Precision::Bf16 => None,
        Precision::Fp16 => Some("outputs = model.half()(inputs.half())"),
        Precision::AmpBf16 => Some(r#"with torch.autocast("cuda", torch.bfloat16): loss = criterion(model(x), y)"#),
        Precision::AmpFp16 => {
            Some(r#"with torch.autocast("cuda", torch.float16): loss = criterion(model(x), y)  # and a GradScaler"#)
        }
    }
}

fn checkpoints(blocks: &[String]) -> String {
    if blocks.iter().any(|block| block.contains("..")) {
        return "x = checkpoint(part, x, use_reentrant=False)  # in forward(), for each first..last".to_owned();
    }
    // A JSON list of strings is also a Python one.
    let names = serde_json::Value::from(blocks);
    format!(
        "for m in map(model.get_submodule, {names}): m.forward = partial(checkpoint, m.forward, use_reentrant=False)"
    )
}
