//! Translation of one IR function to Cranelift's.
//!
//! Each value in memory has a block with a count of references. The region that owns a value's
//! reference releases it after the last use, or moves it into that use. Values of enclosing regions
//! are borrowed, and so are views of them.

mod arithmetic;
mod bounds;
mod calls;
mod complex;
mod control;
mod dense;
mod destination;
mod dims;
mod exclusive;
mod extent;
mod fused;
mod guarded;
mod indexing;
mod interpreted;
mod invariants;
mod lanes;
mod library;
mod lists;
mod loops;
mod movement;
mod ownership;
mod packed;
mod polling;
mod profile;
mod rows;
mod shortcuts;
mod spread;
mod trips;
mod unrolled;

use std::any::Any;
use std::sync::Arc;

use anabranch_ir::{Binary, Function, Inst, Op, Prim, Program, Unary, Value, Values};
use anabranch_plan::Buffers;
use anabranch_team::Team;
use anabranch_tensor::{Result, bail};
use cranelift_codegen::ir::{self as clif, AbiParam, InstBuilder, types};
use cranelift_codegen::isa::TargetFrontendConfig;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::executable::Source;
use crate::form::Form;
use crate::fused::{Design, NestKernel};
use crate::profile::Counter;
pub use arithmetic::has_code;
use dense::Repr;

/// The type of pointers, sizes and indices.
const WORD: clif::Type = types::I64;

/// What the functions of one program share.
pub struct Unit<'p> {
    program: &'p Program,
    buffers: &'p Buffers,
    team: &'p Arc<Team>,
    bindings: Vec<Option<Binding>>,
    retained: Vec<Box<dyn Any + Send + Sync>>,
    /// The slot for each invariant operand, in each of its two packed forms.
    packed_slots: FxHashMap<(Value, bool), usize>,
    kernels: FxHashMap<Design, Arc<NestKernel>>,
    /// The number of uses of each product.
    products: FxHashMap<Value, usize>,
    rows: FxHashSet<Value>,
    only_checked: FxHashSet<Value>,
    destinations: FxHashMap<Value, destination::Destination>,
    brief_views: FxHashSet<Value>,
    /// The selects that count a negative index from the end.
    wraps: FxHashMap<Value, bounds::Wrap>,
    /// The carries and the results of branches that are a buffer which a loop has to itself.
    exclusive: FxHashMap<Value, dense::Dense>,
    /// Whether a product and a sum may be rounded once.
    pub contracts: bool,
    /// Present if threads may finish loops.
    pub source: Option<Arc<Source>>,
    pub choices: crate::misses::Choices,
    /// Present if the code is to time itself.
    pub counters: Option<Vec<Arc<Counter>>>,
}

#[derive(Clone)]
struct Binding {
    repr: Repr,
    /// The depth of the region that defines the value.
    depth: usize,
    /// The depth of the region that holds a reference to its block, if one does.
    owner: Option<usize>,
}

impl<'p> Unit<'p> {
    pub fn new(program: &'p Program, buffers: &'p Buffers, team: &'p Arc<Team>) -> Self {
        let bindings = vec![None; program.values.len()];
        Self {
            program,
            buffers,
            team,
            bindings,
            retained: vec![],
            packed_slots: FxHashMap::default(),
            kernels: FxHashMap::default(),
            products: unrolled::count_products(program),
            rows: rows::only_stored(program),
            only_checked: bounds::only_checked(program),
            destinations: destination::destinations(program),
            brief_views: anabranch_plan::brief_views(program),
            wraps: bounds::wraps(program),
            exclusive: FxHashMap::default(),
            contracts: true,
            source: None,
            choices: Default::default(),
            counters: None,
        }
    }

    pub fn form(&self, value: Value) -> Form {
        Form::of(self.program.ty(value), self.buffers.row_type(value))
    }

    pub fn result_forms(&self, function: &Function) -> Vec<Form> {
        let results = function.body.results.iter().zip(&function.result_types);
        results.map(|(&result, ty)| Form::of(ty, self.buffers.row_type(result))).collect()
    }

    /// The number of slots for packed operands, and what must live as long as the code.
    pub fn finish(self) -> (usize, Vec<Box<dyn Any + Send + Sync>>) {
        (self.packed_slots.len(), self.retained)
    }
}

pub struct Codegen<'p, 'f> {
    unit: &'f mut Unit<'p>,
    b: FunctionBuilder<'f>,
    /// The address of the run's context, which is also that of the pinned block.
    context: clif::Value,
    /// The address of the flag that stops the run.
    stop: clif::Value,
    depth: usize,
    /// The function itself and then each enclosing loop.
    scopes: Vec<control::Scope>,
    current: Current<'p>,
    scratch: calls::Scratch,
    /// Where each exclusive buffer is.
    exclusive_data: FxHashSet<clif::Value>,
    /// The indices that have been checked on the way here.
    checked: Vec<bounds::Checked>,
    confines: spread::Confines,
    /// The instructions whose checks were made before the loop that they are in.
    settled: FxHashSet<*const Inst>,
}

/// What a compiled function does.
#[derive(Clone, Copy)]
pub enum Piece<'p> {
    Function(&'p Function),
    /// A run of the trips of this loop.
    Trips(&'p Inst),
}

/// The instruction being translated.
#[derive(Clone, Default)]
struct Current<'p> {
    inst: Option<&'p Inst>,
    dying: Values,
    /// Where a failed check goes. By default, code that has the interpreter explain the failure.
    on_failure: Option<clif::Block>,
    /// How many trips it made, if it is a loop.
    trips: Option<clif::Value>,
}

impl<'p> Codegen<'p, '_> {
    /// Writes `piece` into `target`, with the signature of a [`crate::runtime::Entry`].
    pub fn function(
        unit: &mut Unit<'p>,
        config: TargetFrontendConfig,
        target: &mut clif::Function,
        piece: Piece<'p>,
    ) -> Result<()> {
        target.signature.params = vec![AbiParam::new(WORD); 2];
        target.signature.returns = vec![AbiParam::new(types::I8).uext()];
        let mut builder_context = FunctionBuilderContext::new();
        let mut b = FunctionBuilder::new(target, &mut builder_context);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let (context, words) = (b.block_params(entry)[0], b.block_params(entry)[1]);
        let stop = b.ins().load(
            WORD,
            dense::TRUSTED,
            context,
            std::mem::offset_of!(crate::runtime::Context, stop) as i32,
        );
        let (current, scratch, exclusive_data, checked, confines, settled) = Default::default();
        let mut codegen = Codegen {
            unit,
            b,
            context,
            stop,
            depth: 0,
            scopes: vec![],
            current,
            scratch,
            exclusive_data,
            checked,
            confines,
            settled,
        };
        match piece {
            Piece::Function(function) => codegen.function_body(function, words)?,
            Piece::Trips(inst) => codegen.trips_body(inst, words)?,
        }
        codegen.b.seal_all_blocks();
        codegen.b.finalize(config);
        shortcuts::take_shortcuts(target);
        Ok(())
    }

    fn inst(&mut self, inst: &'p Inst) -> Result<()> {
        if self.skip_settled(inst).is_some() {
            return Ok(());
        }
        self.poll_before(inst);
        self.confine(inst);
        let timer = self.start_timer(inst);
        match &inst.op {
            Op::Prim(prim, args) => self.prim(inst, prim, args),
            Op::Case(case) => self.case(inst, case)?,
            Op::While(repeat) => self.repeat(inst, repeat)?,
            Op::Call(function, args) => self.call_function(inst, *function, args),
            Op::Fused(region) => self.fused(inst, region)?,
            Op::Derivative(_) | Op::CustomGradient(_) => {
                bail!(Internal, "derivatives must be expanded first")
            }
        }
        self.stop_timer(timer);
        Ok(())
    }

    /// Each rule declines, before it emits anything, what it has no native code for.
    fn prim(&mut self, inst: &'p Inst, prim: &'p Prim, args: &'p [Value]) {
        let result = inst.results.first().copied();
        let dense = |value: &Value| matches!(self.unit.form(*value), Form::Dense(_));
        let compiled = match (prim, result) {
            (Prim::Keep, _) => Some(()),
            (Prim::StopGradient | Prim::Watch, Some(result)) => {
                let repr = self.take_as(args[0], &self.unit.form(result));
                self.define(result, repr);
                Some(())
            }
            (Prim::ListElementShape, Some(result)) => self.row_shape(args[0], result),
            (_, Some(result)) if args.iter().chain(&inst.results).all(dense) => {
                self.dense_prim(inst, prim, args, result)
            }
            _ => None,
        };
        if compiled.is_none() {
            self.interpret(inst, prim, args);
        }
    }

    fn dense_prim(
        &mut self,
        inst: &'p Inst,
        prim: &'p Prim,
        args: &'p [Value],
        result: Value,
    ) -> Option<()> {
        let lists = self.layout(result).is_list;
        match prim {
            Prim::ZerosLike => self.zeros_like(args[0], result),
            Prim::Accumulate if lists => self.accumulate_lists(args, result),
            Prim::Unary(op @ (Unary::Real | Unary::Imag)) => self.part(*op, args[0], result),
            Prim::Binary(Binary::Complex) => self.join_parts(prim, args, result),
            Prim::Select if self.unit.wraps.get(&result) == Some(&bounds::Wrap::Compared) => {
                self.wrap_by_branch(args, result)
            }
            Prim::Unary(_) | Prim::Binary(_) | Prim::Compare(_) | Prim::Select => {
                self.elementwise(prim, args, result)
            }
            Prim::Cast(_) | Prim::Bitcast(_) | Prim::Accumulate => {
                self.elementwise(prim, args, result)
            }
            Prim::Shape => self.shape(args[0], result),
            Prim::Iota(_) => self.unrolled(prim, args, result),
            Prim::Cumulative { .. } => {
                self.unrolled(prim, args, result).or_else(|| self.library(prim, args, result))
            }
            Prim::Reshape | Prim::Refine(_) => self.relabel(prim, args, result),
            Prim::Broadcast | Prim::Transpose(_) | Prim::Slice { .. } => {
                self.rearrange(prim, args, result)
            }
            Prim::Concat { axis: 0 } if self.row_in_registers(args, result).is_some() => Some(()),
            Prim::Concat { axis } => self.concat(prim, *axis, args, result),
            Prim::Pad { low, .. } => self.pad(prim, low, args, result),
            Prim::UpdateSlice { axis, stride, combine } => {
                self.update_slice(prim, (*axis, *stride), *combine, args, result)
            }
            Prim::Gather(indexing) => self.gather(prim, *indexing, args, result),
            Prim::Scatter(indexing, combine) => {
                self.scatter(prim, *indexing, *combine, args, result)
            }
            Prim::NonZero => self.non_zero(args[0], result),
            Prim::SumTo | Prim::Reduce { .. } | Prim::ArgReduce { .. } | Prim::MatMul { .. } => {
                self.unrolled(prim, args, result).or_else(|| self.library(prim, args, result))
            }
            Prim::Softmax { .. } | Prim::Conv(_) => self.library(prim, args, result),
            Prim::ConvImageGrad(_) | Prim::ConvFilterGrad(_) => self.library(prim, args, result),
            Prim::ListNew(_) | Prim::ListFromTensor | Prim::ListStack(_) | Prim::ListLen => {
                self.list(inst, prim, args)
            }
            Prim::ListGet(_) | Prim::ListSet | Prim::ListPush | Prim::ListPop(_) => {
                self.list(inst, prim, args)
            }
            Prim::ListResize => self.list(inst, prim, args),
            Prim::Read | Prim::Write | Prim::Fail { .. } | Prim::Host(_) => None,
            Prim::StopGradient | Prim::Watch | Prim::Keep | Prim::ListElementShape => None,
        }
    }
}
