//! Where a value's elements are, and moving them between registers and memory.

use std::mem::offset_of;

use anabranch_ir::Value;
use anabranch_tensor::{DType, Tensor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use smallvec::SmallVec;

use super::extent::{Extent, Extents, all_fixed};
use super::{Codegen, WORD};
use crate::form::{Form, Layout};
use crate::runtime::{self, Block};

/// For accesses that are aligned and cannot fault.
pub const TRUSTED: MemFlagsData = MemFlagsData::trusted();

pub type Scalars = SmallVec<[clif::Value; 4]>;

#[derive(Clone, Debug)]
pub enum Repr {
    Never,
    Dense(Dense),
    /// The block that holds a datum.
    Boxed(clif::Value),
}

#[derive(Clone, Debug)]
pub struct Dense {
    pub dtype: DType,
    pub dims: Extents,
    pub storage: Storage,
}

#[derive(Clone, Debug)]
pub enum Storage {
    Registers(Scalars),
    /// Constants and scratch space on the stack have the pinned block.
    Memory {
        block: clif::Value,
        data: clif::Value,
    },
}

impl Repr {
    pub fn block(&self) -> Option<clif::Value> {
        match self {
            Self::Boxed(block)
            | Self::Dense(Dense { storage: Storage::Memory { block, .. }, .. }) => Some(*block),
            _ => None,
        }
    }
}

impl Dense {
    pub fn registers(&self) -> Option<&[clif::Value]> {
        if let Storage::Registers(scalars) = &self.storage { Some(scalars) } else { None }
    }
}

pub fn scalar_type(dtype: DType) -> clif::Type {
    match dtype {
        DType::F32 => types::F32,
        DType::F64 => types::F64,
        _ => clif::Type::int_with_byte_size(dtype.size() as u16).expect("a scalar dtype"),
    }
}

impl Codegen<'_, '_> {
    /// The layout of a value that is known to be dense.
    pub(super) fn layout(&self, value: Value) -> Layout {
        let Form::Dense(layout) = self.unit.form(value) else {
            unreachable!("{value:?} is not dense")
        };
        layout
    }

    pub(super) fn in_registers(&self, value: Value) -> bool {
        matches!(self.unit.form(value), Form::Dense(layout) if layout.registers().is_some())
    }

    /// Borrows a value that is known to be dense.
    pub(super) fn dense(&mut self, value: Value) -> Dense {
        match (self.unit.program.constant(value), &self.unit.bindings[value.index()]) {
            (Some(tensor), _) => self.dense_constant(tensor, self.in_registers(value)),
            (None, Some(super::Binding { repr: Repr::Dense(dense), .. })) => dense.clone(),
            _ => unreachable!("{value:?} is not dense"),
        }
    }

    /// The dimensions of a dense value.
    pub(super) fn dims(&mut self, value: Value) -> Extents {
        match self.unit.program.constant(value) {
            Some(tensor) => tensor.dims().iter().map(|&dim| dim.into()).collect(),
            None => self.dense(value).dims,
        }
    }

    /// The elements of a short integer tensor, if they are in registers.
    pub(super) fn integers(&mut self, value: Value) -> Option<Extents> {
        self.in_registers(value).then_some(())?;
        if let Some(tensor) = self.unit.program.constant(value) {
            return Some(tensor.to_i64s().ok()?.into_iter().map(Extent::Fixed).collect());
        }
        let dense = self.dense(value);
        let widen = |&x| Extent::Dynamic(self.cast(x, dense.dtype, DType::I64));
        Some(dense.registers()?.iter().map(widen).collect())
    }

    /// The value of an index operand, if it is known to be a scalar.
    pub(super) fn index(&mut self, value: Value) -> Option<Extent> {
        self.integers(value)?.first().copied()
    }

    fn dense_constant(&mut self, tensor: &Tensor, in_registers: bool) -> Dense {
        let (dtype, bytes) = (tensor.dtype(), tensor.bytes().expect("a dense dtype"));
        let storage = if in_registers {
            Storage::Registers(
                bytes
                    .chunks(dtype.size())
                    .map(|element| self.scalar_from_bytes(dtype, element))
                    .collect(),
            )
        } else {
            self.unit.retained.push(Box::new(tensor.clone()));
            Storage::Memory { block: self.context, data: self.address(bytes.as_ptr()) }
        };
        Dense { dtype, dims: tensor.dims().iter().map(|&dim| dim.into()).collect(), storage }
    }

    fn scalar_from_bytes(&mut self, dtype: DType, bytes: &[u8]) -> clif::Value {
        let mut padded = [0; 8];
        padded[..bytes.len()].copy_from_slice(bytes);
        self.scalar_from_bits(scalar_type(dtype), u64::from_le_bytes(padded))
    }

    pub(super) fn scalar_from_bits(&mut self, ty: clif::Type, bits: u64) -> clif::Value {
        match ty {
            _ if ty.is_vector() => {
                let lane = self.scalar_from_bits(ty.lane_type(), bits);
                self.b.ins().splat(ty, lane)
            }
            types::F32 => self.b.ins().f32const(f32::from_bits(bits as u32)),
            types::F64 => self.b.ins().f64const(f64::from_bits(bits)),
            _ => self.b.ins().iconst(ty, (bits & (u64::MAX >> (64 - ty.bits()))) as i64),
        }
    }

    /// The block and address of the elements, which are first stored if they are in registers.
    pub(super) fn memory(&mut self, dense: &Dense) -> (clif::Value, clif::Value) {
        match &dense.storage {
            Storage::Memory { block, data } => (*block, *data),
            Storage::Registers(scalars) => {
                let data = self.stack_space(scalars.len() * dense.dtype.size());
                self.store_all(scalars, data);
                (self.context, data)
            }
        }
    }

    /// The same elements in memory, which lasts only for this instruction if it is the stack.
    pub(super) fn spilled(&mut self, dense: &Dense) -> Dense {
        let (block, data) = self.memory(dense);
        Dense { storage: Storage::Memory { block, data }, ..dense.clone() }
    }

    /// The address of element `offset`.
    pub(super) fn element_address(&mut self, dense: &Dense, offset: Extent) -> clif::Value {
        let (data, bytes) = (self.memory(dense).1, self.times(offset, dense.dtype.size().into()));
        let address = self.plus(Extent::Dynamic(data), bytes);
        self.word(address)
    }

    pub(super) fn byte_count(&mut self, dense: &Dense) -> Extent {
        let count = self.product(&dense.dims);
        self.times(count, dense.dtype.size().into())
    }

    /// Unwritten memory for `result`: stack space if it will live in registers, else a new block.
    pub(super) fn output(&mut self, result: Value, dims: Extents) -> Dense {
        let layout = self.layout(result);
        let Some(count) = layout.registers() else { return self.allocate(layout.dtype, dims) };
        let data = self.stack_space(count * layout.dtype.size());
        Dense { dtype: layout.dtype, dims, storage: Storage::Memory { block: self.context, data } }
    }

    pub(super) fn allocate(&mut self, dtype: DType, dims: Extents) -> Dense {
        let bytes = self.checked_bytes(dtype, &dims);
        let block =
            self.call_native(runtime::allocate as *const u8, &[self.context, bytes], Some(WORD))[0];
        self.unwind_unless(block);
        let data = self.b.ins().load(WORD, TRUSTED, block, offset_of!(Block, start) as i32);
        Dense { dtype, dims, storage: Storage::Memory { block, data } }
    }

    /// The size of a tensor that does not exist yet, or more than can be allocated on overflow.
    pub(super) fn checked_bytes(&mut self, dtype: DType, dims: &[Extent]) -> clif::Value {
        let (fixed, dynamic): (Extents, Extents) =
            dims.iter().copied().partition(|dim| dim.fixed().is_some());
        let bytes = self.product(&fixed);
        let bytes = self.times(bytes, dtype.size().into());
        let mut bytes = self.word(bytes);
        for dim in dynamic {
            let (dim, too_many) = (self.word(dim), self.word(Extent::Fixed(i64::MAX)));
            let (product, overflow) = self.b.ins().smul_overflow(bytes, dim);
            bytes = self.b.ins().select(overflow, too_many, product);
        }
        bytes
    }

    /// Takes an owned value and gives one that may be written, with room for the dimensions `room`.
    /// The elements are copied only if the block is shared, read-only or too small.
    pub(super) fn writable(&mut self, dense: Dense, room: &[Extent]) -> Dense {
        let Storage::Memory { block, data } = dense.storage else { return dense };
        if self.is_exclusive(&dense) {
            return dense;
        }
        let bytes = (*room != *dense.dims).then(|| self.checked_bytes(dense.dtype, room));
        let refs = self.b.ins().load(WORD, TRUSTED, block, offset_of!(Block, refs) as i32);
        let (unshared, moved, done) =
            (self.b.create_block(), self.cold_block(), self.b.create_block());
        let shared = self.b.ins().icmp_imm_u(IntCC::NotEqual, refs, 1);
        self.b.ins().brif(shared, moved, &[], unshared, &[]);

        self.b.switch_to_block(unshared);
        let end = self.b.ins().load(WORD, TRUSTED, block, offset_of!(Block, end) as i32);
        // A read-only block ends at null, which leaves a negative amount.
        let fits = bytes.map_or(end, |bytes| {
            let left = self.b.ins().isub(end, data);
            self.b.ins().icmp(IntCC::SignedLessThanOrEqual, bytes, left)
        });
        self.b.ins().brif(fits, done, &[block.into(), data.into()], moved, &[]);

        self.b.switch_to_block(moved);
        let used = self.byte_count(&dense);
        let used = self.word(used);
        let larger = bytes.map_or(used, |bytes| self.b.ins().umax(used, bytes));
        let args = [self.context, block, data, used, larger];
        let new = self.call_native(runtime::relocate as *const u8, &args, Some(WORD))[0];
        self.unwind_unless(new);
        let start = self.b.ins().load(WORD, TRUSTED, new, offset_of!(Block, start) as i32);
        self.b.ins().jump(done, &[new.into(), start.into()]);

        let [block, data] = [WORD; 2].map(|ty| self.b.append_block_param(done, ty));
        self.b.switch_to_block(done);
        Dense { storage: Storage::Memory { block, data }, ..dense }
    }

    /// Takes an owned value whose dimensions fit `layout`, and holds it as that says.
    pub(super) fn settle(&mut self, dense: Dense, layout: &Layout) -> Dense {
        let dims: Extents = dense
            .dims
            .iter()
            .zip(&layout.dims)
            .map(|(&dim, known)| known.map_or(dim, Extent::from))
            .collect();
        let storage = match (dense.storage, layout.registers()) {
            (Storage::Memory { block, data }, Some(count)) => {
                let scalars = self.load_all(layout.dtype, count, data);
                self.release_block(block);
                Storage::Registers(scalars)
            }
            (Storage::Registers(scalars), None) => {
                let stored = self.allocate(layout.dtype, dims.clone());
                let data = self.memory(&stored).1;
                self.store_all(&scalars, data);
                stored.storage
            }
            (storage, _) => storage,
        };
        Dense { dtype: layout.dtype, dims, storage }
    }

    /// Gives `result` these owned elements.
    pub(super) fn define_dense(&mut self, result: Value, dense: Dense) -> Option<()> {
        let dense = self.settle(dense, &self.layout(result));
        self.define(result, Repr::Dense(dense));
        Some(())
    }

    /// Gives `result`, which lives in registers, these elements.
    pub(super) fn define_scalars(&mut self, result: Value, scalars: Scalars) -> Option<()> {
        let layout = self.layout(result);
        let dims: Extents =
            layout.dims.iter().map(|dim| dim.map(Extent::from)).collect::<Option<_>>()?;
        debug_assert_eq!(all_fixed(&dims)?.iter().product::<usize>(), scalars.len());
        self.define_dense(
            result,
            Dense { dtype: layout.dtype, dims, storage: Storage::Registers(scalars) },
        )
    }
}
