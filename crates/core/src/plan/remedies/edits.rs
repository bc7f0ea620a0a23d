//! The edit that makes a change in a program: its line, and its code in the terms of the program's trainer.

use crate::run::{Change, Precision};
use crate::workload::{Levers, Loader, Step, Trainer, WasteRule};

/// Each edit is a line of code, with a comment that says where it goes. `None` leaves it to the runtime.
pub(super) fn of(change: &Change, levers: &Levers, step: &Step) -> Option<String> {
    let edits = levers.trainer.and_then(|trainer| by_switch(change, trainer)).map(|code| {
        // A trainer makes its optimizer in the call that starts it.
        vec![(code, format!("for the trainer that {} starts", levers.optimizer_line))]
    });
    let edits = edits.or_else(|| by_hand(change, levers, step))?;
    Some(edits.iter().map(|(code, place)| format!("{code}  # {place}")).collect::<Vec<_>>().join("\n"))
}

fn by_switch(change: &Change, trainer: Trainer) -> Option<String> {
    use Trainer::{Lightning, Transformers, Ultralytics};
    Some(match (trainer, change) {
        (Lightning, Change::Precision(Precision::AmpFp16)) => r#"Trainer(precision="16-mixed")"#.to_owned(),
        (Lightning, Change::Precision(Precision::AmpBf16)) => r#"Trainer(precision="bf16-mixed")"#.to_owned(),
        (Lightning, Change::AccumulatedBatch { batch, steps }) => {
            format!("Trainer(accumulate_grad_batches={steps}), DataLoader(..., batch_size={batch})")
        }
        (Lightning, Change::MoreCards { cards, batch }) => {
            format!(r#"Trainer(devices={cards}, strategy="ddp"), DataLoader(..., batch_size={batch})"#)
        }
        (Transformers, Change::MoreCards { cards, batch }) => {
            format!("TrainingArguments(per_device_train_batch_size={batch}), under torchrun --nproc-per-node {cards}")
        }
        // Its batch is that of all cards together.
        (Ultralytics, Change::MoreCards { cards, .. }) => format!("model.train(device=list(range({cards})))"),
        (Transformers, Change::Precision(Precision::AmpFp16)) => "TrainingArguments(fp16=True)".to_owned(),
        (Transformers, Change::Precision(Precision::AmpBf16)) => "TrainingArguments(bf16=True)".to_owned(),
        (Transformers, Change::AccumulatedBatch { batch, steps }) => {
            format!(
                "TrainingArguments(per_device_train_batch_size={batch}, gradient_accumulation_steps={steps} * as_now)"
            )
        }
        (Transformers, Change::ValidationBatch(batch)) => {
            format!("TrainingArguments(per_device_eval_batch_size={batch})")
        }
        (Transformers, Change::FusedOptimizer) => r#"TrainingArguments(optim="adamw_torch_fused")"#.to_owned(),
        (Ultralytics, Change::Precision(_)) => "model.train(amp=True)".to_owned(),
        // It sums batches up to its nominal one by itself.
        (Ultralytics, Change::AccumulatedBatch { batch, .. }) => format!("model.train(batch={batch})"),
        _ => return None,
    })
}

fn by_hand(change: &Change, levers: &Levers, step: &Step) -> Option<Vec<(String, String)>> {
    let batch_of = |loader: &Option<Loader>, batch: u64| match loader {
        Some(loader) => (format!("DataLoader(..., batch_size={batch})"), format!("at {}", loader.line)),
        None => (format!("batch_size={batch}"), "where the command has {batch}".to_owned()),
    };
    let autocast = |dtype: &str| {
        let place = format!("around the call at {} and its loss, and around validation", levers.forward_line);
        (format!(r#"with torch.autocast("cuda", torch.{dtype}):"#), place)
    };
    let at_backward = |rest: &str| format!("at {}; {rest}", levers.backward_line);
    Some(match change {
        Change::ValidationWithoutGraph => {
            let calls = step.waste.iter().filter(|waste| waste.rule == WasteRule::ValidationKeepsGraph);
            calls.map(|waste| ("with torch.no_grad():".to_owned(), format!("around {}", waste.line))).collect()
        }
        Change::ValidationBatch(batch) | Change::Batch(batch) => vec![batch_of(&levers.validation_loader, *batch)],
        Change::AccumulatedBatch { batch, steps } => vec![
            batch_of(&levers.training_loader, *batch),
            (
                format!("(loss / {steps}).backward()"),
                at_backward(&format!("step() and zero_grad() every {steps} batches")),
            ),
        ],
        Change::Precision(Precision::AmpBf16) => vec![autocast("bfloat16")],
        Change::Precision(Precision::AmpFp16) => vec![
            autocast("float16"),
            (
                "scaler.scale(loss).backward()".to_owned(),
                at_backward("with a GradScaler, which also steps the optimizer"),
            ),
        ],
        Change::MoreCards { cards, batch } if step.facts.ranks.count.is_some() => {
            let (code, place) = batch_of(&levers.training_loader, *batch);
            vec![(code, format!("{place}; start {cards} ranks"))]
        }
        Change::MoreCards { cards, batch } => {
            let (code, place) = batch_of(&levers.training_loader, *batch);
            let launch = format!("start it with torchrun --nproc-per-node {cards}, each rank on its own card");
            vec![
                (code, format!("{place}, with a DistributedSampler")),
                (
                    r#"torch.distributed.init_process_group("nccl"); model = DistributedDataParallel(model)"#
                        .to_owned(),
                    format!("before {}; {launch}", levers.optimizer_line),
                ),
            ]
        }
        Change::FusedOptimizer => {
            vec![("fused=True".to_owned(), format!("for the optimizer at {}", levers.optimizer_line))]
        }
        Change::Checkpoints { blocks, .. } => {
            // A JSON list of strings is also a Python one.
            let names = serde_json::Value::from(&blocks[..]);
            let wrapped = "m.forward = partial(checkpoint, m.forward, use_reentrant=False)";
            vec![(
                format!("for m in map(model.get_submodule, {names}): {wrapped}"),
                format!("before {}", levers.optimizer_line),
            )]
        }
        _ => return None,
    })
}
