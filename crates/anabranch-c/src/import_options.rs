//! The options of an import, and its results.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uchar};

use crate::graph::{TF_Operation, TF_Output};
use crate::pointers::{delete, new, text};

/// The index that stands for a node's control edge.
pub(crate) const CONTROL: c_int = -1;

/// How to import a GraphDef. Names given here are those in the GraphDef.
#[derive(Default)]
pub struct TF_ImportGraphDefOptions {
    pub(crate) prefix: String,
    pub(crate) default_device: String,
    pub(crate) uniquify_names: bool,
    pub(crate) uniquify_prefix: bool,
    pub(crate) mappings: BTreeMap<(String, c_int), TF_Output>,
    pub(crate) control_dependencies: Vec<*const TF_Operation>,
    pub(crate) return_outputs: Vec<(String, c_int)>,
    pub(crate) return_operations: Vec<String>,
}

/// What an import was asked to return. The arrays that it gives last as long as it does.
#[derive(Default)]
pub struct TF_ImportGraphDefResults {
    pub(crate) outputs: Vec<TF_Output>,
    pub(crate) operations: Vec<*mut TF_Operation>,
    pub(crate) missing_names: Vec<*const c_char>,
    pub(crate) missing_indexes: Vec<c_int>,
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewImportGraphDefOptions() -> *mut TF_ImportGraphDefOptions {
    new(TF_ImportGraphDefOptions::default())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteImportGraphDefOptions(options: *mut TF_ImportGraphDefOptions) {
    delete(options);
}

/// Puts `prefix/` before the name of each new node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetPrefix(
    options: &mut TF_ImportGraphDefOptions,
    prefix: *const c_char,
) {
    options.prefix = text(prefix).into();
}

/// Gives a device to the new nodes that have none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsSetDefaultDevice(
    options: &mut TF_ImportGraphDefOptions,
    device: *const c_char,
) {
    options.default_device = text(device).into();
}

/// Whether a name that is taken gets a suffix, instead of being an error.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetUniquifyNames(
    options: &mut TF_ImportGraphDefOptions,
    uniquify: c_uchar,
) {
    options.uniquify_names = uniquify != 0;
}

/// Whether a prefix that is taken gets a suffix, instead of being an error.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsSetUniquifyPrefix(
    options: &mut TF_ImportGraphDefOptions,
    uniquify: c_uchar,
) {
    options.uniquify_prefix = uniquify != 0;
}

/// Makes the new nodes use a tensor of the graph in place of `name:index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddInputMapping(
    options: &mut TF_ImportGraphDefOptions,
    name: *const c_char,
    index: c_int,
    replacement: TF_Output,
) {
    options.mappings.insert((text(name).into(), index), replacement);
}

/// Makes the new nodes wait for an operation of the graph in place of `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsRemapControlDependency(
    options: &mut TF_ImportGraphDefOptions,
    name: *const c_char,
    replacement: *mut TF_Operation,
) {
    options
        .mappings
        .insert((text(name).into(), CONTROL), TF_Output { oper: replacement, index: CONTROL });
}

/// Makes all the new nodes wait for an operation of the graph.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsAddControlDependency(
    options: &mut TF_ImportGraphDefOptions,
    oper: *const TF_Operation,
) {
    options.control_dependencies.push(oper);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddReturnOutput(
    options: &mut TF_ImportGraphDefOptions,
    name: *const c_char,
    index: c_int,
) {
    options.return_outputs.push((text(name).into(), index));
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsNumReturnOutputs(
    options: &TF_ImportGraphDefOptions,
) -> c_int {
    options.return_outputs.len() as c_int
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ImportGraphDefOptionsAddReturnOperation(
    options: &mut TF_ImportGraphDefOptions,
    name: *const c_char,
) {
    options.return_operations.push(text(name).into());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefOptionsNumReturnOperations(
    options: &TF_ImportGraphDefOptions,
) -> c_int {
    options.return_operations.len() as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsReturnOutputs(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    outputs: &mut *mut TF_Output,
) {
    (*count, *outputs) = (results.outputs.len() as c_int, results.outputs.as_mut_ptr());
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsReturnOperations(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    opers: &mut *mut *mut TF_Operation,
) {
    (*count, *opers) = (results.operations.len() as c_int, results.operations.as_mut_ptr());
}

/// The mappings of tensors that the GraphDef neither has nor uses.
#[unsafe(no_mangle)]
pub extern "C" fn TF_ImportGraphDefResultsMissingUnusedInputMappings(
    results: &mut TF_ImportGraphDefResults,
    count: &mut c_int,
    names: &mut *mut *const c_char,
    indexes: &mut *mut c_int,
) {
    *count = results.missing_names.len() as c_int;
    (*names, *indexes) = (results.missing_names.as_mut_ptr(), results.missing_indexes.as_mut_ptr());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteImportGraphDefResults(results: *mut TF_ImportGraphDefResults) {
    delete(results);
}
