//! The tracer, on flat lists of `Item`s. Trees, promotion and NumPy's names are added in Python.

use anabranch::internal::raw::{self, Datum, Items, Mode, Type};
use anabranch::{Error, Result, Tensor};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::arrays::{to_array, to_tensor};
use crate::error::{detached, pass, raise};
use crate::interrupt::with_ctrl_c;
use crate::model::{Model, Names, part};
use crate::ops::{Op, dtype_named};
use crate::placement::{issue_warnings, warn_later};

/// Does `work`, and raises what it or a Python function that it called failed with.
pub fn traced<T>(py: Python<'_>, work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    let outcome = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
    let outcome = outcome.map_err(|error| raise(py, error));
    issue_warnings(py).and(outcome)
}

type Function<'a, 'py> = &'a Bound<'py, PyAny>;

fn call(function: Function, args: Items) -> Result<Items> {
    function.call1((wrap(args),)).and_then(|results| results.extract()).map(unwrap).map_err(pass)
}

pub fn wrap(items: Items) -> Vec<Item> {
    items.into_iter().map(Item).collect()
}

pub fn unwrap(items: Vec<Item>) -> Items {
    items.into_iter().map(|item| item.0).collect()
}

/// An array, a list or a variable.
#[pyclass(frozen, from_py_object, module = "anabranch._native")]
#[derive(Clone)]
pub struct Item(raw::Item);

#[pymethods]
impl Item {
    /// Unless `borrow` is set, the elements are copied.
    #[new]
    fn new(value: &Bound<'_, PyAny>, dtype: &str, borrow: bool) -> PyResult<Self> {
        let tensor = to_tensor(value, dtype_named(value.py(), dtype)?, "an array")?;
        let tensor = if borrow { tensor } else { traced(value.py(), || tensor.detached())? };
        Ok(Self(tensor.into()))
    }

    /// The type, as the IR writes it.
    #[getter]
    fn r#type(&self) -> String {
        self.0.ty().to_string()
    }

    /// The dtype's name and the sizes: of an array, or of what a list or a variable holds.
    #[getter]
    fn layout(&self) -> Option<(&'static str, Vec<Option<usize>>)> {
        let ty = self.0.ty().element().unwrap_or(self.0.ty()).tangent();
        Some((ty.dtype()?.name(), ty.shape()?.dims()?.to_vec()))
    }

    #[getter]
    fn is_traced(&self) -> bool {
        self.0.is_traced()
    }

    #[getter]
    fn is_differentiated(&self) -> bool {
        self.0.is_differentiated()
    }

    #[getter]
    fn is_known(&self) -> bool {
        matches!(self.0.datum(), Some(Datum::Tensor(_)))
    }

    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_array(py, traced(py, || self.0.tensor().cloned())?)
    }

    #[getter]
    fn gpu(&self) -> Option<usize> {
        self.0.gpu()
    }

    fn put(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        detached(py, || self.0.put(device)).map(Self)
    }

    fn variable(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        traced(py, || raw::Item::variable(name, Tensor::clone(self.0.untraced_tensor()?))).map(Self)
    }

    fn assign(&self, py: Python<'_>, content: &Self) -> PyResult<()> {
        traced(py, || raw::assign(&self.0, &content.0))
    }

    fn stop_gradient(&self, py: Python<'_>) -> PyResult<Self> {
        traced(py, || raw::stop_gradient(&self.0)).map(Self)
    }
}

fn types(items: &[Item]) -> Vec<Type> {
    items.iter().map(|item| item.0.ty().clone()).collect()
}

/// An array's dtype and shape, with `None` for a size that only the run knows.
type Layout = (String, Vec<Option<usize>>);

fn types_of(py: Python<'_>, layouts: &[Layout]) -> PyResult<Vec<Type>> {
    let ty = |(dtype, dims): &Layout| {
        Ok(Type::Tensor(dtype_named(py, dtype)?, dims.iter().copied().collect()))
    };
    layouts.iter().map(ty).collect()
}

/// A `jit` function, traced for `args`.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Traced(pub raw::Traced);

#[pymethods]
impl Traced {
    #[new]
    fn new(f: Function, args: Vec<Item>) -> PyResult<Self> {
        traced(f.py(), || raw::Traced::new(&unwrap(args), &mut |args| call(f, args))).map(Self)
    }

    /// For any arguments of these layouts.
    #[staticmethod]
    fn general(f: Function, params: Vec<Layout>) -> PyResult<Self> {
        let params = types_of(f.py(), &params)?;
        traced(f.py(), || raw::Traced::general(params, &mut |args| call(f, args))).map(Self)
    }

    #[getter]
    fn is_lasting(&self) -> bool {
        self.0.is_lasting()
    }

    fn replaces(&self, later: &Self, f: Function) -> PyResult<bool> {
        traced(f.py(), || self.0.replaces(&later.0, &mut |args| call(f, args)))
    }

    fn __call__(&self, py: Python<'_>, args: Vec<Item>) -> PyResult<Vec<Item>> {
        traced(py, || self.0.call(&unwrap(args))).map(wrap)
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Pullback(raw::Pullback);

#[pymethods]
impl Pullback {
    fn __call__(&self, py: Python<'_>, cotangents: Vec<Item>) -> PyResult<Vec<Item>> {
        traced(py, || self.0.call(&unwrap(cotangents))).map(wrap)
    }
}

/// The tracer's functions.
#[pyclass(frozen, module = "anabranch._native")]
pub struct Tracer;

#[pymethods]
impl Tracer {
    #[staticmethod]
    fn is_tracing() -> bool {
        raw::is_tracing()
    }

    #[staticmethod]
    fn is_staging() -> bool {
        raw::is_staging()
    }

    #[staticmethod]
    fn derivative_order() -> usize {
        raw::derivative_order()
    }

    #[staticmethod]
    fn device() -> String {
        raw::device()
    }

    #[staticmethod]
    fn enter_device(py: Python<'_>, name: &str) -> PyResult<String> {
        traced(py, || raw::check_device(name)).map(|()| raw::enter_device(name))
    }

    #[staticmethod]
    fn set_device(name: String) {
        raw::set_device(name);
    }

    #[staticmethod]
    fn apply(py: Python<'_>, op: &Op, args: Vec<Item>) -> PyResult<Vec<Item>> {
        traced(py, || op.apply(&unwrap(args))).map(wrap)
    }

    #[staticmethod]
    fn switch(
        py: Python<'_>,
        index: &Item,
        branches: Vec<Bound<'_, PyAny>>,
        convert: Function,
    ) -> PyResult<Vec<Item>> {
        let (mut run, mut convert) = (|i| call(&branches[i], vec![]), |it| call(convert, it));
        traced(py, || raw::switch(&index.0, branches.len(), &mut run, &mut convert)).map(wrap)
    }

    #[staticmethod]
    fn while_loop(
        cond: Function,
        body: Function,
        inits: Vec<Item>,
        checkpoints: Option<usize>,
    ) -> PyResult<Vec<Item>> {
        let (mut test, mut step) = (|state| call(cond, state), |state| call(body, state));
        traced(cond.py(), || raw::while_loop(&mut test, &mut step, unwrap(inits), checkpoints))
            .map(wrap)
    }

    #[staticmethod]
    fn scan(
        body: Function,
        inits: Vec<Item>,
        xs: Vec<Item>,
        length: Option<usize>,
        reverse: bool,
        checkpoints: Option<usize>,
    ) -> PyResult<Vec<Item>> {
        let scan = raw::Scan { inits: unwrap(inits), xs: unwrap(xs), length, reverse, checkpoints };
        traced(body.py(), || raw::scan(scan, &mut |args| call(body, args))).map(wrap)
    }

    #[staticmethod]
    fn vmap(f: Function, xs: Vec<Item>) -> PyResult<Vec<Item>> {
        traced(f.py(), || raw::vmap(unwrap(xs), &mut |rows| call(f, rows))).map(wrap)
    }

    #[staticmethod]
    fn check(holds: &Item, message: &str, data: Function) -> PyResult<()> {
        traced(data.py(), || raw::check(&holds.0, message, &mut || call(data, vec![])))
    }

    /// `f` takes and gives a list of NumPy arrays, when the program runs.
    #[staticmethod]
    #[pyo3(signature = (name, f, args, results, *, acts, stands_in=None))]
    fn callback(
        name: String,
        f: Bound<'_, PyAny>,
        args: Vec<Item>,
        results: Vec<Layout>,
        acts: bool,
        stands_in: Option<String>,
    ) -> PyResult<Vec<Item>> {
        let (py, results) = (f.py(), types_of(f.py(), &results)?);
        let (f, dtypes) = (f.unbind(), Vec::from_iter(results.iter().filter_map(Type::dtype)));
        let on_arrays = move |py: Python<'_>, args: Vec<Tensor>| -> PyResult<Vec<Tensor>> {
            let args = args.into_iter().map(|arg| to_array(py, arg));
            let given: Vec<Bound<'_, PyAny>> =
                f.bind(py).call1((args.collect::<PyResult<Vec<_>>>()?,))?.extract()?;
            let copy = |(array, &dtype)| {
                to_tensor(array, dtype, "a result")?.detached().map_err(|error| raise(py, error))
            };
            given.iter().zip(&dtypes).map(copy).collect()
        };
        let function = Box::new(move |args| Python::attach(|py| on_arrays(py, args).map_err(pass)));
        let callback = raw::Callback { name, function, results, acts, stands_in };
        traced(py, || callback.call(&unwrap(args))).map(wrap)
    }

    /// `f` gives what to differentiate, and its other results.
    #[staticmethod]
    fn derive(
        f: Function,
        xs: Vec<Item>,
        seeds: Option<Vec<Item>>,
        forward: bool,
    ) -> PyResult<Vec<Item>> {
        let (mode, seeds) =
            (if forward { Mode::Forward } else { Mode::Reverse }, seeds.map(unwrap));
        let mut both = |args| {
            let (of, extras) =
                f.call1((wrap(args),)).and_then(|results| results.extract()).map_err(pass)?;
            Ok((unwrap(of), unwrap(extras)))
        };
        traced(f.py(), || raw::derive(mode, &unwrap(xs), seeds.as_deref(), &mut both)).map(wrap)
    }

    #[staticmethod]
    fn vjp(f: Function, xs: Vec<Item>) -> PyResult<(Vec<Item>, Pullback)> {
        let (results, pullback) =
            traced(f.py(), || raw::Pullback::new(&unwrap(xs), &mut |args| call(f, args)))?;
        Ok((wrap(results), Pullback(pullback)))
    }

    #[staticmethod]
    fn custom_inputs(py: Python<'_>, args: Vec<Item>) -> PyResult<Vec<Item>> {
        traced(py, || raw::custom_inputs(&unwrap(args))).map(wrap)
    }

    #[staticmethod]
    #[pyo3(signature = (outputs, inputs, backward, once=false))]
    fn custom_vjp(
        outputs: Vec<Item>,
        inputs: Vec<Item>,
        backward: Function,
        once: bool,
    ) -> PyResult<Vec<Item>> {
        let (outputs, inputs) = (unwrap(outputs), unwrap(inputs));
        traced(backward.py(), || {
            raw::custom_vjp(&outputs, &inputs, once, &mut |args| call(backward, args))
        })
        .map(wrap)
    }

    /// `f` gives its results and their names.
    #[staticmethod]
    fn export(f: Function, names: Vec<String>, examples: Vec<Item>) -> PyResult<Model> {
        let mut named = |args| {
            let (results, names) =
                f.call1((wrap(args),)).and_then(|results| results.extract()).map_err(pass)?;
            Ok((unwrap(results), names))
        };
        let inputs: Vec<_> = names.into_iter().zip(types(&examples)).collect();
        traced(f.py(), || raw::export(&inputs, &mut named)).map(Model::from)
    }

    #[staticmethod]
    fn call_model(
        model: &Bound<'_, Model>,
        inputs: Option<Names>,
        outputs: Option<Names>,
        args: Vec<Item>,
    ) -> PyResult<Vec<Item>> {
        let (front, part) = (model.get().snapshot(), part(inputs, outputs));
        traced(model.py(), || raw::call_model(&front, &part, &unwrap(args))).map(wrap)
    }
}

fn user_line() -> String {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let line =
        Python::attach(|py| FIND.import(py, "anabranch._source", "user_line")?.call0()?.extract());
    // Ctrl-C may land here. It is raised again, to be noticed in the caller.
    line.unwrap_or_else(|error: PyErr| {
        Python::attach(|py| {
            if error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py) {
                _ = py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main"));
            }
        });
        String::from("?")
    })
}

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    raw::embed(raw::Embedding {
        line: user_line,
        warn: warn_later,
        run: |work| {
            Python::attach(|py| with_ctrl_c(py, |options| detached(py, || work(options))))
                .map_err(pass)
        },
    });
    module.add_class::<Item>()?;
    module.add_class::<Traced>()?;
    module.add_class::<crate::compiled::Compiled>()?;
    module.add_class::<Pullback>()?;
    module.add_class::<Tracer>()
}
