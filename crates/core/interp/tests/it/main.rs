mod primitives;
mod programs;
mod text;
