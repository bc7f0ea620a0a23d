//! Tensors that count references to their memory as PyTorch's do, so that dropping one records its free.

use std::cell::RefCell;
use std::rc::Rc;

use super::autograd::Edge;
use super::layout::Layout;
use crate::graph::DType;
use crate::step::{BufferId, Kind, Recorder};

struct Storage {
    id: BufferId,
    recorder: Rc<RefCell<Recorder>>,
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.recorder.borrow_mut().free(self.id);
    }
}

#[derive(Clone)]
pub(super) struct Tensor {
    storage: Rc<Storage>,
    /// Shared, so that the many copies of a tensor are small.
    pub layout: Rc<Layout>,
    pub dtype: DType,
    /// Where its gradient goes; `None` if it needs none.
    pub edge: Option<Edge>,
    /// A view keeps its base alive, so autograd never takes it for the only owner of its memory.
    pub is_view: bool,
}

impl Tensor {
    pub fn allocate(
        recorder: &Rc<RefCell<Recorder>>,
        layout: Rc<Layout>,
        dtype: DType,
        kind: Kind,
        role: &'static str,
    ) -> Self {
        let id = recorder.borrow_mut().allocate(&layout.shape, dtype, kind, role);
        Self { storage: Rc::new(Storage { id, recorder: recorder.clone() }), layout, dtype, edge: None, is_view: false }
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
        Self { storage: self.storage.clone(), layout: Rc::new(layout), dtype: self.dtype, edge: None, is_view: true }
    }

    pub fn is_sole_owner(&self) -> bool {
        Rc::strong_count(&self.storage) == 1
    }
}
