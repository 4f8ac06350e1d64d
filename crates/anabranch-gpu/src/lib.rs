//! The GPU back end.
