//! The only way to make a program. It infers types, folds constants, applies local identities and
//! reuses equal instructions, so that every pass gets these for nothing.

mod control;
mod decompose;
mod fold;
mod functions;
mod questions;
mod sugar;

use anabranch_tensor::{Bytes, DType, Dims, Error, Result, Tensor, bail, ensure, err};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use control::LoopPart;

use crate::infer::Elements;
use crate::{
    Effects, Inst, MAX_NESTING, Op, Operand, Origin, Prim, Region, Type, Value, ValueTable, Values,
    infer,
};

/// Evaluates a primitive on constants, given its result types.
pub type Folder = fn(&Prim, &[Tensor], &[Type]) -> Result<Vec<Tensor>>;

pub struct Builder {
    values: ValueTable,
    places: Vec<Place>,
    /// The regions being built, outermost first.
    open: Vec<OpenRegion>,
    regions_opened: u32,
    functions: Vec<functions::Slot>,
    small_constants: FxHashMap<(DType, Dims, Bytes), Value>,
    /// The results of each repeatable primitive in the open regions.
    computed: FxHashMap<(Prim, Values), Values>,
    /// Integer vectors of which some elements are known, such as the shape of a `[?,5]`.
    partly_known: FxHashMap<Value, Elements>,
    folder: Option<Folder>,
    origin: Origin,
    strict: bool,
}

/// Where a value is defined.
#[derive(Clone, Copy, Default)]
struct Place {
    depth: u32,
    region: u32,
    inst: Option<u32>,
}

struct OpenRegion {
    id: u32,
    /// The depth of the body of the function that this belongs to.
    function_depth: usize,
    params: Values,
    insts: Vec<Inst>,
    /// The entries of `computed` to forget when this closes.
    computed: Vec<(Prim, Values)>,
}

impl Builder {
    /// Without a `folder` it keeps every instruction as given, but for what types alone decide.
    pub fn new(folder: Option<Folder>) -> Self {
        Self {
            values: ValueTable::default(),
            places: vec![],
            open: vec![],
            regions_opened: 0,
            functions: vec![],
            small_constants: FxHashMap::default(),
            computed: FxHashMap::default(),
            partly_known: FxHashMap::default(),
            folder,
            origin: Origin::default(),
            strict: false,
        }
    }

    /// Reports an ill-typed instruction at once, instead of building a region that fails if it runs.
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    pub fn values(&self) -> &ValueTable {
        &self.values
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.values.ty(value)
    }

    pub fn as_constant(&self, value: Value) -> Option<&Tensor> {
        self.values.constant(value)
    }

    /// The type of `value` and, for a short integer vector, the elements that are known.
    pub fn operand(&self, value: Value) -> Operand<'_> {
        match self.partly_known.get(&value) {
            Some(elements) => Operand { ty: self.ty(value), elements: Some(elements.clone()) },
            None => Operand::new(self.ty(value), self.as_constant(value)),
        }
    }

    /// Whether `value` can be used here: it is a constant, or of an open region of this function.
    pub fn in_scope(&self, value: Value) -> bool {
        let Place { depth, region, .. } = self.places[value.index()];
        let visible = self.open.last().is_some_and(|open| open.function_depth <= depth as usize);
        self.as_constant(value).is_some()
            || (visible && self.open.get(depth as usize).is_some_and(|open| open.id == region))
    }

    /// The instruction that computes `value`, if it is in an open region.
    pub fn definition(&self, value: Value) -> Option<&Inst> {
        let Place { depth, region, inst } = self.places[value.index()];
        self.open.get(depth as usize).filter(|open| open.id == region)?.insts.get(inst? as usize)
    }

    /// How many regions of the current function are open around its body.
    pub fn depth(&self) -> usize {
        self.open.last().map_or(0, |open| self.open.len() - 1 - open.function_depth)
    }

    /// Takes the text form's word for a type. The verifier checks it.
    pub(crate) fn assume(&mut self, value: Value, ty: Type) {
        self.values.set_type(value, ty);
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Sets the origin of the instructions that follow, and gives the previous one.
    pub fn set_origin(&mut self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.origin, origin)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        const INTERNED_BYTES: usize = 256;
        let bytes = tensor.bytes().ok().filter(|bytes| bytes.len() <= INTERNED_BYTES);
        let key = bytes.map(|bytes| (tensor.dtype(), tensor.dims().into(), bytes.to_vec()));
        if let Some(&value) = key.as_ref().and_then(|key| self.small_constants.get(key)) {
            return value;
        }
        self.places.push(Place::default());
        let value = self.values.push(Type::of(&tensor), Some(tensor));
        self.small_constants.extend(key.map(|key| (key, value)));
        value
    }

    /// Adds a primitive that has one result.
    pub fn prim(&mut self, prim: Prim, args: &[Value]) -> Result<Value> {
        match self.emit(prim, args)?[..] {
            [result] => Ok(result),
            ref results => bail!(Internal, "expected one result, got {}", results.len()),
        }
    }

    /// Adds a primitive, unless its results are already at hand.
    pub fn emit(&mut self, prim: Prim, args: &[Value]) -> Result<Values> {
        self.check_operands(args)?;
        let key = (prim, Values::from_slice(args));
        if let Some(results) = self.computed.get(&key).filter(|it| self.is_computed_here(it)) {
            return Ok(results.clone());
        }
        let prim = &key.0;
        let operands: SmallVec<[_; 3]> = args.iter().map(|&arg| self.operand(arg)).collect();
        let inferred = infer(prim, &operands);
        drop(operands);
        let (types, effects) = inferred.map_err(|error| self.run_time_error(error))?;
        let results = match self.simplify(prim, args, &types, effects)? {
            Some(results) => results,
            None => {
                let results = self.push(Op::Prim(prim.clone(), args.into()), types, effects);
                self.track_elements(prim, args, results)
            }
        };
        // Two new lists stay apart, since each is stored in the way that suits what goes into it.
        let is_unique = matches!(prim, Prim::Watch | Prim::ListNew(_));
        if effects.is_repeatable() && !is_unique && self.folder.is_some() {
            self.innermost().computed.push(key.clone());
            self.computed.insert(key, results.clone());
        }
        Ok(results)
    }

    /// Whether reusing `results` leaves the work on the device that the current node asks for.
    fn is_computed_here(&self, results: &[Value]) -> bool {
        self.origin.device().is_none_or(|device| {
            let made = results.first().and_then(|&result| self.definition(result));
            made.is_none_or(|inst| inst.origin.device() == Some(device))
        })
    }

    /// Marks `error` as the current node's, and as one that counts only if the node is reached.
    pub fn run_time_error(&self, error: Error) -> Error {
        let bug = error.code() == anabranch_tensor::Code::Internal;
        self.origin.blame(if bug { error } else { error.only_if_reached() })
    }

    /// Starts a region inside the current one, and gives its parameters.
    pub fn open(&mut self, params: &[Type]) -> Result<Values> {
        let function_depth = self.innermost().function_depth;
        if self.open.len() - function_depth > MAX_NESTING {
            let limit = err!(ResourceExhausted, "branches and loops nest over {MAX_NESTING} deep");
            return Err(self.origin.blame(limit));
        }
        Ok(self.open_at(function_depth, params))
    }

    /// Ends the innermost region.
    pub fn close(&mut self, results: &[Value]) -> Region {
        let open = self.open.pop().expect("a region is open");
        for key in &open.computed {
            self.computed.remove(key);
        }
        let uses = open.insts.iter().flat_map(|inst| inst.op.uses()).chain(results.iter().copied());
        let outer =
            |&v: &Value| self.as_constant(v).is_none() && self.places[v.index()].region != open.id;
        let mut captures: Vec<_> = uses.filter(outer).collect();
        captures.sort_unstable();
        captures.dedup();
        let effects = open.insts.iter().fold(Effects::NONE, |all, inst| all | inst.effects);
        Region {
            params: open.params,
            insts: open.insts,
            results: results.into(),
            captures,
            effects,
        }
    }

    fn open_at(&mut self, function_depth: usize, params: &[Type]) -> Values {
        self.regions_opened += 1;
        let id = self.regions_opened;
        self.open.push(OpenRegion {
            id,
            function_depth,
            params: Values::new(),
            insts: vec![],
            computed: vec![],
        });
        let params: Values = params.iter().map(|ty| self.new_value(ty.clone(), None)).collect();
        self.innermost().params.clone_from(&params);
        params
    }

    fn innermost(&mut self) -> &mut OpenRegion {
        self.open.last_mut().expect("a function is being built")
    }

    fn new_value(&mut self, ty: Type, inst: Option<u32>) -> Value {
        let region = self.innermost().id;
        self.places.push(Place { depth: self.open.len() as u32 - 1, region, inst });
        self.values.push(ty, None)
    }

    fn push(&mut self, op: Op, types: impl IntoIterator<Item = Type>, effects: Effects) -> Values {
        let position = Some(self.innermost().insts.len() as u32);
        let results: Values = types.into_iter().map(|ty| self.new_value(ty, position)).collect();
        let inst = Inst { op, results: results.clone(), effects, origin: self.origin.clone() };
        self.innermost().insts.push(inst);
        results
    }

    fn check_operands(&self, args: &[Value]) -> Result<()> {
        for &arg in args {
            ensure!(self.in_scope(arg), Internal, "{arg:?} is used outside its region");
            if *self.ty(arg) == Type::Never {
                // Whatever made the operand fails first, so nobody sees this.
                return Err(err!(Internal, "unreachable code ran").only_if_reached());
            }
        }
        Ok(())
    }
}
