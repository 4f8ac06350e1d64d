//! Calls of fused kernels: their guards, their results' memory, and what runs if a guard fails.

use std::mem::offset_of;
use std::sync::Arc;

use anabranch_ir::{Inst, Op, Prim, Region, Value};
use anabranch_kernels as kernels;
use anabranch_plan::{Guard, MAX_EXTENT, Nest, Size, Store, Term, Unknown};
use anabranch_simd::MAX_LANES;
use anabranch_tensor::{DType, Result, memory};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder};

use super::dense::{Dense, Repr, Scalars, Storage, TRUSTED};
use super::extent::{AT_MOST, Extent, Extents};
use super::{Codegen, WORD};
use crate::form::Form;
use crate::fused::{Design, NestKernel, Unfused};
use crate::runtime::Block;
use crate::runtime::rows::around;

/// # Safety
/// `data` holds `rows` rows of `old` bytes, and `new <= old`.
unsafe extern "C" fn close_up_rows(data: *mut u8, rows: usize, old: usize, new: usize) {
    // SAFETY: the caller's promise.
    (1..rows).for_each(|row| unsafe { data.add(row * old).copy_to(data.add(row * new), new) });
}

impl<'p> Codegen<'p, '_> {
    pub(super) fn fused(&mut self, inst: &'p Inst, region: &'p Region) -> Result<()> {
        let dense = |value: &Value| matches!(self.unit.form(*value), Form::Dense(_));
        let compiled = (region.captures.iter().chain(&inst.results).all(dense))
            .then(|| self.nest(inst, region).or_else(|| self.filter(inst, region)));
        if compiled.flatten().is_some() { Ok(()) } else { self.inline(inst, region) }
    }

    /// A lone filter that no nest can do: of other dtypes, or of rows.
    fn filter(&mut self, inst: &'p Inst, region: &'p Region) -> Option<()> {
        let (mask, x, axis) = match (&region.insts.first()?.op, &region.insts.last()?.op) {
            (Op::Prim(Prim::NonZero, mask), Op::Prim(Prim::Gather(indexing), args)) => {
                (mask[0], args[0], indexing.axis)
            }
            _ => return None,
        };
        let reshapes = |inst: &Inst| matches!(inst.op, Op::Prim(Prim::Reshape, _));
        region.insts[1..region.insts.len() - 1].iter().all(reshapes).then_some(())?;
        let (mask, x) = (self.dense(mask), self.dense(x));
        let (fits, dtype) = (self.equal(mask.dims[0], x.dims[axis]), x.dtype);
        self.guarded(inst, region, &[fits], |this| {
            let mut out = this.allocate(dtype, x.dims.clone());
            out.dims[axis] = this.call_on([&x, &mask, &out], [], move |_, [x, mask, out], []| {
                // SAFETY: the views hold this dtype and bools, and `out` is new.
                let (from, mask, to) =
                    unsafe { (x.bytes(dtype), mask.elements(), out.bytes_mut(dtype)) };
                Ok(kernels::compress(dtype.size(), around(x.dims, axis), from, mask, to))
            });
            vec![out]
        })
    }

    fn nest(&mut self, inst: &'p Inst, region: &'p Region) -> Option<()> {
        let nest = Nest::of(self.unit.program, region)?;
        let unknown = |unknown: &Unknown| match *unknown {
            Unknown::Dim(value, axis) => Some(self.dims(value)[axis]),
            Unknown::Element(value, position) => self.integers(value)?.get(position).copied(),
        };
        let unknowns: Extents = nest.unknowns.iter().map(unknown).collect::<Option<_>>()?;
        let domain = self.sizes(&nest.domain, &unknowns);
        let conditions = self.conditions(&nest, &unknowns, &domain);
        self.guarded(inst, region, &conditions, |this| {
            let donors = this.donors(inst, &nest);
            let is_direct = nest.loops.filter().is_none()
                && inst.results.first().is_some_and(|&it| this.destination_of(it).is_some());
            let inputs: Vec<_> = nest.inputs.iter().map(|&input| this.dense(input)).collect();
            let mut outputs = vec![];
            for ((&result, dims), donor) in inst.results.iter().zip(&nest.results).zip(&donors) {
                let dims = this.sizes(dims, &unknowns);
                let direct = is_direct.then(|| this.destination(result, &dims, &nest, &inputs));
                outputs.push(match (direct.flatten(), donor.filter(|_| !is_direct)) {
                    (Some(direct), _) => direct,
                    (_, Some(donor)) => this.overwritable(&inputs[donor], dims),
                    _ => this.output(result, dims),
                });
            }
            let mut words: Scalars =
                inputs.iter().chain(&outputs).map(|it| this.memory(it).1).collect();
            let kept = nest.loops.filter().map(|_| this.stack_space(8));
            words.extend(kept);
            let filters = |store: &Store| store.filter.map(|_| store.result);
            let mut filtered: Vec<_> = nest.loops.stores.iter().filter_map(filters).collect();
            filtered.dedup();
            words.extend(unknowns.iter().map(|&unknown| this.word(unknown)));
            let design = Design {
                loops: nest.loops,
                inputs: inputs.len(),
                donors,
                contracts: this.unit.contracts,
            };
            this.launch(design, words, &unknowns, &domain);
            if let Some(kept) = kept {
                let kept = Extent::Dynamic(this.b.ins().load(WORD, TRUSTED, kept, 0));
                filtered
                    .into_iter()
                    .for_each(|result| this.shorten_rows(&mut outputs[result], kept));
            }
            outputs
        })
    }

    /// Cuts the last axis of a vector or matrix to `len`, in place.
    fn shorten_rows(&mut self, dense: &mut Dense, len: Extent) {
        let (last, size) = (dense.dims.len() - 1, dense.dtype.size().into());
        let old = std::mem::replace(&mut dense.dims[last], len);
        if last > 0 {
            let sizes = [dense.dims[0], self.times(old, size), self.times(len, size)];
            let ([rows, old, new], data) = (sizes.map(|it| self.word(it)), self.memory(dense).1);
            self.call_native(close_up_rows as *const u8, &[data, rows, old, new], None);
        }
    }

    fn size(&mut self, size: &Size, unknowns: &[Extent]) -> Extent {
        size.products().fold(Extent::ZERO, |sum, (factors, constant)| {
            let times = |product, &factor: &usize| self.times(product, unknowns[factor]);
            let product = factors.iter().fold(Extent::Fixed(constant), times);
            self.plus(sum, product)
        })
    }

    fn sizes(&mut self, sizes: &[Size], unknowns: &[Extent]) -> Extents {
        sizes.iter().map(|size| self.size(size, unknowns)).collect()
    }

    /// What must be true for a nest's kernel to run.
    fn conditions(&mut self, nest: &Nest, unknowns: &[Extent], domain: &[Extent]) -> Vec<Extent> {
        let below = |this: &mut Self, value, limit: i64| {
            this.holds(value, IntCC::UnsignedLessThan, Extent::Fixed(limit))
        };
        let mut all: Vec<_> = unknowns.iter().map(|&it| below(self, it, MAX_EXTENT)).collect();
        for guard in &nest.guards {
            let (Guard::Zero(size) | Guard::NotNegative(size)) = guard;
            let relation = if matches!(guard, Guard::Zero(_)) { IntCC::Equal } else { AT_MOST };
            let size = self.size(size, unknowns);
            all.push(self.holds(Extent::ZERO, relation, size));
        }
        // The lanes of a strided load are 32-bit offsets apart.
        let reach = MAX_EXTENT / MAX_LANES as i64;
        for (term, _) in &nest.loops.terms {
            if let Term::Load { offset, .. } = term {
                let step =
                    self.size(&(&offset.steps[offset.steps.len() - 1] + &reach.into()), unknowns);
                all.push(below(self, step, 2 * reach));
            }
        }
        // A broadcast too large to exist is refused, not looped over.
        let elements = match domain.iter().filter(|extent| extent.fixed().is_none()).count() {
            0 => self.product(domain),
            _ => Extent::Dynamic(self.checked_bytes(DType::Bool, domain)),
        };
        all.push(below(self, elements, memory::budget() as i64));
        all
    }

    /// For each result, an input that ends here and that it can be written over.
    fn donors(&mut self, inst: &Inst, nest: &Nest) -> Vec<Option<usize>> {
        let (program, mut donors) = (self.unit.program, vec![]);
        for (number, &result) in inst.results.iter().enumerate() {
            let suits = |&input: &usize| {
                let value = nest.inputs[input];
                program.ty(value) == program.ty(result)
                    && self.is_last_use(value)
                    && !self.in_registers(result)
                    && !donors.contains(&Some(input))
                    && nest.loops.can_overwrite(input, number)
            };
            donors.push((0..nest.inputs.len()).find(suits));
        }
        donors
    }

    /// A further reference to the donor's memory if nothing else uses it, and else new memory.
    fn overwritable(&mut self, donor: &Dense, dims: Extents) -> Dense {
        let (block, data) = self.memory(donor);
        let [refs, end] = [offset_of!(Block, refs), offset_of!(Block, end)]
            .map(|field| self.b.ins().load(WORD, TRUSTED, block, field as i32));
        let unshared = self.b.ins().icmp_imm_u(IntCC::Equal, refs, 1);
        let writable = self.b.ins().icmp_imm_u(IntCC::NotEqual, end, 0);
        let reusable = self.b.ins().band(unshared, writable);
        let [reuse, fresh, done] = [(); 3].map(|()| self.b.create_block());
        self.b.ins().brif(reusable, reuse, &[], fresh, &[]);

        self.b.switch_to_block(reuse);
        self.retain(block);
        self.b.ins().jump(done, &[block.into(), data.into()]);
        self.b.switch_to_block(fresh);
        let new = self.allocate(donor.dtype, dims);
        let (block, data) = self.memory(&new);
        self.b.ins().jump(done, &[block.into(), data.into()]);

        let [block, data] = [WORD; 2].map(|ty| self.b.append_block_param(done, ty));
        self.b.switch_to_block(done);
        Dense { storage: Storage::Memory { block, data }, ..new }
    }

    fn launch(
        &mut self,
        design: Design,
        mut words: Scalars,
        unknowns: &[Extent],
        domain: &[Extent],
    ) {
        let (axes, team) = (design.loops.axes.clone(), self.unit.team);
        let compile = |design: &Design| Arc::new(NestKernel::new(design, team));
        let kernel = Arc::clone(self.unit.kernels.entry(design).or_insert_with_key(compile));
        let extent = self.size(&axes[kernel.split_axis().unwrap_or(0)].extent, unknowns);
        let (elements, done) = (self.product(domain), self.b.create_block());
        let (entry, most) = kernel.direct_entry(team);
        let is_short = self.holds(elements, AT_MOST, most.into());
        let is_short = if kernel.split_axis().is_none() { Extent::ONE } else { is_short };
        if let Some(entry) = entry.filter(|_| is_short != Extent::ZERO) {
            self.unit.retained.push(Box::new(kernel.clone()));
            let (short, long) = (self.b.create_block(), self.cold_block());
            if let Extent::Dynamic(is_short) = is_short {
                self.b.ins().brif(is_short, short, &[], long, &[]);
                self.b.switch_to_block(short);
            }
            let address = self.stack_space(words.len() * 8);
            self.store_all(&words, address);
            let args = [Extent::Dynamic(address), Extent::ZERO, extent, Extent::ZERO];
            let args = args.map(|it| self.word(it));
            self.call_native(entry, &args, None);
            if is_short == Extent::ONE {
                return;
            }
            self.b.ins().jump(done, &[]);
            self.b.switch_to_block(long);
        }
        words.insert_many(0, [extent, elements].map(|size| self.word(size)));
        self.call(&words, 0, move |cx, words| {
            let (extent, elements) = (words.next(), words.next());
            // SAFETY: `nest` has checked the guards, and has chosen the results' memory.
            unsafe { kernel.run(cx.team, words.rest(), extent, elements) };
            Ok(())
        });
        self.b.ins().jump(done, &[]);
        self.b.switch_to_block(done);
    }

    /// Defines the results by `fast` if all `conditions` hold, and by [`Unfused`] if not.
    /// Gives `None`, having defined nothing, if they never hold.
    fn guarded(
        &mut self,
        inst: &'p Inst,
        region: &'p Region,
        conditions: &[Extent],
        fast: impl FnOnce(&mut Self) -> Vec<Dense>,
    ) -> Option<()> {
        (!conditions.contains(&Extent::ZERO)).then_some(())?;
        let fast = |this: &mut Self| -> Vec<_> {
            let outputs = fast(this).into_iter().zip(&inst.results);
            outputs.map(|(dense, &it)| Repr::Dense(this.settle(dense, &this.layout(it)))).collect()
        };
        let results = match self.all_hold(conditions) {
            None => fast(self),
            Some(holds) => {
                let forms = self.forms(&inst.results);
                let (quick, slow) = (self.b.create_block(), self.cold_block());
                self.b.ins().brif(holds, quick, &[], slow, &[]);
                let (join, results) = self.join_block(&forms);
                let leave = |this: &mut Self, reprs: Vec<Repr>| {
                    let args = this.block_args(&reprs, &forms);
                    this.b.ins().jump(join, &args);
                };
                self.b.switch_to_block(quick);
                let reprs = fast(self);
                leave(self, reprs);
                self.b.switch_to_block(slow);
                let reprs = self.unfused(region, &forms);
                leave(self, reprs);
                self.b.switch_to_block(join);
                results
            }
        };
        self.define_all(&inst.results, results);
        Some(())
    }

    /// The conjunction of those conditions that are not known, if there are any.
    pub(super) fn all_hold(&mut self, conditions: &[Extent]) -> Option<clif::Value> {
        let dynamic = conditions.iter().filter_map(|it| match it {
            Extent::Dynamic(value) => Some(*value),
            Extent::Fixed(_) => None,
        });
        dynamic.reduce(|all, it| self.b.ins().band(all, it))
    }

    /// Runs a region of primitives on dense tensors, which it borrows, without its kernel.
    fn unfused(&mut self, region: &Region, forms: &[Form]) -> Vec<Repr> {
        let unfused = Unfused::new(self.unit.program, region, self.unit.team.clone());
        let mut inputs = Scalars::new();
        for &capture in &region.captures {
            let repr = self.repr(capture);
            inputs.extend(self.words_of(&repr));
        }
        let (from, to) = (self.forms(&region.captures), forms.to_vec());
        let outputs = self.call(&inputs, forms.iter().map(Form::width).sum(), move |cx, words| {
            // SAFETY: the words are those of live values, and results are detached below.
            let args = from.iter().map(|form| unsafe { form.decode(words) });
            let mut results =
                unfused.run(args.collect::<Result<_>>()?, &cx.env)?.into_iter().zip(&to);
            results.try_for_each(|(result, form)| form.encode(cx, result.detached()?, words))
        });
        let mut outputs = outputs.into_iter();
        forms.iter().map(|form| self.received(form, &mut outputs)).collect()
    }
}
