//! The kernels that are launched. Those that run over the same elements and share an operand become one kernel with
//! several results (`multi_output_fusion.cc`), all of which are then made at once.

use smallvec::{SmallVec, smallvec};

use super::instructions::{Access, Form, Home, Instruction, MASK, Operand, Value, readers};
use crate::index::typed_index;
use crate::trace::Phase;

typed_index! {
    /// An index into [`Launches::all`].
    LaunchId
}

pub(super) struct Launch {
    pub results: SmallVec<[Value; 2]>,
    /// The results of other launches that it reads.
    pub reads: SmallVec<[Value; 4]>,
    /// The longest chain of launches before it. Two of the same depth never wait for each other.
    pub depth: u32,
}

pub(super) struct Launches {
    pub instructions: Vec<Instruction>,
    pub all: Vec<Launch>,
    /// For each value, the launch that makes it. Arguments have none.
    pub makers: Vec<Option<LaunchId>>,
    /// For each value, the launches that read it.
    pub readers: Vec<SmallVec<[LaunchId; 4]>>,
}

impl Launches {
    pub fn of(instructions: Vec<Instruction>) -> Self {
        let (count, shared) = (instructions.len(), readers(&instructions));
        let mut launches =
            Self { instructions, all: Vec::new(), makers: vec![None; count], readers: vec![smallvec![]; count] };
        for value in (0..count).map(Value::new) {
            match launches.instructions[value].form {
                Form::Gone | Form::Argument => continue,
                Form::Scatter => launches.give_own_target(value, &shared),
                _ if launches.instructions[value].context.role == MASK => launches.put_off(value, &shared),
                _ => {}
            }
            launches.add(value);
        }
        launches
    }

    /// Whether the result stands alone. Only such a buffer can be handed on to a reader (`heap_simulator.cc`).
    pub fn is_sole_result(&self, value: Value) -> bool {
        let is_tuple = matches!(self.instructions[value].form, Form::Library | Form::WindowSearch);
        !is_tuple && self.makers[value].is_some_and(|maker| self.all[maker].results.len() == 1)
    }

    /// The launches whose results a launch reads.
    pub fn makers_for(&self, id: LaunchId) -> impl Iterator<Item = LaunchId> {
        self.all[id].reads.iter().filter_map(|read| self.makers[read])
    }

    /// A scatter destroys its target, so one that others read is copied first (`copy_insertion.cc`).
    fn give_own_target(&mut self, scatter: Value, readers: &[SmallVec<[Value; 4]>]) {
        let target = self.instructions[scatter].operands[0];
        let (original, readers) = (&self.instructions[target.value], &readers[target.value]);
        if readers.len() == 1 && original.home == Home::Block {
            return;
        }
        // A loop of its own makes the copy too (`copy_fusion.cc`), but not one that has joined a forward reader.
        // It can join only the first, as the others wait for that one.
        let first = readers.iter().min().map(|reader| &self.instructions[reader.index()]);
        let has_joined =
            first.is_some_and(|reader| reader.context.phase == Phase::Forward && reader.extent == original.elements);
        let maker = self.makers[target.value].filter(|_| original.form == Form::Loop && !has_joined);
        let mut copy = Instruction::new(Form::Copy, &original.shape, original.dtype, original.context);
        copy.read(target);
        let value = Value::new(self.instructions.len());
        self.instructions.push(copy);
        self.makers.push(maker);
        self.readers.push(smallvec![]);
        match maker {
            Some(maker) => self.all[maker].results.push(value),
            None => self.add(value),
        }
        self.instructions[scatter].operands[0] = Operand { value, share: 1.0, access: Access::Stored };
    }

    /// A stored mask is made either with the activation or with the sum of the gradient that it masks, by details of
    /// shape. If nothing else keeps what it tests, the later place costs more, and is taken.
    fn put_off(&mut self, mask: Value, readers: &[SmallVec<[Value; 4]>]) {
        let is_backward = |reader: &Value| self.instructions[reader].context.phase == Phase::Backward;
        let Instruction { operands, elements, .. } = &self.instructions[mask];
        let mut tested = operands.iter().filter(|operand| self.instructions[operand.value].elements >= *elements);
        let is_kept_anyway = tested.any(|operand| readers[operand.value].iter().any(is_backward));
        let sum = readers[mask].iter().find(|reader| self.instructions[reader.index()].form == Form::Reduction);
        let Some(sum) = sum.filter(|_| !is_kept_anyway) else { return };
        for Operand { value, .. } in
            self.instructions[sum].operands.clone().into_iter().filter(|other| other.value < mask)
        {
            self.instructions[mask].read(Operand { value, share: 0.0, access: Access::Stored });
        }
    }

    fn add(&mut self, value: Value) {
        let operands = self.instructions[value].operands.iter().map(|operand| operand.value);
        let reads: SmallVec<[Value; 4]> = operands.filter(|read| self.makers[read].is_some()).collect();
        let depths = reads.iter().filter_map(|read| self.makers[read]).map(|maker| self.all[maker].depth + 1);
        let depth = depths.max().unwrap_or(0);
        let id = self.host(value, &reads, depth).unwrap_or_else(|| {
            self.all.push(Launch { results: smallvec![], reads: smallvec![], depth });
            LaunchId::new(self.all.len() - 1)
        });
        let launch = &mut self.all[id];
        for read in reads {
            if !launch.results.contains(&read) && !launch.reads.contains(&read) {
                launch.reads.push(read);
                self.readers[read].push(id);
            }
        }
        launch.results.push(value);
        self.makers[value] = Some(id);
    }

    /// An earlier launch that makes or reads one of its large operands, and that can make this result too.
    fn host(&self, value: Value, reads: &[Value], depth: u32) -> Option<LaunchId> {
        let can_share =
            |value: Value| matches!(self.instructions[value].form, Form::Loop | Form::CostlyLoop | Form::Reduction);
        let extent = self.instructions[value].extent;
        let large = reads.iter().filter(|read| can_share(value) && self.instructions[read.index()].elements >= extent);
        let mut candidates =
            large.flat_map(|read| self.makers[read].into_iter().chain(self.readers[read].iter().copied()));
        candidates.find(|&candidate| {
            let Launch { results, reads: known, depth: own_depth } = &self.all[candidate];
            // A reduction's result is whole only when its kernel ends.
            let is_at_hand = |read: &Value| {
                known.contains(read)
                    || (results.contains(read) && self.instructions[read.index()].form != Form::Reduction)
            };
            let is_alike = can_share(results[0]) && self.instructions[results[0]].extent == extent;
            is_alike && (*own_depth == depth || reads.iter().all(is_at_hand))
        })
    }
}
