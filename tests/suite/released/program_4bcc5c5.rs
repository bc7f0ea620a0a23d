//! A program that uses every public item of the release at 4bcc5c5.

use vramplan::{
    Activations, Axis, Bytes, Cause, ConvWorkspace, Error, ErrorKind, Explanation, Finding, FoldedNorm, Framework,
    InputLayout, InputShape, Keras, LargestBatch, LargestSize, Loss, Mode, Model, Optimizer, Peak, Precision, Remedy,
    Report, Result, Run, Share, Size, Sweep, SweepRun, Verdict,
};

use crate::common::repo;

fn unet() -> Result<(Model, Run)> {
    let mut run = Run::default();
    run.gpu = Some("rtx3070".to_owned());
    run.batch = Some(4);
    run.size = Some(Size(vec![1024]));
    Ok((Model::open(repo("tests/data/released/4bcc5c5/models/unet.onnx"))?, run))
}

#[test]
fn a_check_and_its_remedies() -> Result<()> {
    let (model, run) = unet()?;
    let report: Report = vramplan::check(&model, &run)?;
    let Peak { tensors, allocated, reserved, device, .. } = report.peak;
    assert_eq!((report.verdict, Verdict::Oom.to_string().as_str()), (Some(Verdict::Oom), "oom"));
    assert!(Bytes(8 << 30) < tensors && tensors <= allocated && allocated <= reserved && reserved < device);
    assert!(report.assumptions().all(|sentence: &str| sentence.ends_with('.')));
    assert_eq!(serde_json::to_value(&report).unwrap()["peak"]["device"], device.0);

    let large = report.findings.iter().find(|finding| finding.rule == "large-activation").unwrap();
    let Finding { rule: _, layer: Some(layer), shape: Some(shape), bytes: Some(bytes), message, .. } = large.clone()
    else {
        panic!("{large:?}")
    };
    assert!(message.contains(&layer) && bytes.0 == 4 * shape.iter().product::<u64>());

    let Remedy { name, change, flags, code, saving, verdict, peak, run: changed, .. } = report.remedies[0].clone();
    let _: (&'static str, String, Vec<String>, String) = (name, change, flags, code);
    assert!(saving > Bytes(0) && verdict == Verdict::Fits);
    assert_eq!(vramplan::check(&model, &changed)?.peak, peak);
    Ok(())
}

#[test]
fn the_searches() -> Result<()> {
    let (model, mut run) = unet()?;
    let LargestSize { size, check, .. } = vramplan::largest_size(&model, &run, &[Axis::Height])?;
    assert_eq!((size.unwrap()[0], check.verdict), (1024, Some(Verdict::Fits)));

    run.size = Some("256x256".parse().unwrap());
    let LargestBatch { batch, multiple_of_8, power_of_two, check, .. } = vramplan::largest_batch(&model, &run)?;
    assert!(Some(batch) >= multiple_of_8 && multiple_of_8 >= power_of_two && check.verdict == Some(Verdict::Fits));

    let Sweep { runs, .. } = vramplan::sweep(&model, &run, &[1, 4096], &[Size(vec![256])])?;
    let SweepRun { batch, size, verdict, peak, reason, .. } = runs[1].clone();
    assert_eq!((batch, size, verdict, peak.is_some(), reason), (4096, vec![256, 256], Some(Verdict::Oom), true, None));
    Ok(())
}

#[test]
fn every_field_of_a_run() -> Result<()> {
    let (model, mut run) = unet()?;
    run.size = Some(Size(vec![128, 128]));
    run.other_processes = Some(Bytes(1 << 30));
    run.margin = Some(Share(0.1));
    run.conv_workspace = ConvWorkspace::None;
    run.framework = Some(Framework::Pytorch);
    run.mode = Mode::Train;
    run.precision = Precision::AmpBf16;
    run.optimizer = Optimizer::Adamw;
    run.loss = Some(Loss::DiceBce);
    run.freeze = vec!["down.0".to_owned()];
    run.checkpoint = vec!["merge.*".to_owned()];
    run.dropout = vec!["none".to_owned()];
    (run.accumulate, run.val_batch, run.val_size) = (Some(2u64), Some(8u64), Some(Size(vec![256])));
    (run.fused_optimizer, run.ema, run.channels_last) = (true, true, true);
    (run.weight_decay, run.ddp, run.expandable_segments) = (true, true, true);
    run.input_layout = Some(InputLayout::ChannelsFirst);
    run.folded_norm = FoldedNorm::None;
    run.activations = Activations::Copy;
    assert_eq!(vramplan::check(&model, &run)?.verdict, Some(Verdict::Fits));

    let file = std::fs::read(repo("tests/data/released/4bcc5c5/models/keras.onnx")).unwrap();
    let model = Model::from_bytes("keras", file)?;
    let mut run = Run::default();
    run.memory = Some("4 GiB".parse().unwrap());
    (run.keras, run.no_xla, run.memory_growth) = (Some(Keras::Three), true, true);
    run.fit_array = vec![Bytes(1 << 20)];
    assert_eq!((model.name(), vramplan::check(&model, &run)?.verdict), ("keras", Some(Verdict::Fits)));

    let input: InputShape = "nothing=1x2".parse().unwrap();
    assert_eq!((input.name.as_str(), &input.shape), ("nothing", &vec![1u64, 2]));
    run.input = vec![input];
    let error: Error = vramplan::check(&model, &run).unwrap_err();
    assert!(error.kind() == ErrorKind::Option && error.message().contains("nothing") && error.hint().is_some());
    Ok(())
}

#[test]
fn an_explanation() -> Result<()> {
    let log = std::fs::File::open(repo("tests/data/explain/tensorflow.log")).unwrap();
    let Explanation { requested, limit, in_use, shape, op, causes, smaller_batch_helps, .. } = vramplan::explain(log)?;
    let _: (Vec<Cause>, Option<bool>, Option<String>) = (causes, smaller_batch_helps, op);
    assert_eq!(requested, Some(Bytes(4 * shape.unwrap().iter().product::<u64>())));
    assert!(in_use < limit);
    Ok(())
}

#[test]
fn the_traits_that_programs_rely_on() {
    fn shared<T: Send + Sync + std::fmt::Debug + std::panic::RefUnwindSafe + 'static>() -> bool {
        size_of::<T>() > 0
    }
    fn copied<T: Clone + serde::Serialize>() -> bool {
        size_of::<T>() > 0
    }
    assert!(shared::<Model>() && shared::<Run>() && shared::<Report>() && shared::<Error>() && shared::<Sweep>());
    assert!(copied::<Report>() && copied::<LargestBatch>() && copied::<LargestSize>() && copied::<Sweep>());
}
