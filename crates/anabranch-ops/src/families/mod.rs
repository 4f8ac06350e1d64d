//! The translations, one family of ops a module.

mod basic;

use crate::registry::Op;

/// Each family's title in the manual, and its ops.
pub(crate) const FAMILIES: &[(&str, &[Op])] = &[("Constants and checks", basic::OPS)];
