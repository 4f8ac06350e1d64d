//! `TF_Session`: a session that follows its graph. When the graph has changed, the next run takes a new
//! snapshot of it and keeps the variables, so no stale code runs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anabranch::internal::tensorflow::TensorFlow;
use anabranch::internal::{ModelInternals, SessionInternals};
use anabranch::{Interrupt, Model, RunOptions, Session, SessionOptions};
use anabranch_files::wire;
use anabranch_formats::StoredModel;
use anabranch_formats::proto::GraphDef;
use anabranch_graph::Module;
use anabranch_tensor::{Result, Shape, ensure, err, memory};

use crate::buffer::{TF_Buffer, unparsable};
use crate::graph::{State, TF_Graph, TF_Operation, TF_Output};
use crate::import::import;
use crate::pointers::{delete, fill, items, new, text};
use crate::status::{TF_Status, guard};
use crate::tensor::TF_Tensor;

/// The settings of a new session.
#[derive(Clone, Default)]
pub struct TF_SessionOptions {
    target: String,
    options: SessionOptions,
    timeout: Option<Duration>,
}

/// Runs a graph, and holds its variables. Threads may share it.
pub struct TF_Session {
    graph: Arc<TF_Graph>,
    /// The session on the latest snapshot, and the graph's revision then.
    current: Mutex<(Arc<Session>, u64)>,
    timeout: Option<Duration>,
    closed: Interrupt,
}

/// The devices of a session: one processor.
pub struct TF_DeviceList(&'static CStr);

/// A field of a message that is a number of milliseconds, or zero for no limit.
fn timeout_at(message: &[u8], number: u64) -> Result<Option<Duration>> {
    Ok(u64::try_from(wire::int_at(message, number)?)
        .ok()
        .filter(|&it| it > 0)
        .map(Duration::from_millis))
}

/// The graph as a session runs it. TensorFlow's C API lets a feed have any shape, whatever its
/// placeholder says, and clients rely on that.
fn snapshot(state: &State) -> Result<Module> {
    let mut module = state.module().clone();
    module.graph.validate(&module.library)?;
    for id in module.graph.ids() {
        if module.graph[id].op.starts_with("Placeholder") {
            module.graph[id].attrs.set("shape", Shape::UNKNOWN);
        }
    }
    Ok(module)
}

impl TF_Session {
    /// Opens a session on `graph`, with the variables and initializers of `stored`.
    unsafe fn open(
        graph: *const TF_Graph,
        state: &State,
        mut stored: StoredModel,
        options: &TF_SessionOptions,
    ) -> Result<*mut Self> {
        ensure!(
            options.target.is_empty(),
            Unimplemented,
            "anabranch does not offer remote targets such as '{}'",
            options.target
        );
        stored.module = snapshot(state)?;
        let opening = options.timeout.into_iter().fold(RunOptions::default(), RunOptions::timeout);
        let settings = options.options.clone().opening(opening);
        let session = Session::with_options(&Model::of(TensorFlow(stored)), settings)?;
        let current = Mutex::new((Arc::new(session), state.revision()));
        Ok(new(Self {
            graph: TF_Graph::share(graph),
            current,
            timeout: options.timeout,
            closed: Interrupt::new(),
        }))
    }

    fn up_to_date(&self, state: &State) -> Result<Arc<Session>> {
        ensure!(!self.closed.is_triggered(), Cancelled, "the session has been closed");
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if current.1 != state.revision() {
            let module = snapshot(state)?;
            *current = (
                current.0.with_model(&Model::of(TensorFlow(module.into()))).into(),
                state.revision(),
            );
        }
        Ok(current.0.clone())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewSessionOptions() -> *mut TF_SessionOptions {
    new(TF_SessionOptions::default())
}

/// Only the empty target, which means this process, can open a session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetTarget(options: &mut TF_SessionOptions, target: *const c_char) {
    options.target = text(target).into();
}

/// Takes `intra_op_parallelism_threads` and `operation_timeout_in_ms` from a serialized ConfigProto.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetConfig(
    options: &mut TF_SessionOptions,
    proto: *const c_void,
    length: usize,
    status: Option<&mut TF_Status>,
) {
    guard(status, || {
        let config = items(proto.cast(), length);
        options.timeout = timeout_at(config, 11).map_err(unparsable("ConfigProto"))?;
        options.options = match wire::int_at(config, 2).map_err(unparsable("ConfigProto"))? {
            threads @ 1.. => SessionOptions::default().threads(threads as usize),
            _ => SessionOptions::default(),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSessionOptions(options: *mut TF_SessionOptions) {
    delete(options);
}

/// Opens a session, which sees every later change to the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewSession(
    graph: *mut TF_Graph,
    options: Option<&TF_SessionOptions>,
    status: Option<&mut TF_Status>,
) -> *mut TF_Session {
    guard(status, || {
        let state = (*graph).lock();
        TF_Session::open(
            graph,
            &state,
            StoredModel::default(),
            &options.cloned().unwrap_or_default(),
        )
    })
}

/// Imports the SavedModel's graph that has these tags into `graph`, and opens a session with its
/// variables. `meta_graph_def`, unless null, is filled with its MetaGraphDef.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSessionFromSavedModel(
    options: Option<&TF_SessionOptions>,
    _run_options: *const TF_Buffer,
    folder: *const c_char,
    tags: *const *const c_char,
    num_tags: c_int,
    graph: *mut TF_Graph,
    meta_graph_def: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) -> *mut TF_Session {
    guard(status, || {
        let tags: Vec<_> = items(tags, num_tags).iter().map(|&tag| text(tag)).collect();
        let tags: Vec<_> = tags.iter().map(|tag| &**tag).collect();
        let stored = StoredModel::load((*text(folder)).as_ref(), Some(&tags))?;
        if let Some(buffer) = meta_graph_def {
            let bytes = stored.to_meta_graph()?;
            buffer.write(|w| w.0 = bytes)?;
        }
        let module = &stored.module;
        let (library, versions) = (module.library.clone(), module.versions.clone());
        let mut state = (*graph).lock();
        import(
            &mut state,
            GraphDef { nodes: module.graph.to_defs(), library, versions, unknown: vec![] },
            &Default::default(),
        )?;
        TF_Session::open(graph, &state, stored, &options.cloned().unwrap_or_default())
    })
}

/// Stops the runs in progress, and refuses later ones.
#[unsafe(no_mangle)]
pub extern "C" fn TF_CloseSession(session: &TF_Session, status: Option<&mut TF_Status>) {
    session.closed.trigger();
    guard(status, || Ok(()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteSession(
    session: *mut TF_Session,
    status: Option<&mut TF_Status>,
) {
    delete(session);
    guard(status, || Ok(()))
}

/// Catches up with the graph now, as the next run would.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ExtendSession(session: &TF_Session, status: Option<&mut TF_Status>) {
    guard(status, || session.up_to_date(&session.graph.lock()).map(drop))
}

/// Computes `outputs` and runs `targets`, with `input_values` in the place of `inputs`. The caller
/// deletes `output_values`, which are all null after a failure. `run_options` may be null; of a
/// serialized RunOptions only `timeout_in_ms` is used. `run_metadata` is left empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionRun(
    session: &TF_Session,
    run_options: Option<&TF_Buffer>,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    num_inputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    num_outputs: c_int,
    targets: *const *const TF_Operation,
    num_targets: c_int,
    run_metadata: Option<&mut TF_Buffer>,
    status: Option<&mut TF_Status>,
) {
    let results = guard(status, || {
        let (current, names, types) = {
            let state = session.graph.lock();
            let graph = &state.module().graph;
            let tensors = |outputs| {
                Ok(state.ports(outputs)?.into_iter().map(|port| graph.port_name(port)).collect())
            };
            let targets = state
                .ids(items(targets, num_targets))?
                .into_iter()
                .map(|id| graph[id].name.clone());
            let tensors: [Result<Vec<String>>; 2] =
                [items(outputs, num_outputs), items(inputs, num_inputs)].map(tensors);
            let [fetches, feeds] = tensors;
            let types = state.ports(items(outputs, num_outputs))?.into_iter();
            let types: Vec<_> =
                types.map(|it| graph.port_type(it, &state.module().library)).collect();
            (session.up_to_date(&state)?, [fetches?, feeds?, targets.collect()], types)
        };
        let [fetches, feeds, targets] =
            names.each_ref().map(|it| it.iter().map(String::as_str).collect::<Vec<_>>());
        let values = items(input_values, num_inputs).iter().zip(&feeds).map(|(value, name)| {
            value.as_ref().ok_or_else(|| err!("the value for '{name}' is null"))?.borrowed()
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let timeout = timeout_at(run_options.map_or(&[], |it| it.bytes()), 2)
            .map_err(unparsable("RunOptions"))?;
        let options = RunOptions::default().interrupt(session.closed.clone());
        let options = timeout.or(session.timeout).into_iter().fold(options, RunOptions::timeout);
        run_metadata.map_or(Ok(()), |metadata| metadata.write(|_| ()))?;
        let results = current.compile(&fetches, &feeds, &targets)?.run_with(&values, &options)?;
        results
            .into_iter()
            .zip(types)
            .map(|(result, ty)| TF_Tensor::from_tensor(result, ty))
            .collect::<Result<Vec<_>>>()
    });
    fill(
        output_values,
        num_outputs,
        results.into_iter().map(new).chain(std::iter::repeat(null_mut())),
    );
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_SessionListDevices(
    _session: &TF_Session,
    status: Option<&mut TF_Status>,
) -> *mut TF_DeviceList {
    guard(status, || Ok(new(TF_DeviceList(c"/job:localhost/replica:0/task:0/device:CPU:0"))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDeviceList(list: *mut TF_DeviceList) {
    delete(list);
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListCount(_list: &TF_DeviceList) -> c_int {
    1
}

fn of_device<T: Default>(index: c_int, status: Option<&mut TF_Status>, value: T) -> T {
    guard(status, || {
        if index == 0 { Ok(value) } else { Err(err!("there is no device number {index}")) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListName(
    list: &TF_DeviceList,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    of_device(index, status, list.0.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListType(
    _list: &TF_DeviceList,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> *const c_char {
    of_device(index, status, c"CPU".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListMemoryBytes(
    _list: &TF_DeviceList,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> i64 {
    of_device(index, status, memory::budget() as i64)
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_DeviceListIncarnation(
    _list: &TF_DeviceList,
    index: c_int,
    status: Option<&mut TF_Status>,
) -> u64 {
    of_device(index, status, 1)
}
