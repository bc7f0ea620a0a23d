//! What to do about each cause, in the words of the framework that failed.

use super::Cause;
use crate::explain::log::{Failure, Sign, Source};

pub(super) fn batch_helps(cause: Cause, failure: &Failure) -> Option<bool> {
    match cause {
        Cause::Capacity if failure.has(Sign::Absurd) => Some(false),
        Cause::Capacity | Cause::Fragmentation | Cause::ConvWorkspace => {
            Some(!matches!(failure.shape.as_deref(), Some([1, _, _, _, ..])))
        }
        // A tensor with a shape is one that the network computes, and feeding the data in batches does cure that.
        Cause::DatasetOnGpu if failure.shape.is_some() => None,
        Cause::DatasetOnGpu | Cause::LargeWeights | Cause::HostMemory => Some(false),
        Cause::OtherProcess | Cause::SmallLimit | Cause::GrowthOverTime | Cause::Unknown => None,
    }
}

pub(super) fn advice(cause: Cause, failure: &Failure) -> Vec<&'static str> {
    let (torch, runtime) = (failure.source == Source::Pytorch, failure.source == Source::OnnxRuntime);
    let keras = matches!(failure.source, Source::Tensorflow | Source::Xla);
    let when = |condition: bool, advice| condition.then_some(advice);
    let steps = match cause {
        Cause::Capacity if failure.has(Sign::Absurd) => vec![Some("Print the shapes that go into the failing line.")],
        Cause::Capacity => vec![
            when(batch_helps(cause, failure) == Some(true), "Use a smaller batch, or a smaller input."),
            when(batch_helps(cause, failure) == Some(false), "Use a smaller input, or cut it into patches."),
            when(torch, "Or use mixed precision: torch.autocast(\"cuda\")."),
            when(keras, "Or use mixed precision: keras.mixed_precision.set_global_policy(\"mixed_float16\")."),
        ],
        Cause::Fragmentation => vec![
            when(
                torch,
                "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True (before PyTorch 2.1, max_split_size_mb:128).",
            ),
            when(!torch, "Set TF_GPU_ALLOCATOR=cuda_malloc_async, and leave memory growth off."),
        ],
        Cause::OtherProcess => vec![
            Some("Look in nvidia-smi for an old notebook kernel or another job, and stop it or choose another card."),
            when(
                failure.has(Sign::Startup) && !torch,
                "If there is none, leave the libraries room: TF_FORCE_GPU_ALLOW_GROWTH=true.",
            ),
            when(
                torch,
                "If the script also imports TensorFlow or JAX, keep that off the card: each takes nearly all of it.",
            ),
        ],
        Cause::SmallLimit => vec![
            when(torch, "Raise or remove set_per_process_memory_fraction, if it is set."),
            when(runtime, "Raise or remove the provider's gpu_mem_limit."),
            when(keras, "Raise or remove memory_limit or per_process_gpu_memory_fraction, if one is set."),
            when(keras, "On a Jetson, free RAM before TensorFlow starts: stop the desktop, and load data afterwards."),
        ],
        Cause::DatasetOnGpu => vec![
            when(torch, "Keep the data on the host, and move one batch at a time."),
            when(
                !torch,
                "Feed batches from a keras.utils.Sequence, or build the tf.data.Dataset under tf.device(\"CPU\").",
            ),
        ],
        Cause::LargeWeights => vec![
            Some("Shrink the largest layer: global pooling in place of Flatten, or more downsampling before it."),
            Some("Or use an optimizer with less state: SGD keeps none, Adam two copies of the weights."),
        ],
        Cause::ConvWorkspace => vec![
            Some("Leave the convolution more room with a smaller batch or input."),
            when(torch, "Set torch.backends.cudnn.benchmark = False."),
            when(
                keras,
                "Set TF_CUDNN_WORKSPACE_LIMIT_IN_MB=512, or TF_FORCE_GPU_ALLOW_GROWTH=true if it fails at once.",
            ),
            Some("If a tiny batch fails too, cuDNN does not match the framework's version or the card."),
        ],
        Cause::GrowthOverTime => vec![
            when(torch, "Keep loss.item() and not loss; detach or move to the CPU whatever is stored between steps."),
            when(!torch, "Between models or trials call keras.backend.clear_session() and gc.collect()."),
            when(
                torch,
                "Print torch.cuda.memory_allocated() every epoch: if it is flat, look for an unusually large batch.",
            ),
            when(
                !torch,
                "Print tf.config.experimental.get_memory_info(\"GPU:0\") every epoch to see what makes it rise.",
            ),
        ],
        Cause::HostMemory if failure.has(Sign::ModelCopies) => {
            vec![Some(
                "Find what pickles or deep-copies the model: a generator or callback that holds it, or multiprocessing.",
            )]
        }
        Cause::HostMemory if failure.has(Sign::SharedMemory) => {
            vec![Some("Give the container more (docker run --shm-size=8g), or lower num_workers.")]
        }
        Cause::HostMemory => vec![
            Some("Load the data in pieces, and lower the number of workers and the shuffle, cache and prefetch sizes."),
            when(failure.has(Sign::Killed), "`dmesg | grep -i oom` confirms it; under a scheduler, ask for more RAM."),
            when(failure.requested.is_some(), "If the network itself runs on the CPU, use a smaller batch or input."),
        ],
        Cause::Unknown => vec![
            when(
                torch,
                "Capture the whole message with its traceback, and torch.cuda.memory_summary() in the except block.",
            ),
            when(
                keras,
                "Capture standard error from the start, with TF_CPP_MIN_LOG_LEVEL=0: the dump comes before the exception.",
            ),
            Some("Run nvidia-smi just before the run, to see what is free."),
        ],
    };
    steps.into_iter().flatten().collect()
}
