mod devices;
mod trace;
