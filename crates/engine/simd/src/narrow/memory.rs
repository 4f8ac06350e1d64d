//! Loads and stores. Under a mask that is not all true, a loop visits each true lane.

use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder, MemFlagsData, types};
use smallvec::smallvec;

use super::{Lowering, Parts, REGISTER_BYTES, WORD, part_lanes, register_type};
use crate::program::{Id, Lanes, Place, Ty};

const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();

fn integer_type(size: usize) -> clif::Type {
    clif::Type::int_with_byte_size(size as u16).expect("an element is a whole integer")
}

/// Where the lanes of a load or a store are, from a place.
#[derive(Clone, Copy)]
enum Spread {
    Consecutive,
    At(Id),
    /// The true lanes are next to each other.
    Packed,
}

impl Lowering<'_> {
    /// A pointer, and the bytes to add to it.
    fn address(&mut self, at: Place) -> (clif::Value, i32) {
        let base = self.part(at.base, 0);
        let index = at.index.map(|index| self.part(index, 0));
        let base = index.map_or(base, |index| self.element(base, index, at.size.into()));
        (base, at.offset * i32::from(at.size))
    }

    fn element(&mut self, base: clif::Value, index: clif::Value, size: usize) -> clif::Value {
        let bytes = self.b.ins().ishl_imm_u(index, i64::from(size.ilog2()));
        self.b.ins().iadd(base, bytes)
    }

    /// One bit for each lane.
    pub(super) fn mask_bits(&mut self, mask: Id) -> clif::Value {
        let (lanes, mut all) = (part_lanes(self.program.ty(mask)), None);
        for (part, register) in self.parts(mask).into_iter().enumerate() {
            let bits = self.b.ins().vhigh_bits(types::I32, register);
            let bits = self.b.ins().uextend(WORD, bits);
            let bits = self.b.ins().ishl_imm_u(bits, (part * lanes) as i64);
            all = Some(all.map_or(bits, |all| self.b.ins().bor(all, bits)));
        }
        all.expect("a mask has parts")
    }

    /// Writes a vector to one of the work slots, and gives its address.
    pub(super) fn spill(&mut self, slot: usize, parts: &[clif::Value]) -> clif::Value {
        let address = self.b.ins().stack_addr(WORD, self.work[slot], 0);
        for (&part, offset) in parts.iter().zip((0..).step_by(REGISTER_BYTES)) {
            self.b.ins().store(UNALIGNED, part, address, offset);
        }
        address
    }

    /// One element as a lane of `ty`, or as an index.
    fn load_scalar(&mut self, base: clif::Value, offset: i32, ty: Ty, size: usize) -> clif::Value {
        let (lane, ins) = (register_type(ty).lane_type(), self.b.ins());
        match size {
            1 => ins.uload8(lane, UNALIGNED, base, offset),
            2 => ins.uload16(lane, UNALIGNED, base, offset),
            4 if ty == Ty::Index => ins.sload32(UNALIGNED, base, offset),
            _ => ins.load(lane, UNALIGNED, base, offset),
        }
    }

    fn store_scalar(&mut self, mut x: clif::Value, base: clif::Value, offset: i32, size: usize) {
        if self.b.func.dfg.value_type(x).bytes() as usize > size {
            x = self.b.ins().ireduce(integer_type(size), x);
        }
        self.b.ins().store(UNALIGNED, x, base, offset);
    }

    pub(super) fn load_one(&mut self, at: Place, ty: Ty) -> Parts {
        let (base, offset) = self.address(at);
        let one = self.load_scalar(base, offset, ty, at.size.into());
        let part = if ty == Ty::Index { one } else { self.b.ins().splat(register_type(ty), one) };
        smallvec![part; self.part_count(ty)]
    }

    pub(super) fn load_whole(
        &mut self,
        base: clif::Value,
        start: i32,
        ty: Ty,
        size: usize,
    ) -> Parts {
        self.load_parts(base, start, ty, size, self.part_count(ty))
    }

    fn load_parts(
        &mut self,
        base: clif::Value,
        start: i32,
        ty: Ty,
        size: usize,
        count: usize,
    ) -> Parts {
        let offsets = (start..).step_by(size * part_lanes(ty)).take(count);
        let load = |offset: i32| match size {
            1 => {
                let word = self.b.ins().load(types::I32, UNALIGNED, base, offset);
                let bytes = self.assemble(Ty::I32, &[word]);
                let bytes = self.bitcast(bytes, types::I8X16);
                let shorts = self.b.ins().uwiden_low(bytes);
                self.b.ins().uwiden_low(shorts)
            }
            2 => self.b.ins().uload16x4(UNALIGNED, base, offset),
            _ => self.b.ins().load(register_type(ty), UNALIGNED, base, offset),
        };
        offsets.map(load).collect()
    }

    /// Stores the first `count` lanes.
    fn store_prefix(
        &mut self,
        value: Id,
        (base, start): (clif::Value, i32),
        size: usize,
        count: usize,
    ) {
        let ty = self.program.ty(value);
        let offsets = (start..).step_by(size * part_lanes(ty));
        for (mut part, offset) in
            self.parts(value).into_iter().zip(offsets).take(count / part_lanes(ty))
        {
            if size < ty.size() {
                let packed = self.pick([part; 2], size, |lane| lane % 4 * 4 / size);
                let packed =
                    self.bitcast(packed, if size == 1 { types::I32X4 } else { types::I64X2 });
                part = self.b.ins().extractlane(packed, 0);
            }
            self.b.ins().store(UNALIGNED, part, base, offset);
        }
        for lane in count - count % part_lanes(ty)..count {
            let part = self.part(value, lane / part_lanes(ty));
            let x = self.b.ins().extractlane(part, (lane % part_lanes(ty)) as u8);
            self.store_scalar(x, base, start + (lane * size) as i32, size);
        }
    }

    /// The address of each lane's element, before the place's constant offset.
    fn scattered(&mut self, base: clif::Value, offsets: Id, size: usize) -> Vec<clif::Value> {
        let offsets = self.lanes_of(offsets);
        let address = |offset| {
            let offset = self.b.ins().sextend(WORD, offset);
            self.element(base, offset, size)
        };
        offsets.into_iter().map(address).collect()
    }

    fn lanes_of(&mut self, value: Id) -> Vec<clif::Value> {
        let (parts, lanes) = (self.parts(value), part_lanes(self.program.ty(value)) as u8);
        let all = parts.iter().flat_map(|&part| (0..lanes).map(move |lane| (part, lane)));
        all.map(|(part, lane)| self.b.ins().extractlane(part, lane)).collect()
    }

    pub(super) fn load(&mut self, at: Place, ty: Ty, mask: Option<Id>) -> Parts {
        if let Some(count) = mask.and_then(|mask| self.program.prefix(mask)) {
            return self.load_prefix(at, ty, count);
        }
        let whole = |it: &mut Self| {
            let (base, offset) = it.address(at);
            it.load_whole(base, offset, ty, at.size.into())
        };
        self.by_mask(mask, whole, |it, mask| it.load_some(at, ty, Spread::Consecutive, mask))
    }

    /// Loads the first `count` lanes.
    fn load_prefix(&mut self, at: Place, ty: Ty, count: usize) -> Parts {
        let ((base, start), size, lanes) = (self.address(at), usize::from(at.size), part_lanes(ty));
        let mut parts = self.load_parts(base, start, ty, size, count / lanes);
        for first in (parts.len() * lanes..self.program.lanes).step_by(lanes) {
            let zeros = self.constant(ty, |_| 0);
            parts.push((first..count).fold(zeros, |part, lane| {
                let x = self.load_scalar(base, start + (lane * size) as i32, ty, size);
                self.b.ins().insertlane(part, x, (lane - first) as u8)
            }));
        }
        parts
    }

    pub(super) fn gather(&mut self, at: Place, ty: Ty, offsets: Id, mask: Id) -> Parts {
        let whole = |it: &mut Self| {
            let ((base, offset), size) = (it.address(at), at.size.into());
            let addresses = it.scattered(base, offsets, size).into_iter();
            let scalars = Vec::from_iter(addresses.map(|at| it.load_scalar(at, offset, ty, size)));
            scalars.chunks(part_lanes(ty)).map(|lanes| it.assemble(ty, lanes)).collect()
        };
        self.by_mask(Some(mask), whole, |it, mask| it.load_some(at, ty, Spread::At(offsets), mask))
    }

    pub(super) fn store(&mut self, at: Place, value: Id, lanes: Lanes) {
        let ((base, offset), size) = (self.address(at), at.size.into());
        let (mask, spread) = match lanes {
            Lanes::First => {
                let (x, is_index) = (self.part(value, 0), self.program.ty(value) == Ty::Index);
                let first = if is_index { x } else { self.b.ins().extractlane(x, 0) };
                return self.store_scalar(first, base, offset, size);
            }
            Lanes::Compressed { mask, exact: false } => return self.compress(at, value, mask),
            Lanes::Compressed { mask, exact: true } => (Some(mask), Spread::Packed),
            Lanes::Scattered { offsets, mask } => (Some(mask), Spread::At(offsets)),
            Lanes::Masked(mask) if let Some(count) = self.program.prefix(mask) => {
                return self.store_prefix(value, (base, offset), size, count);
            }
            Lanes::Masked(mask) => (Some(mask), Spread::Consecutive),
            Lanes::All => (None, Spread::Consecutive),
        };
        let whole = |it: &mut Self| {
            match spread {
                Spread::At(offsets) => {
                    let scalars = it.lanes_of(value);
                    let pairs = scalars.into_iter().zip(it.scattered(base, offsets, size));
                    pairs.for_each(|(x, address)| it.store_scalar(x, address, offset, size));
                }
                Spread::Consecutive | Spread::Packed => {
                    it.store_prefix(value, (base, offset), size, it.program.lanes)
                }
            }
            Parts::new()
        };
        self.by_mask(mask, whole, |it, mask| {
            let (ty, work) = (it.program.ty(value), it.spill(0, &it.parts(value)));
            it.each_true_lane(at, spread, mask, |it, lane, address| {
                let source = it.element(work, lane, ty.size());
                let x = it.load_scalar(source, 0, ty, ty.size());
                it.store_scalar(x, address, offset, size);
            });
            Parts::new()
        });
    }

    /// Writes every lane, but moves on only past the true ones, so that there is no branch.
    fn compress(&mut self, at: Place, value: Id, mask: Id) {
        let ((mut address, offset), bits) = (self.address(at), self.mask_bits(mask));
        for (lane, x) in (0..).zip(self.lanes_of(value)) {
            self.store_scalar(x, address, offset, at.size.into());
            let bit = self.b.ins().ushr_imm_u(bits, lane);
            let bit = self.b.ins().band_imm_u(bit, 1);
            address = self.element(address, bit, at.size.into());
        }
    }

    fn load_some(&mut self, at: Place, ty: Ty, spread: Spread, mask: Id) -> Parts {
        let zeros: Parts = smallvec![self.constant(ty, |_| 0); self.part_count(ty)];
        let (work, offset) = (self.spill(0, &zeros), at.offset * i32::from(at.size));
        self.each_true_lane(at, spread, mask, |it, lane, address| {
            let x = it.load_scalar(address, offset, ty, at.size.into());
            let target = it.element(work, lane, ty.size());
            it.store_scalar(x, target, 0, ty.size());
        });
        self.load_whole(work, 0, ty, ty.size())
    }

    /// What `whole` gives if every lane of the mask is true, and else what `some` does.
    fn by_mask(
        &mut self,
        mask: Option<Id>,
        whole: impl FnOnce(&mut Self) -> Parts,
        some: impl FnOnce(&mut Self, Id) -> Parts,
    ) -> Parts {
        let Some(mask) = mask.filter(|&mask| self.program.constant(mask) != Some(-1)) else {
            return whole(self);
        };
        let all = self.parts(mask).into_iter().reduce(|a, b| self.b.ins().band(a, b));
        let all = self.b.ins().vall_true(all.expect("a mask has parts"));
        let [quick, slow, join] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(all, quick, &[], slow, &[]);
        let leave = |it: &mut Self, parts: &Parts| {
            it.b.ins().jump(join, &Vec::from_iter(parts.iter().copied().map(BlockArg::from)));
        };
        self.b.switch_to_block(quick);
        let parts = whole(self);
        leave(self, &parts);
        self.b.switch_to_block(slow);
        let parts = some(self, mask);
        leave(self, &parts);
        let types = Vec::from_iter(parts.iter().map(|&it| self.b.func.dfg.value_type(it)));
        let params = types.into_iter().map(|ty| self.b.append_block_param(join, ty)).collect();
        self.b.switch_to_block(join);
        params
    }

    /// Runs `body` on the number of each true lane, lowest first, and its element's address before
    /// the place's constant offset. This uses the second work slot.
    fn each_true_lane(
        &mut self,
        at: Place,
        spread: Spread,
        mask: Id,
        body: impl FnOnce(&mut Self, clif::Value, clif::Value),
    ) {
        let (base, bits, zero) =
            (self.address(at).0, self.mask_bits(mask), self.b.ins().iconst(WORD, 0));
        let table = match spread {
            Spread::At(offsets) => self.spill(1, &self.parts(offsets)),
            Spread::Consecutive | Spread::Packed => zero,
        };
        let (inside, after) = (self.b.create_block(), self.b.create_block());
        let [left, count] = [WORD; 2].map(|ty| self.b.append_block_param(inside, ty));
        self.b.ins().brif(bits, inside, &[bits.into(), zero.into()], after, &[]);

        self.b.switch_to_block(inside);
        let lane = self.b.ins().ctz(left);
        let index = match spread {
            Spread::Consecutive => lane,
            Spread::Packed => count,
            Spread::At(_) => {
                let entry = self.element(table, lane, 4);
                self.load_scalar(entry, 0, Ty::Index, 4)
            }
        };
        let address = self.element(base, index, at.size.into());
        body(self, lane, address);
        let (below, count) = (self.b.ins().iadd_imm_s(left, -1), self.b.ins().iadd_imm_s(count, 1));
        let left = self.b.ins().band(left, below);
        self.b.ins().brif(left, inside, &[left.into(), count.into()], after, &[]);
        self.b.switch_to_block(after);
    }
}
