//! One packed copy of a constant, however many programs multiply by it.

use std::any::{Any, TypeId};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, Weak};

use anabranch_tensor::{Dims, Tensor};
use rustc_hash::FxHashMap;

/// A constant's packed form, which is made on first use.
pub struct Weights<P> {
    /// While this is held, nothing else has its address, and nothing changes its elements.
    pub source: Tensor,
    pub packed: OnceLock<P>,
}

/// The address and the dimensions of a constant, which packed form this is, and the packed type.
type Key = (usize, Dims, bool, TypeId);

static ALL: LazyLock<Mutex<FxHashMap<Key, Weak<dyn Any + Send + Sync>>>> =
    LazyLock::new(Mutex::default);

impl<P: Send + Sync + 'static> Weights<P> {
    pub fn of(source: &Tensor, second_form: bool) -> Arc<Self> {
        let address = source.bytes().map_or(0, |bytes| bytes.as_ptr() as usize);
        let key = (address, source.dims().into(), second_form, TypeId::of::<P>());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = all.get(&key).and_then(|it| it.upgrade()?.downcast().ok()) {
            return known;
        }
        if all.len() == all.capacity() {
            all.retain(|_, weights| weights.strong_count() > 0);
        }
        let new = Arc::new(Self { source: source.clone(), packed: OnceLock::new() });
        all.insert(key, Arc::downgrade(&new) as _);
        new
    }
}
