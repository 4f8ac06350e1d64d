//! The thread's open traces, and how one operation is run, staged or both.

use std::cell::RefCell;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_ir::{Builder, Datum, MAX_NESTING, Origin, Prim, Type, Value, Values, Variable};
use anabranch_library::formula::{Site, Term, build};
use anabranch_tensor::{DeviceName, Result, bail, ensure, merge_devices};
use rustc_hash::FxHashMap;

use super::compile::{embedding, run_once};
use super::item::{Item, Items, Staged, private_copy};

thread_local! {
    static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(vec![]) };
    static DEVICE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// What a trace is for.
#[derive(Clone, Copy)]
pub(super) struct Purpose {
    /// Words for it in messages, such as "a branch".
    pub scope: &'static str,
    pub records: bool,
    pub derivatives: Derivatives,
}

/// How many derivatives will be taken of a trace, compared with the one around it.
#[derive(Clone, Copy)]
pub(super) enum Derivatives {
    AsMany,
    OneMore,
    None,
}

impl Purpose {
    pub fn staging(scope: &'static str) -> Self {
        Self { scope, records: false, derivatives: Derivatives::AsMany }
    }
}

pub(super) struct Trace {
    id: u64,
    open: Arc<()>,
    purpose: Purpose,
    pub builder: Builder,
    /// What the parameters after the declared ones stand for.
    pub captures: Items,
    captured: FxHashMap<Identity, Value>,
    /// Each variable that a recording has met, and the copy that it runs on. Its effects on the
    /// variable itself happen once, when the finished program is called.
    drafts: Vec<(Arc<Variable>, Arc<Variable>)>,
    /// Whether what was traced asked how many derivatives will be taken of it.
    pub depends_on_order: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Staged(u64, Value),
    Address(*const ()),
}

/// Adds instructions, given the values of the operands.
pub(super) type Build<'a> = &'a dyn Fn(&mut Builder, &[Value]) -> Result<Values>;

/// Whether operations now only add to a program, and do not run.
pub fn is_staging() -> bool {
    staging_trace().is_some()
}

pub fn is_tracing() -> bool {
    TRACES.with_borrow(|traces| !traces.is_empty())
}

/// How many derivatives will be taken of what is being traced.
pub fn derivative_order() -> usize {
    TRACES.with_borrow_mut(|traces| traces.iter_mut().for_each(|it| it.depends_on_order = true));
    open_derivatives()
}

/// [`derivative_order`], for a caller that traces the same whatever the answer.
pub(super) fn open_derivatives() -> usize {
    let order = |outer, trace: &Trace| match trace.purpose.derivatives {
        Derivatives::AsMany => outer,
        Derivatives::OneMore => outer + 1,
        Derivatives::None => 0,
    };
    TRACES.with_borrow(|traces| traces.iter().fold(0, order))
}

/// Fails if another thread is differentiating one of `items`, since it would miss what this one
/// computes from that.
pub(super) fn check_thread(items: &[Item]) -> Result<()> {
    for staged in items.iter().filter(|item| item.is_differentiated()).flat_map(|it| &it.staged) {
        ensure!(
            TRACES.with_borrow(|traces| traces.iter().any(|trace| trace.id == staged.trace)),
            "the value made at {} is being differentiated on another thread, and using it here would lose its derivative; use it on that thread, or pass it through stop_gradient first",
            staged.origin.name().unwrap_or("?")
        );
    }
    Ok(())
}

/// The innermost trace, if it only stages.
pub(super) fn staging_trace() -> Option<u64> {
    TRACES.with_borrow(|traces| traces.last().filter(|it| !it.purpose.records).map(|it| it.id))
}

/// The device of the operations that follow on this thread, which may be empty.
pub fn device() -> String {
    DEVICE.with_borrow(String::clone)
}

pub fn set_device(name: String) {
    DEVICE.set(name);
}

/// Sets the device, with what `name` leaves open taken from the previous one, and gives that.
pub fn enter_device(name: &str) -> String {
    DEVICE.replace(merge_devices(name, &device()).into_owned())
}

/// Fails if `name` is not a device's.
pub fn check_device(name: &str) -> Result<()> {
    name.parse::<DeviceName>().map(drop)
}

/// The line of the user's source that is running.
#[track_caller]
pub(super) fn here() -> Origin {
    let caller = Location::caller();
    let line = embedding()
        .map_or_else(|| format!("{}:{}", caller.file(), caller.line()), |host| (host.line)());
    DEVICE.with_borrow(|device| Origin::new(line, device, &Origin::default()))
}

/// Runs `body` under a new trace with parameters of these types. Gives the trace and the values
/// of the results in it.
pub(super) fn within(
    purpose: Purpose,
    params: &[Type],
    origin: &Origin,
    body: &mut dyn FnMut(Items) -> Result<Items>,
) -> Result<(Trace, Values)> {
    /// Closes the trace however `body` ends.
    struct Guard(usize);
    impl Drop for Guard {
        fn drop(&mut self) {
            TRACES.with_borrow_mut(|traces| traces.truncate(self.0));
        }
    }
    let guard = Guard(TRACES.with_borrow(Vec::len));
    ensure!(
        guard.0 < MAX_NESTING,
        ResourceExhausted,
        "traced functions nest over {MAX_NESTING} deep; recursion cannot be traced"
    );
    let (trace, params) = Trace::new(purpose, params);
    let args = params.iter().map(|&param| trace.item(param, origin)).collect();
    TRACES.with_borrow_mut(|traces| traces.push(trace));
    let results = anabranch_ir::deeper(|| body(args))?;
    check_thread(&results)?;
    TRACES.with_borrow_mut(|traces| {
        let results = lift_all(traces, &results, origin)?;
        Ok((traces.pop().expect("the trace is open"), results))
    })
}

/// The results of the instructions that `build` adds.
#[track_caller]
pub fn apply(args: &[Item], build: Build) -> Result<Items> {
    apply_at(&here(), args, build)
}

pub(super) fn apply_at(origin: &Origin, args: &[Item], build: Build) -> Result<Items> {
    if is_staging() {
        return stage(origin, args, build);
    }
    check_thread(args)?;
    let followed = |item: &Item| item.staged.is_some() || matches!(item.ty, Type::Variable(_));
    if !(is_tracing() && args.iter().any(followed)) {
        return run(origin, args, build);
    }
    // Nothing is recorded of what fails.
    let (known, staged) = (run_on_drafts(origin, args, build)?, stage(origin, args, build)?);
    Ok(known
        .into_iter()
        .zip(staged)
        .map(|(known, staged)| Item { staged: staged.staged, ..known })
        .collect())
}

/// Runs an operation of the innermost trace, a recording, on its copies of the variables.
fn run_on_drafts(origin: &Origin, args: &[Item], build: Build) -> Result<Items> {
    let mut pairs = vec![];
    let mut drafted = |arg: &Item| {
        let Some(variable) = arg.as_variable() else { return arg.clone() };
        let draft = TRACES.with_borrow_mut(|traces| draft_of(traces, variable));
        pairs.push((variable.clone(), draft.clone()));
        Item::known(Datum::Variable(draft), &arg.ty)
    };
    let mut results = run(origin, &Vec::from_iter(args.iter().map(&mut drafted)), build)?;
    for result in &mut results {
        let is_it = |draft| result.as_variable().is_some_and(|it| Arc::ptr_eq(it, draft));
        if let Some((variable, _)) = pairs.iter().find(|(_, draft)| is_it(draft)) {
            result.datum = Some(Datum::Variable(variable.clone()));
        }
    }
    Ok(results)
}

/// The innermost trace's copy of `variable`, which starts as that of the recording around it.
fn draft_of(traces: &mut [Trace], variable: &Arc<Variable>) -> Arc<Variable> {
    let find = |trace: &Trace| {
        let pair = trace.drafts.iter().find(|(original, _)| Arc::ptr_eq(original, variable));
        pair.map(|(_, draft)| draft.clone())
    };
    let (trace, outer) = traces.split_last_mut().expect("a trace is open");
    find(trace).unwrap_or_else(|| {
        let draft = private_copy(outer.iter().rev().find_map(find).as_ref().unwrap_or(variable));
        trace.drafts.push((variable.clone(), draft.clone()));
        draft
    })
}

#[track_caller]
pub fn prim(prim: &Prim, args: &[Item]) -> Result<Items> {
    apply(args, &|b, args| b.emit(prim.clone(), args))
}

/// A function of the op library, or one that is made of those.
pub type Composite<'f> = dyn for<'a> Fn(Site<'a>, &[Term<'a>]) -> Result<Vec<Term<'a>>> + Sync + 'f;

#[track_caller]
pub fn composite(f: &Composite, args: &[Item]) -> Result<Items> {
    apply(args, &|b, args| build(b, args, f))
}

/// Replaces the content of a variable by one of the same type.
#[track_caller]
pub fn assign(variable: &Item, content: &Item) -> Result<()> {
    let written = apply(&[variable.clone(), content.clone()], &|b, args| {
        let content = b.refine(args[1], &variable.ty.tangent())?;
        b.emit(Prim::Write, &[args[0], content])
    });
    written.map(drop)
}

/// Adds to the innermost trace without running anything.
pub(super) fn stage(origin: &Origin, args: &[Item], build: Build) -> Result<Items> {
    check_thread(args)?;
    TRACES.with_borrow_mut(|traces| {
        let args = lift_all(traces, args, origin)?;
        let trace = traces.last_mut().expect("a trace is open");
        trace.builder.set_origin(origin.clone());
        let results = build(&mut trace.builder, &args)?;
        Ok(results.iter().map(|&result| trace.item(result, origin)).collect())
    })
}

/// Runs at once, as a program of its own.
fn run(origin: &Origin, args: &[Item], build: Build) -> Result<Items> {
    let (mut trace, _) = Trace::new(Purpose::staging("an operation"), &[]);
    let args: Values =
        args.iter().map(|arg| trace.lift(&[], arg, origin)).collect::<Result<_>>()?;
    let mut b = trace.builder;
    b.set_origin(origin.clone());
    let results = build(&mut b, &args)?;
    let main = b.end_function("main", &results);
    let data = trace.captures.into_iter().filter_map(|item| item.datum).collect();
    run_once(b.finish(main)?, data)
}

fn lift_all(traces: &mut [Trace], items: &[Item], origin: &Origin) -> Result<Values> {
    let (trace, outer) = traces.split_last_mut().expect("a trace is open");
    items.iter().map(|item| trace.lift(outer, item, origin)).collect()
}

impl Trace {
    fn new(purpose: Purpose, params: &[Type]) -> (Self, Values) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, mut builder) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), anabranch_interp::builder());
        let params = builder.begin_function(params);
        (
            Self {
                id,
                open: Arc::default(),
                purpose,
                builder,
                captures: vec![],
                captured: FxHashMap::default(),
                drafts: vec![],
                depends_on_order: false,
            },
            params,
        )
    }

    fn item(&self, value: Value, origin: &Origin) -> Item {
        if let Some(tensor) = self.builder.as_constant(value) {
            return tensor.clone().into();
        }
        let staged = Staged {
            trace: self.id,
            open: Arc::downgrade(&self.open),
            value,
            scope: self.purpose.scope,
            origin: origin.clone(),
        };
        Item { ty: self.builder.ty(value).clone(), datum: None, staged: Some(staged) }
    }

    /// The value of `item` in this trace, which lies inside `outer`. It is used at `origin`.
    fn lift(&mut self, outer: &[Self], item: &Item, origin: &Origin) -> Result<Value> {
        let identity = match (&item.staged, &item.datum) {
            (Some(staged), _) if staged.trace == self.id => return Ok(staged.value),
            (Some(staged), _) if outer.iter().any(|trace| trace.id == staged.trace) => {
                Identity::Staged(staged.trace, staged.value)
            }
            (_, Some(Datum::Tensor(tensor))) => return Ok(self.builder.constant(tensor.clone())),
            (_, Some(Datum::List(list))) => Identity::Address(Arc::as_ptr(list).cast()),
            (_, Some(Datum::Variable(variable))) => Identity::Address(Arc::as_ptr(variable).cast()),
            (Some(Staged { scope, origin: made, .. }), _) => {
                let [made, used] = [made, origin].map(|origin| origin.name().unwrap_or("?"));
                bail!(
                    "a value made inside {scope} at {made} is used outside it at {used}; return it from there instead"
                )
            }
            (None, _) => return Err(item.unknown()),
        };
        Ok(*self.captured.entry(identity).or_insert_with(|| {
            self.captures.push(item.clone());
            self.builder.add_param(item.ty.clone())
        }))
    }
}
