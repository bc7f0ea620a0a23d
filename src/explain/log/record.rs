//! What a log says, and the gathering of one failure from the several messages that report it.

use std::collections::BTreeMap;

use super::clean::WRAP;
use super::cursor::{Cursor, MOST_BYTES};
use super::dump::Dump;
use super::scene::Scene;
use crate::units::MIB;

/// A log that fails over and over is read in constant memory.
const MOST_FAILURES: usize = 16;

/// Whose message it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// CUDA's, a library's or the system's, which any framework may pass on.
    #[default]
    Unknown,
    Tensorflow,
    /// XLA's, under TensorFlow or JAX.
    Xla,
    Pytorch,
    OnnxRuntime,
}

/// What a message says beyond its figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    /// An error that lack of memory often causes, but that doesn't say so.
    Vague,
    /// It ran out outside the framework's allocator.
    OutsideAllocator,
    /// There was no room for a CUDA context or a library's handle.
    Startup,
    /// cuDNN was left without a convolution algorithm.
    NoAlgorithm,
    /// An array was being copied to the card.
    Upload,
    /// A limit that the user set refused the request.
    Capped,
    /// The request was for an exabyte or more.
    Absurd,
    Killed,
    SharedMemory,
    /// Keras saved the model to RAM again and again.
    ModelCopies,
}

/// A warning that is not a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Notice {
    RefusedScratch,
    DriverRefusal,
    GarbageCollection,
    HostAllocation,
    Rematerialization,
    Retried,
    ModelCopy,
}

/// How often a notice came, and the largest size that it named.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub count: u64,
    pub largest: Option<u64>,
}

/// What TensorFlow printed about a card as it started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Device {
    pub name: Option<String>,
    pub limit: Option<u64>,
    pub total: Option<u64>,
    pub free: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Failure {
    /// Counted from 1.
    pub number: u64,
    pub line: u64,
    pub source: Source,
    /// Whether it is the system's RAM that ran out.
    pub on_host: bool,
    pub signs: Vec<Sign>,
    pub requested: Option<u64>,
    /// Whether `requested` was printed in bytes or follows from a shape.
    pub is_exact: bool,
    /// Whether `requested` is the size of PyTorch's segment, and not of the tensor.
    pub is_segment: bool,
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<String>,
    pub op: Option<String>,
    pub gpu: Option<u64>,
    /// TensorFlow's limit, or the card's total.
    pub limit: Option<u64>,
    pub in_use: Option<u64>,
    /// What PyTorch holds, cache included.
    pub reserved: Option<u64>,
    /// What the driver still has.
    pub free: Option<u64>,
    /// The cap of PyTorch's memory fraction.
    pub allowed: Option<u64>,
    /// What the failing process holds, context included.
    pub process: Option<u64>,
    pub dump: Dump,
    pub device: Device,
    pub scene: Scene,
    pub notices: BTreeMap<Notice, Tally>,
    /// Which start of the program it belongs to.
    pub(super) run: u64,
    /// When it was last reported. An exception repeats the failure that ended the run.
    pub(super) mentioned: u64,
}

impl Failure {
    pub(super) fn of(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    pub(super) fn signed(mut self, sign: Sign) -> Self {
        self.signs.push(sign);
        self
    }

    pub(super) fn asking(self, cursor: Cursor) -> Self {
        let figure = cursor.figure().filter(|figure| figure.has_unit || !figure.end.is_last() || figure.bytes > 4096);
        Self { requested: figure.map(|it| it.bytes), is_exact: figure.is_some_and(|it| it.is_exact), ..self }
    }

    /// Sets the shape and the type, and from them the request. TensorFlow 1 often names no type.
    pub(super) fn for_tensor(self, shape: Option<Vec<u64>>, dtype: Option<String>) -> Self {
        let mut failure = Self { shape, dtype, ..self };
        let width = failure.element_bytes();
        let bytes = failure.shape.as_ref().and_then(|shape| shape.iter().try_fold(width, |a, &b| a.checked_mul(b)));
        if let Some(bytes) = bytes.filter(|&bytes| bytes <= MOST_BYTES && !failure.is_exact) {
            (failure.requested, failure.is_exact) = (Some(bytes), failure.dtype.is_some());
        }
        failure
    }

    fn element_bytes(&self) -> u64 {
        let dtype = self.dtype.as_deref().unwrap_or("float").to_ascii_lowercase();
        match dtype.trim_start_matches(|c: char| c.is_ascii_alphabetic()).parse::<u8>() {
            Ok(bits) => u64::from(bits.div_ceil(8)),
            _ if dtype == "half" => 2,
            _ if dtype == "double" => 8,
            _ if dtype == "bool" || dtype == "pred" => 1,
            _ => 4,
        }
    }

    pub fn has(&self, sign: Sign) -> bool {
        self.signs.contains(&sign)
    }

    /// Whether two sets of messages could be about one failure.
    fn agrees_with(&self, other: &Self) -> bool {
        let untyped = other.shape.is_some() && other.dtype.is_none();
        let by_width = |(n, d): (u64, u64)| near(self.requested, other.requested.map(|bytes| bytes * n / d));
        let is_bfc = |source| matches!(source, Source::Tensorflow | Source::Xla);
        let sources = [self.source, other.source];
        self.on_host == other.on_host
            && (self.source == other.source || sources.contains(&Source::Unknown) || sources.into_iter().all(is_bfc))
            && (by_width((1, 1)) || untyped && [(2, 1), (1, 2), (1, 4)].into_iter().any(by_width))
            && near(self.in_use, other.in_use)
            && near(self.limit, other.limit)
            && !(self.dump.has_head && other.dump.has_head)
    }

    fn absorb(&mut self, other: Self) {
        // A shape without a type gives the exact size once a rounded one has confirmed it.
        let is_confirmed = other.shape.is_some() && near(self.requested, other.requested);
        if self.requested.is_none() || (other.is_exact || is_confirmed) && !self.is_exact {
            (self.requested, self.is_exact, self.is_segment) = (other.requested, other.is_exact, other.is_segment);
            self.line = if self.has(Sign::Vague) { other.line } else { self.line };
        }
        // A vague error no longer counts once a plain one explains it.
        let is_vague = self.has(Sign::Vague) && other.has(Sign::Vague);
        for sign in other.signs {
            if !self.has(sign) {
                self.signs.push(sign);
            }
        }
        self.signs.retain(|&sign| sign != Sign::Vague || is_vague);
        self.source = self.source.max(other.source);
        if self.shape.is_none() {
            (self.shape, self.dtype) = (other.shape, other.dtype);
        }
        self.op = self.op.take().or(other.op);
        for (mine, theirs) in [
            (&mut self.gpu, other.gpu),
            (&mut self.limit, other.limit),
            (&mut self.in_use, other.in_use),
            (&mut self.reserved, other.reserved),
            (&mut self.free, other.free),
            (&mut self.allowed, other.allowed),
            (&mut self.process, other.process),
        ] {
            *mine = mine.or(theirs);
        }
        self.dump.has_head |= other.dump.has_head;
        self.scene.absorb(other.scene);
        self.mentioned = other.mentioned;
    }

    /// Failures with figures come before those without, which are often their echoes or someone's prose.
    fn rank(&self) -> (u8, u64) {
        let detail = match (self.requested, self.in_use) {
            _ if self.has(Sign::Vague) => 0,
            (None, None) => 1,
            (Some(_), None) if self.source == Source::Pytorch && !self.on_host => 2,
            _ => 3,
        };
        (detail, self.mentioned)
    }
}

/// Whether two figures could be one, rounded differently or missing.
fn near(a: Option<u64>, b: Option<u64>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a.abs_diff(b) <= 256 + a / 100)
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    /// In the order of the log, less some if there are very many.
    pub failures: Vec<Failure>,
    pub failure_count: u64,
    /// Over the whole log.
    pub notices: BTreeMap<Notice, Tally>,
}

impl Log {
    /// The failure that ended the last run that failed.
    pub fn fatal(&self) -> Option<&Failure> {
        self.failures.iter().max_by_key(|failure| failure.rank())
    }
}

#[derive(Debug, Default)]
pub(super) struct Reader {
    log: Log,
    keep: Option<u64>,
    run: u64,
    mentions: u64,
    devices: BTreeMap<u64, Device>,
    notices: BTreeMap<Notice, Tally>,
    progress: Scene,
    /// The place in the window up to which lines are counted and progress is known.
    followed: usize,
    lines: u64,
}

impl Reader {
    pub fn new(keep: Option<u64>) -> Self {
        Self { keep, ..Self::default() }
    }

    /// Takes in the ordinary text up to a place, and returns it.
    fn follow<'a>(&mut self, window: &'a [u8], to: usize) -> &'a [u8] {
        let text = &window[self.followed.min(to)..to];
        self.lines += (memchr::memchr_iter(b'\n', text).count() + memchr::memchr_iter(WRAP, text).count()) as u64;
        self.progress.follow(text);
        self.followed = self.followed.max(to);
        text
    }

    /// The window is about to lose its first bytes.
    pub fn forget(&mut self, window: &[u8], spent: usize) {
        self.follow(window, spent);
        self.followed -= spent;
    }

    pub fn notice(&mut self, notice: Notice, bytes: Option<u64>) -> u64 {
        let mut count = 0;
        for tally in [&mut self.log.notices, &mut self.notices].map(|notices| notices.entry(notice).or_default()) {
            *tally = Tally { count: tally.count + 1, largest: tally.largest.max(bytes) };
            count = tally.count;
        }
        count
    }

    /// The card that a start-up line is about. If it already has its limit, a new run starts.
    pub fn device(&mut self, at: Cursor, gpu: u64) -> &mut Device {
        if self.devices.get(&gpu).is_some_and(|device| device.limit.is_some()) || self.has_failed() {
            self.follow(at.passed(), at.at);
            self.run += 1;
            (self.devices, self.notices, self.progress) = Default::default();
        }
        self.devices.entry(gpu.min(64)).or_default()
    }

    fn has_failed(&self) -> bool {
        self.log.failures.last().is_some_and(|failure| failure.run == self.run)
    }

    /// The failure that was reported last, if it is this run's.
    pub fn current(&mut self) -> Option<&mut Failure> {
        self.log.failures.iter_mut().filter(|failure| failure.run == self.run).max_by_key(|failure| failure.mentioned)
    }

    /// Adds a message to the failure that it is about, which may be a new one.
    pub fn report(&mut self, at: Cursor, mut new: Failure) {
        self.stamp(at, &mut new);
        let last = self.mentions - 1;
        let of_this_run = self.log.failures.iter_mut().rev().filter(|old| old.run == new.run);
        // Only a size can tie a message to a failure before the last.
        let mut candidates =
            of_this_run.filter(|old| old.mentioned == last || old.requested.and(new.requested).is_some());
        match candidates.find(|old| old.agrees_with(&new)) {
            Some(old) => old.absorb(new),
            None => self.push(new),
        }
    }

    /// Starts a new failure, whatever came before.
    pub fn begin(&mut self, at: Cursor, mut new: Failure) {
        self.stamp(at, &mut new);
        self.push(new);
    }

    fn stamp(&mut self, at: Cursor, new: &mut Failure) {
        let text = self.follow(at.passed(), at.at);
        self.mentions += 1;
        (new.line, new.run, new.mentioned) = (self.lines + 1, self.run, self.mentions);
        new.scene.absorb(self.progress.at_failure(text));
        if new.source != Source::Tensorflow && new.requested.is_some() {
            // Only TensorFlow announces a new run. Elsewhere, what follows a failure may be one.
            self.progress = Scene::default();
        }
    }

    fn push(&mut self, mut new: Failure) {
        // A dump that was cut in the middle ends with another failure's figures, just before its message.
        if let Some(cut) = self.log.failures.last().filter(|old| old.run == new.run && old.source == new.source) {
            new.device.limit = cut.limit.filter(|_| new.source == Source::Tensorflow && cut.gpu == new.gpu);
            if cut.dump.allocations.is_some()
                && cut.shape.is_none()
                && new.shape.is_some()
                && cut.on_host == new.on_host
            {
                (new.limit, new.in_use, new.dump) = (cut.limit, cut.in_use, cut.dump.clone());
            }
        }
        if let Some(device) = self.devices.get(&new.gpu.unwrap_or(0)) {
            new.device = Device { limit: new.device.limit.or(device.limit), ..device.clone() };
        }
        self.log.failure_count += 1;
        (new.number, new.notices) = (self.log.failure_count, self.notices.clone());
        let failures = &mut self.log.failures;
        if failures.len() == MOST_FAILURES {
            let spare = failures.iter().enumerate().filter(|(_, failure)| Some(failure.number) != self.keep);
            let least = spare.min_by_key(|(_, failure)| failure.rank()).map_or(0, |(index, _)| index);
            failures.remove(least);
        }
        failures.push(new);
    }

    pub fn finish(mut self) -> Log {
        for failure in &mut self.log.failures {
            failure.in_use = failure.in_use.or(failure.dump.total_in_use());
            if !failure.on_host {
                failure.limit = failure.limit.or(failure.device.limit.filter(|&limit| limit >= MIB));
            }
        }
        self.log
    }
}
