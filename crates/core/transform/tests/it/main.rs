mod derivative;
mod partition;
mod passes;
