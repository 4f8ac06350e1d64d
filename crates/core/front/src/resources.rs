//! The state that a session keeps between calls: variables, tables, queues and random streams.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, PoisonError};

use anabranch_files::Access;
use anabranch_ir::Variable;
use rustc_hash::FxHashMap;

type Shared = Arc<dyn Any + Send + Sync>;

/// Objects by type and name. Clones share them.
#[derive(Clone, Default)]
pub struct Resources(Arc<Mutex<FxHashMap<(TypeId, String), Shared>>>);

impl Resources {
    /// The state of a new session, whose ops may touch these files.
    pub fn new(files: Access) -> Self {
        let resources = Self::default();
        resources.get_or_make("", || files);
        resources
    }

    pub fn files(&self) -> Arc<Access> {
        self.get("").unwrap_or_default()
    }

    /// The variable of this name, which starts uninitialized.
    pub fn variable(&self, name: &str) -> Arc<Variable> {
        self.get_or_make(name, || Variable::new(name, None))
    }

    /// The `T` of this name, if there is one.
    pub fn get<T: Any + Send + Sync>(&self, name: &str) -> Option<Arc<T>> {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&(TypeId::of::<T>(), name.into()))?.clone().downcast().ok()
    }

    /// The `T` of this name, which `make` makes if there is none yet.
    pub fn get_or_make<T: Any + Send + Sync>(
        &self,
        name: &str,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = all.entry((TypeId::of::<T>(), name.into())).or_insert_with(|| Arc::new(make()));
        entry.clone().downcast().expect("the key holds the type")
    }
}
