//! Decides, before any run, how each instruction is carried out.

use anabranch_ir::{
    Case, Class, Host, Inst, Op, Origin, Prim, Program, Region, Type, Value, deeper,
};
use anabranch_plan::Buffers;
use anabranch_transform::partition::{Receiving, Sending};
use rustc_hash::FxHashMap;

use crate::activity::SiteActivity;
use crate::device::Features;
use crate::kernels::{self, Fused};
use crate::threads::Loop;

/// Integers and bools of at most this many elements are computed on the host if it has them.
pub const BOOKKEEPING: usize = 64;
/// Recording more instructions than this in vain takes longer than a wait.
const MAX_GATED: usize = 96;

pub struct Sites {
    /// By the address of the instruction, which is in a program that is never changed.
    numbers: FxHashMap<usize, usize>,
    /// Each instruction comes right before those inside it.
    methods: Vec<(Method, usize)>,
    /// The instructions that have no kernel, and why.
    pub on_host: Vec<(Origin, String)>,
    pub blanks: Vec<SiteActivity>,
}

pub enum Method {
    Plain,
    Host,
    /// A part of a buffer that is updated later. A view of it would make that update copy the whole.
    CopyOut,
    /// A part of what each trip makes anew. A list of small views would keep every whole alive.
    CopyOutIfSmall,
    Fused(Box<Fused>),
    /// A loop that is one shader.
    Threads(Box<Loop>),
    /// A case of which this branch always fails. The device checks that the other one is taken.
    Assertion(usize),
    /// A case whose branches can all be recorded, each behind a gate.
    Gated,
}

struct Survey<'p> {
    program: &'p Program,
    features: Features,
    buffers: Buffers,
    sites: Sites,
}

/// What is around an instruction.
#[derive(Clone, Copy, Default)]
struct Setting<'p> {
    /// What the innermost loop's body captures.
    invariants: &'p [Value],
    /// Whether it is in a loop, or in a function that one may call.
    repeats: bool,
    is_failing: bool,
}

impl Sites {
    pub fn of(program: &Program, features: Features) -> Self {
        let (numbers, methods, on_host, blanks) = Default::default();
        let sites = Self { numbers, methods, on_host, blanks };
        let mut survey = Survey { program, features, buffers: Buffers::of(program), sites };
        for (id, function) in program.functions() {
            let repeats = id != program.entry;
            survey.region(&function.body, Setting { repeats, ..Setting::default() });
        }
        let body = &program.main().body;
        let producers: FxHashMap<_, _> =
            body.insts.iter().flat_map(|it| it.results.iter().map(move |&v| (v, it))).collect();
        survey.sites.blanks.extend(body.results.iter().map(|result| SiteActivity {
            origin: producers.get(result).map(|it| it.origin.clone()).unwrap_or_default(),
            dtype: program.ty(*result).dtype(),
            ..SiteActivity::default()
        }));
        survey.sites
    }

    pub fn number(&self, inst: &Inst) -> usize {
        self.numbers[&std::ptr::from_ref(inst).addr()]
    }

    pub fn method(&self, site: usize) -> &Method {
        &self.methods[site].0
    }

    /// A site and all those inside it.
    pub fn within(&self, site: usize) -> std::ops::Range<usize> {
        site..self.methods[site].1
    }

    pub fn of_result(&self, position: usize) -> usize {
        self.methods.len() + position
    }
}

impl<'p> Survey<'p> {
    fn region(&mut self, region: &'p Region, mut setting: Setting<'p>) {
        setting.is_failing |= region.always_fails();
        for inst in &region.insts {
            let (number, method) = (self.sites.methods.len(), self.method(inst, setting));
            self.sites.numbers.insert(std::ptr::from_ref(inst).addr(), number);
            self.sites.methods.push((method, number));
            self.sites.blanks.push(SiteActivity {
                origin: inst.origin.clone(),
                op: if let Op::Prim(prim, _) = &inst.op { prim.to_string() } else { String::new() },
                dtype: inst.results.first().and_then(|&it| self.program.ty(it).dtype()),
                ..SiteActivity::default()
            });
            let inner = match &inst.op {
                Op::While(repeat) => {
                    Setting { invariants: &repeat.body.captures, repeats: true, ..setting }
                }
                _ => setting,
            };
            inst.op.regions().for_each(|region| deeper(|| self.region(region, inner)));
            self.sites.methods[number].1 = self.sites.methods.len();
        }
    }

    fn method(&mut self, inst: &Inst, setting: Setting) -> Method {
        let (prim, args) = match &inst.op {
            Op::Prim(prim, args) => (prim, args),
            Op::Case(case) => return self.case(case),
            Op::While(repeat) => {
                let shader = Loop::of(self.features, self.program, repeat);
                return shader.map_or(Method::Plain, |shader| Method::Threads(shader.into()));
            }
            Op::Fused(region) => {
                let fused = Fused::of(self.program, region);
                return fused.map_or(Method::Plain, |fused| Method::Fused(fused.into()));
            }
            _ => return Method::Plain,
        };
        let reason = match prim {
            Prim::Host(host) if is_transfer(host) => return Method::Host,
            Prim::Host(host) if kernels::sorting::of(host).is_none() => {
                Some(format!("there is no GPU kernel for {}", host.name()))
            }
            _ if computes(prim) => kernels::unsupported(self.features, self.program, inst),
            _ => None,
        };
        if let Some(reason) = reason {
            let values = || args.iter().chain(&inst.results);
            if !setting.is_failing && values().any(|&value| is_data(self.program.ty(value))) {
                self.sites.on_host.push((inst.origin.clone(), reason));
            }
            return Method::Host;
        }
        let is_part = matches!(prim, Prim::Slice { .. } | Prim::Gather(_));
        match args.first().filter(|x| is_part && setting.invariants.binary_search(x).is_err()) {
            Some(&x) if self.buffers.is_updated(x) => Method::CopyOut,
            Some(_) if setting.repeats => Method::CopyOutIfSmall,
            _ => Method::Plain,
        }
    }

    fn case(&self, case: &Case) -> Method {
        if let [a, b] = &case.branches[..]
            && a.always_fails() != b.always_fails()
        {
            return Method::Assertion(b.always_fails().into());
        }
        let insts: Vec<_> = case.branches.iter().flat_map(Region::walk).take(MAX_GATED).collect();
        let never_waits = |inst: &&Inst| {
            !matches!(
                inst.op,
                Op::While(_) | Op::Call(..) | Op::Prim(Prim::Host(_) | Prim::Write, _)
            )
        };
        let first = &case.branches[0].results;
        let merges = |branch: &Region| {
            let mut pairs = branch.results.iter().zip(first);
            pairs.all(|(&a, &b)| a == b || self.program.ty(a).element().is_none())
        };
        let is_gated = insts.len() < MAX_GATED
            && insts.iter().all(never_waits)
            && case.branches.iter().all(merges);
        if is_gated { Method::Gated } else { Method::Plain }
    }
}

/// Whether this moves a value to or from another device's part of the program.
pub fn is_transfer(host: &Host) -> bool {
    host.downcast::<Sending>().is_some() || host.downcast::<Receiving>().is_some()
}

/// Whether the primitive reads or makes elements, as opposed to passing whole values around.
fn computes(prim: &Prim) -> bool {
    match prim.info().class {
        Class::Elementwise | Class::Rowwise | Class::Tensor => true,
        Class::Movement => *prim != Prim::Reshape,
        Class::Identity | Class::List | Class::Whole => matches!(prim, Prim::Host(_)),
    }
}

/// Whether a user would care where a value of this type is computed.
fn is_data(ty: &Type) -> bool {
    ty.dtype().is_some_and(|dtype| {
        dtype.is_inexact() || ty.element_count().is_none_or(|count| count > BOOKKEEPING)
    })
}
