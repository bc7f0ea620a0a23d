//! Tensors that count references to their memory as PyTorch's do, so that dropping one records its free.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::autograd::Edge;
use super::layout::Layout;
use crate::graph::DType;
use crate::step::{BufferId, Kind, Recorder};

/// The recorder, shared by all storages.
#[derive(Default)]
pub(super) struct Memory {
    pub recorder: RefCell<Recorder>,
    live: Cell<u64>,
    peak: Cell<u64>,
}

impl Memory {
    /// The most bytes that were alive at once, workspaces aside.
    pub fn peak(&self) -> u64 {
        self.peak.get()
    }
}

struct Storage {
    id: BufferId,
    counted: u64,
    memory: Rc<Memory>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.memory.live.set(self.memory.live.get().saturating_sub(self.counted));
        self.memory.recorder.borrow_mut().free(self.id);
    }
}

#[derive(Clone)]
pub(super) struct Tensor {
    storage: Rc<Storage>,
    pub layout: Layout,
    pub dtype: DType,
    /// Where its gradient goes; `None` if it needs none.
    pub edge: Option<Edge>,
    /// A view keeps its base alive, so autograd never takes it for the only owner of its memory.
    pub is_view: bool,
}

impl Tensor {
    pub fn allocate(memory: &Rc<Memory>, layout: Layout, dtype: DType, kind: Kind, role: &'static str) -> Self {
        let mut recorder = memory.recorder.borrow_mut();
        let id = recorder.allocate(&layout.shape, dtype, kind, role);
        let counted = if kind == Kind::Workspace { 0 } else { recorder.buffer_mut(id).bytes };
        memory.live.set(memory.live.get().saturating_add(counted));
        memory.peak.set(memory.peak.get().max(memory.live.get()));
        Self {
            storage: Rc::new(Storage { id, counted, memory: memory.clone() }),
            layout,
            dtype,
            edge: None,
            is_view: false,
        }
    }

    pub fn shape(&self) -> &[u64] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn bytes(&self) -> u64 {
        self.layout.count().saturating_mul(u64::from(self.dtype.bits().div_ceil(8)))
    }

    pub fn buffer(&self) -> BufferId {
        self.storage.id
    }

    /// The same memory under another layout, outside autograd.
    pub fn view(&self, layout: Layout) -> Self {
        Self { storage: self.storage.clone(), layout, dtype: self.dtype, edge: None, is_view: true }
    }

    pub fn is_sole_owner(&self) -> bool {
        Rc::strong_count(&self.storage) == 1
    }
}
