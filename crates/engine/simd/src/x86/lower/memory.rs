//! Loads and stores. Under a mask they touch only the elements of its true lanes.

use super::{Lowering, Parts};
use crate::program::{Binary, Comparison, Id, Lanes, Place, Ty};
use crate::x86::inst::{
    Class, FRAME_OFFSETS, FRAME_WORK, Flags, Form, Inst, Kind, Length, Memory, Reg,
};
use crate::x86::opcodes::*;

/// For each set of eight bits, the positions of its ones.
static POSITIONS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let (bits, position) = (entry / 8, entry % 8);
        let earlier = (bits & ((1usize << position) - 1)).count_ones();
        table[bits][earlier as usize] = position as u8;
        entry += 1;
    }
    table
};

/// What loads elements of one or two bytes into 32-bit lanes.
fn widening(size: u8) -> Opcode {
    if size == 1 { VPMOVZXBD } else { VPMOVZXWD }
}

impl Lowering<'_> {
    pub(super) fn memory(&self, at: Place) -> Memory {
        let (base, index) = (Some(self.part(at.base, 0)), at.index.map(|id| self.part(id, 0)));
        Memory { base, index, scale: at.size, offset: at.offset * i32::from(at.size) }
    }

    fn part_memory(&self, at: Place, ty: Ty, part: usize) -> Memory {
        self.memory(at).after(part * self.part_lanes(ty) * usize::from(at.size))
    }

    /// How many lanes of one part of a mask are true, if they are known to be the first.
    fn known_lanes(&self, mask: Id, ty: Ty, part: usize) -> Option<usize> {
        let lanes = self.part_lanes(ty);
        Some(self.program.prefix(mask)?.saturating_sub(part * lanes).min(lanes))
    }

    pub(super) fn load(&mut self, at: Place, ty: Ty, mask: Option<Id>) -> Parts {
        let opcode = if at.size < 4 { widening(at.size) } else { VMOVUPS.sized(ty.is_wide()) };
        let mut parts = Parts::new();
        for part in 0..self.part_count(ty) {
            let memory = self.part_memory(at, ty, part);
            let known = mask.and_then(|mask| self.known_lanes(mask, ty, part));
            let mask = mask.filter(|_| known != Some(self.part_lanes(ty)));
            let inst = match mask.map(|mask| self.part(mask, part)) {
                _ if known == Some(0) => {
                    parts.push(self.constant(ty, |_| 0));
                    continue;
                }
                Some(mask) if !self.function.evex && at.size < 4 => {
                    let source = |_: &mut Self, lane| memory.after(lane * usize::from(at.size));
                    parts.push(self.load_narrow(mask, at.size, source));
                    continue;
                }
                Some(mask) if !self.function.evex => Inst::vector(VMASKMOVPS).a(mask).at(memory),
                mask => Inst::vector(opcode).at(memory).c(mask),
            };
            parts.push(self.vector(inst));
        }
        parts
    }

    pub(super) fn gather(&mut self, at: Place, ty: Ty, offsets: Id, mask: Id) -> Parts {
        let (wide, memory) = (ty.is_wide(), self.indexable(at));
        let mut parts = Parts::new();
        for part in 0..self.part_count(ty) {
            let mut offsets = self.part(offsets, if wide { part / 2 } else { part });
            if wide && part % 2 == 1 {
                offsets = self.high_half(offsets, Ty::I32);
            }
            if at.size < 4 {
                self.store_whole(Memory::frame(FRAME_OFFSETS), offsets);
                let mask = self.part(mask, part);
                parts
                    .push(self.load_narrow(mask, at.size, |this, lane| this.indexed(memory, lane)));
                continue;
            }
            let gather = Inst::new(Kind::Gather { wide }).a(offsets).c(self.part(mask, part));
            parts.push(self.vector(gather.at(memory)));
        }
        parts
    }

    pub(super) fn store(&mut self, at: Place, value: Id, lanes: Lanes) {
        let (ty, parts) = (self.program.ty(value), self.parts(value));
        let mask = match lanes {
            Lanes::First if ty == Ty::Index => {
                return self.push(Inst::new(Kind::Store(at.size)).a(parts[0]).at(self.memory(at)));
            }
            Lanes::First => return self.store_first(self.memory(at), parts[0], at.size.into()),
            Lanes::Compressed { mask, exact } => return self.compress(at, value, mask, exact),
            Lanes::Scattered { offsets, mask } => return self.scatter(at, value, offsets, mask),
            Lanes::Masked(mask) => Some(mask),
            Lanes::All => None,
        };
        for (part, &reg) in parts.iter().enumerate() {
            let known = mask.and_then(|mask| self.known_lanes(mask, ty, part));
            let mask =
                mask.filter(|_| known != Some(self.part_lanes(ty))).map(|it| self.part(it, part));
            let memory = self.part_memory(at, ty, part);
            match (known, at.size) {
                (Some(0), _) => {}
                (_, 1 | 2) => self.store_narrow(memory, reg, at.size, mask),
                (Some(lanes), _) if mask.is_some() && !self.function.evex => {
                    self.store_in_pieces(memory, reg, lanes * ty.size());
                }
                _ => self.store_part(memory, reg, ty, mask),
            }
        }
    }

    /// Writes the first bytes of a register. On AMD's processors a masked store takes far longer.
    fn store_in_pieces(&mut self, memory: Memory, part: Reg, bytes: usize) {
        let mut done = 0;
        for size in [16, 8, 4].into_iter().filter(|size| bytes & size != 0) {
            let piece =
                if done == 0 { part } else { self.permute(part, |word| (word + done / 4) % 8) };
            self.store_first(memory.after(done), piece, size);
            done += size;
        }
    }

    pub(super) fn store_whole(&mut self, memory: Memory, part: Reg) {
        self.store_part(memory, part, Ty::I32, None);
    }

    fn store_part(&mut self, memory: Memory, part: Reg, ty: Ty, mask: Option<Reg>) {
        let inst = match mask {
            Some(mask) if !self.function.evex => Inst::vector(VMASKMOVPS_STORE).a(mask),
            mask => Inst::vector(VMOVUPS_STORE.sized(ty.is_wide())).c(mask),
        };
        self.push(inst.form(Form::Store).b(part).at(memory));
    }

    pub(super) fn store_first(&mut self, memory: Memory, part: Reg, size: usize) {
        let inst = match size {
            1 => Inst::vector(VPEXTRB).immediate(0),
            2 => Inst::vector(VPEXTRW).immediate(0),
            4 => Inst::vector(VMOVSS_STORE),
            8 => Inst::vector(VMOVSD_STORE),
            _ => Inst::vector(VMOVUPS_STORE),
        };
        self.push(inst.length(Length::Low).form(Form::Store).b(part).at(memory));
    }

    fn store_narrow(&mut self, memory: Memory, part: Reg, size: u8, mask: Option<Reg>) {
        if self.function.evex {
            let store = Inst::vector(if size == 1 { VPMOVDB } else { VPMOVDW }).form(Form::Store);
            return self.push(store.b(part).c(mask).at(memory));
        }
        let (work, bytes) = (Memory::frame(FRAME_WORK[0]), usize::from(size));
        let packed = self.pack(part, bytes);
        self.store_first(if mask.is_some() { work } else { memory }, packed, 8 * bytes);
        if let Some(mask) = mask {
            self.copy_lanes(mask, size, |_, lane| [work, memory].map(|it| it.after(lane * bytes)));
        }
    }

    /// Loads elements of one or two bytes for a mask's true lanes, from where `source` says.
    fn load_narrow(
        &mut self,
        mask: Reg,
        size: u8,
        source: impl Fn(&mut Self, usize) -> Memory,
    ) -> Reg {
        let (work, zero) = (Memory::frame(FRAME_WORK[0]), self.constant(Ty::I32, |_| 0));
        self.store_whole(work, zero);
        self.copy_lanes(mask, size, |it, lane| {
            [source(it, lane), work.after(lane * usize::from(size))]
        });
        self.vector(Inst::vector(widening(size)).at(work))
    }

    /// For each true lane, copies `size` bytes between the two places that `ends` works out. This
    /// does what AVX2 has no instruction for: masking narrow elements, gathering them, and scattering.
    fn copy_lanes(&mut self, mask: Reg, size: u8, ends: impl Fn(&mut Self, usize) -> [Memory; 2]) {
        let bits = self.mask_bits(mask, Ty::Mask32);
        for lane in 0..self.part_lanes(Ty::I32) {
            let (bit, skip) = (Inst::new(Kind::Scalar(Binary::And, 1 << lane)), self.label());
            let bit = self.define(Class::General, bit.a(bits));
            self.push(Inst::new(Kind::Compare(0)).a(bit));
            self.push(Inst::new(Kind::Jump(Flags::ZERO, skip)));
            let [source, target] = ends(self, lane);
            let element = self.define(Class::General, Inst::new(Kind::Load(size)).at(source));
            self.push(Inst::new(Kind::Store(size)).a(element).at(target));
            self.push(Inst::new(Kind::Label(skip)));
        }
    }

    /// A place whose address is all in the base, which leaves the index free.
    fn indexable(&mut self, at: Place) -> Memory {
        let base = self.define(Class::General, Inst::new(Kind::Address).at(self.memory(at)));
        Memory { base: Some(base), index: None, scale: at.size, offset: 0 }
    }

    /// The element of `memory` that a lane of the offsets in the frame counts to.
    fn indexed(&mut self, memory: Memory, lane: usize) -> Memory {
        let offset = Inst::new(Kind::Load(4)).at(Memory::frame(FRAME_OFFSETS).after(4 * lane));
        Memory { index: Some(self.define(Class::General, offset)), ..memory }
    }

    fn scatter(&mut self, at: Place, value: Id, offsets: Id, mask: Id) {
        let (size, memory) = (self.program.ty(value).size(), self.indexable(at));
        for (part, registers) in self.parts(value).chunks(size / 4).enumerate() {
            let work = Memory::frame(FRAME_WORK[0]);
            for (half, &register) in registers.iter().enumerate() {
                self.store_whole(work.after(half * self.function.vector_bytes()), register);
            }
            self.store_whole(Memory::frame(FRAME_OFFSETS), self.part(offsets, part));
            self.copy_lanes(self.part(mask, part), at.size, |this, lane| {
                [work.after(size * lane), this.indexed(memory, lane)]
            });
        }
    }

    /// What moves a mask's true lanes together, and their number.
    fn packing(&mut self, mask: Reg, ty: Ty) -> [Reg; 2] {
        if self.function.evex {
            return [mask, self.count(mask, ty)];
        } else if let Some(known) = self.packings.iter().find(|it| it.0 == (mask, ty.mask())) {
            return known.1;
        }
        // Read as words, a mask of 64-bit lanes has each bit twice, which moves both halves.
        let index = Some(self.mask_bits(mask, Ty::Mask32));
        let table = Inst::new(Kind::Immediate(POSITIONS.as_ptr() as i64));
        let base = Some(self.define(Class::General, table));
        let order = Inst::vector(VPMOVZXBD).at(Memory { base, index, scale: 8, offset: 0 });
        let packing = [self.vector(order), self.count(mask, ty)];
        self.packings.push(((mask, ty.mask()), packing));
        packing
    }

    fn compress(&mut self, at: Place, value: Id, mask: Id, exact: bool) {
        let (ty, mut memory) = (self.program.ty(value), self.memory(at));
        for (part, mask) in self.parts(value).into_iter().zip(self.parts(mask)) {
            let [order, count] = self.packing(mask, ty);
            // Compressing straight to memory takes hundreds of cycles on Zen 4.
            let pack = match self.function.evex {
                true => Inst::vector(VCOMPRESSPS.sized(ty.is_wide())).form(Form::Store).c(order),
                false => Inst::vector(VPERMD).a(order),
            };
            let packed = self.vector(pack.b(part));
            let filled = exact.then(|| {
                let lanes = self.constant(ty.integer(), |lane| lane as i64);
                let count = self.splat(count, ty);
                self.compare(Comparison::Lt, ty.integer(), lanes, count)
            });
            self.store_part(memory, packed, ty, filled);
            memory.index = Some(memory.index.map_or(count, |index| self.add(index, count)));
        }
    }
}
