//! Fusion, the nests that it leads to, and independent loops.

mod fusion;
mod independent;
